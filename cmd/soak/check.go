package main

import (
	"errors"
	"fmt"
	"time"
)

// check judges a stretch, once all its clients have finished.
func (s *soak) check(r *record, calm bool) error {
	if s.server.Exited() {
		return fmt.Errorf("the server died:\n%s", s.server.Log())
	}
	errs := errors.Join(s.settle(), s.service.finish(r), s.checkLimits(r))
	now, err := s.read()
	if err != nil {
		return errors.Join(errs, err)
	}
	errs = errors.Join(errs, s.checkOutcomes(r, now, calm), s.checkFlat(now))
	if now.counters["error"] > 0 {
		errs = errors.Join(errs, fmt.Errorf("the server could not judge a request:\n%s", s.server.Log()))
	}
	for name, n := range now.counters {
		s.counted[name] += n - s.last.counters[name]
	}
	s.last = now
	return errs
}

// checkOutcomes wants as many outcomes as Envoy had requests. A fault loses counters
// and requests, so then it wants no fewer than the clients know this server to have
// judged, and no more than they could have sent it.
func (s *soak) checkOutcomes(r *record, now reading, calm bool) error {
	var up time.Time
	if n := len(s.restarts); n > 0 {
		up = s.restarts[n-1]
	}
	// Envoy may ask about a request a little after its client has left.
	const lag = 2 * time.Second
	var counted, least, most, answered int
	for name, sign := range outcomes {
		counted += sign * (now.counters[name] - s.last.counters[name])
	}
	for _, x := range r.exchanges {
		if x.judged() {
			s.judged++
			if x.sent.After(up) {
				least++
			}
		}
		if x.ended.Add(lag).After(up) {
			most++
		}
		if x.answered {
			answered++
		}
	}
	if !calm {
		s.bounded++
		if counted < least || counted > most {
			return fmt.Errorf("outcomes: %d were counted, want %d to %d", counted, least, most)
		}
		return nil
	}
	s.exact++
	if want := now.envoyRequests - s.last.envoyRequests; counted != want {
		return fmt.Errorf("outcomes: %d were counted for Envoy's %d requests", counted, want)
	}
	// A server that refused everything would pass every other check.
	if answered < len(r.exchanges)/10 {
		return fmt.Errorf("outcomes: only %d of %d requests were served", answered, len(r.exchanges))
	}
	return nil
}

// checkFlat compares with the end of this server's first whole stretch, when it was warm.
func (s *soak) checkFlat(now reading) error {
	if s.first.counters == nil {
		if s.last.counters != nil {
			s.first = now
		}
		return nil
	}
	var errs []error
	for _, f := range footprints() {
		if was, is := s.first.footprint[f.name], now.footprint[f.name]; is > was+f.slack {
			errs = append(errs, fmt.Errorf("flatness: %s rose from %d to %d", f.name, was, is))
		}
	}
	return errors.Join(errs...)
}
