package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"plimsoll/test/rig"
)

// checkLimits replays what the service held. It counts a request only if its client
// went on to get the whole answer. That proves that the client was there throughout,
// so no abort, revocation or harm to Envoy can race with the count.
func (s *soak) checkLimits(r *record) error {
	steps := map[string][]step{}
	for _, x := range r.exchanges {
		if x.answered && x.oversized {
			return fmt.Errorf("limits: a body of %d bytes to %s was served", x.size, x.path)
		}
		// A new server knows nothing of the requests that its predecessor left running.
		spans := func(restart time.Time) bool { return x.sent.Before(restart) && x.ended.After(restart) }
		if x.answered && !slices.ContainsFunc(s.restarts, spans) {
			steps[x.pool] = append(steps[x.pool], x.seen()...)
		}
	}
	var errs []error
	for _, p := range pools {
		errs = append(errs, s.replay(p.name, steps[p.name]))
	}
	// No later request can have met an earlier policy.
	s.terms = s.terms[len(s.terms)-1:]
	return errors.Join(errs...)
}

// replay needs no period of grace for a lowered limit. Whichever of the holders was
// granted room last got it after they had all been sent, under a limit of that time.
func (s *soak) replay(pool string, steps []step) error {
	slices.SortStableFunc(steps, func(a, b step) int { return a.at.Compare(b.at) })
	var held rig.Usage
	for _, st := range steps {
		held = rig.Usage{Requests: held.Requests + st.Requests, Bytes: held.Bytes + st.Bytes}
		limit := highest(s.terms, pool, st.of.sent, st.at)
		var percent rig.Usage
		// Only a resource that this step takes has to be within its limit.
		if st.Requests > 0 {
			percent.Requests = percentOf(held.Requests, limit.Requests)
		}
		if st.Bytes > 0 {
			percent.Bytes = percentOf(held.Bytes, limit.Bytes)
		}
		s.fullest[pool] = larger(s.fullest[pool], percent)
		if percent.Requests > 100 || percent.Bytes > 100 {
			return fmt.Errorf("limits: at %s the service held %+v in pool %s, whose limit was %+v", st.at.Sub(s.began).Round(ms), held, pool, limit)
		}
	}
	return nil
}

// percentOf rounds up, so that one byte too many shows.
func percentOf(part, whole int) int { return (100*part + whole - 1) / whole }
