package main

import (
	"errors"
	"fmt"

	"plimsoll/test/rig"
)

// A reading is the counters and the server's footprint at a quiet point.
type reading struct {
	envoyRequests int
	counters      map[string]int // by the names in outcomes, and by reason
	footprint     map[string]int // by name
}

// outcomes add up, with these signs, to one for each request.
var outcomes = map[string]int{"admitted": 1, "shed": 1, "cancelled": 1, "exempt": 1, "revoked": -1}

var reasons = []string{"queue_full", "timeout", "overloaded", "deadline", "deadlock", "no_room", "too_large", "stalled", "error"}

// A footprint may rise by its slack over a server's first reading, however long it runs.
type footprint struct {
	name, metric string
	unit, slack  int
}

// For the module, the resident memory is all of Envoy's. Its heap cannot be collected on request,
// so the measure is the collector's goal, which is twice what was live.
func footprints() []footprint {
	both := []footprint{{"resident KiB", "process_resident_memory_bytes", kib, 48 * kib}, {"goroutines", "go_goroutines", 1, 8}}
	if *module {
		return append(both, footprint{"heap goal KiB", "go_memstats_next_gc_bytes", kib, 8 * kib})
	}
	return append(both, footprint{"live heap KiB", "go_memstats_heap_alloc_bytes", kib, 4 * kib}, footprint{"descriptors", "process_open_fds", 1, 4})
}

// settle waits for Envoy to hold no request, and for every gauge to be zero.
func (s *stack) settle() error {
	return rig.Poll(func() error {
		if n, err := s.envoy.Stat("http.ingress.downstream_rq_active"); err != nil || n != 0 {
			return errors.Join(err, fmt.Errorf("gauges: Envoy has %d requests", n))
		}
		var errs []error
		for _, name := range []string{"open_streams", "requests_in_flight", "bytes_in_flight", "abandoned_requests", "abandoned_bytes", "queued_requests", "tenants", "policy_reload_failed"} {
			if n, err := s.server.Metric("plimsoll_" + name); err != nil || n != 0 {
				errs = append(errs, err, fmt.Errorf("gauges: %s is %v", name, n))
			}
		}
		return errors.Join(errs...)
	})
}

func (s *stack) read() (reading, error) {
	r := reading{counters: map[string]int{}, footprint: map[string]int{}}
	// It takes two collections to empty a sync.Pool.
	errs := []error{fetch(s.admin, "/debug/pprof/heap?gc=1"), fetch(s.admin, "/debug/pprof/heap?gc=1")}
	metric := func(name string) int {
		n, err := s.server.Metric(name)
		errs = append(errs, err)
		return int(n)
	}
	for _, f := range footprints() {
		r.footprint[f.name] = metric(f.metric) / f.unit
	}
	for name := range outcomes {
		r.counters[name] = metric("plimsoll_" + name + "_total")
	}
	for _, reason := range reasons {
		n, _ := s.server.Metric("plimsoll_shed_total", "reason="+reason) // a rare reason has no series until it occurs
		r.counters[reason] = int(n)
	}
	var err error
	r.envoyRequests, err = s.envoy.Stat("http.ingress.downstream_rq_total")
	return r, errors.Join(append(errs, err)...)
}
