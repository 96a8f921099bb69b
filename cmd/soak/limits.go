package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"plimsoll/test/rig"
)

// A count is one way to add up what the service held.
type count struct {
	name    string
	allowed rig.Usage // in percent of the limit
	covers  func(*stack, *exchange) bool
}

var counts = []count{
	// A whole answer proves that the client was there throughout, so no abort, revocation
	// or harm to Envoy can race with this count, and it can be exact.
	{"answered", rig.Usage{Requests: 100, Bytes: 100}, func(s *stack, x *exchange) bool {
		return x.answered && !spans(s.restarts, x.sent, x.ended)
	}},
	// The server has to infer when abandoned work ends, so this count has an allowance. It leaves
	// out only what the server cannot know: the work that an earlier server left running, and
	// the work of an Envoy that was killed, which never says what became of it.
	{"all", rig.Usage{Requests: 200, Bytes: 150}, func(s *stack, x *exchange) bool {
		steps := x.seen()
		if len(steps) == 0 {
			return false
		}
		done := steps[len(steps)-1].at
		return !spans(s.restarts, x.sent, done) && !spans(s.kills, x.sent, done)
	}},
}

func spans(moments []time.Time, from, until time.Time) bool {
	return slices.ContainsFunc(moments, func(t time.Time) bool { return from.Before(t) && until.After(t) })
}

// checkLimits replays what the service held, by each count.
func (s *soak) checkLimits(r *record) error {
	for _, x := range r.exchanges {
		if x.answered && x.oversized {
			return fmt.Errorf("limits: a body of %d bytes to %s was served", x.size, x.path)
		}
	}
	var errs []error
	for _, c := range counts {
		steps := map[string][]step{}
		for _, x := range r.exchanges {
			if c.covers(s.stack, x) {
				steps[x.pool] = append(steps[x.pool], x.seen()...)
			}
		}
		for _, p := range pools {
			errs = append(errs, s.replay(c, p.name, steps[p.name]))
		}
	}
	// No later request can have met an earlier policy.
	s.policies = s.policies[len(s.policies)-1:]
	return errors.Join(errs...)
}

// replay checks each step against the highest limit in force between its request's sending and the step.
// A lowered limit needs no period of grace: the last of the holders to be granted room
// got it after they had all been sent, under a limit of that time.
func (s *soak) replay(c count, pool string, steps []step) error {
	slices.SortStableFunc(steps, func(a, b step) int { return a.at.Compare(b.at) })
	var held rig.Usage
	key := poolCount{pool, c.name}
	for _, st := range steps {
		held = rig.Usage{Requests: held.Requests + st.Requests, Bytes: held.Bytes + st.Bytes}
		limit := highest(s.policies, pool, st.of.sent, st.at)
		var percent rig.Usage
		// Only a resource that this step takes has to be within its limit.
		if st.Requests > 0 {
			percent.Requests = percentOf(held.Requests, limit.Requests)
		}
		if st.Bytes > 0 {
			percent.Bytes = percentOf(held.Bytes, limit.Bytes)
		}
		s.fullest[key] = larger(s.fullest[key], percent)
		if percent.Requests > c.allowed.Requests || percent.Bytes > c.allowed.Bytes {
			return fmt.Errorf("limits, counting %s requests: at %s the service held %+v in pool %s, whose limit was %+v",
				c.name, st.at.Sub(s.began).Round(ms), held, pool, limit)
		}
	}
	return nil
}

// percentOf rounds up, so that one byte too many shows.
func percentOf(part, whole int) int { return (100*part + whole - 1) / whole }
