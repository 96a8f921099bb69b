package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"plimsoll/test/rig"
)

// A scenario gives each contender a fresh service and the same arrivals.
type scenario struct {
	name       string
	workers    int
	pace       func(held rig.Usage) time.Duration // nil if each request says how long it takes
	deadline   time.Duration                      // 1 s if unset
	capacity   float64                            // a second; if set, goodput is also shown as a share of it
	cancels    bool                               // the service stops work when its client leaves
	together   bool                               // the load is light enough for all the contenders to run at once
	contenders []contender
	play       func(*arena) ([]reading, error)
}

// results holds each contender's readings, by its name.
type results map[string][]reading

// An arena is one contender in front of the service.
type arena struct {
	front
	service  *rig.Service
	deadline time.Duration
	slowdown atomic.Int64 // multiplies the service's time
}

func (s scenario) run() (results, error) {
	r := results{}
	var errs []error
	var mu sync.Mutex
	var running sync.WaitGroup
	for _, c := range s.lineUp() {
		if !c.chosen() {
			continue
		}
		running.Go(func() {
			readings, err := s.try(c)
			mu.Lock()
			defer mu.Unlock()
			r[c.name] = readings
			if err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", c.name, err))
			}
		})
		if !s.together {
			running.Wait()
			if errs != nil {
				break
			}
		}
	}
	running.Wait()
	return r, errors.Join(errs...)
}

func (s scenario) try(c contender) (_ []reading, err error) {
	a := &arena{deadline: cmp.Or(s.deadline, time.Second)}
	a.slowdown.Store(1)
	opts := rig.ServiceOptions{Workers: s.workers, Cancels: s.cancels}
	if s.pace != nil {
		opts.Pace = func(held rig.Usage) time.Duration { return s.pace(held) * time.Duration(a.slowdown.Load()) }
	}
	if a.service, err = rig.StartService(opts); err != nil {
		return nil, err
	}
	defer a.service.Stop()
	if a.front, err = c.start(a.service.Addr); err != nil {
		return nil, err
	}
	readings, err := s.play(a)
	return readings, errors.Join(err, a.stop())
}

// A window is a part of a load that is judged.
type window struct {
	label        string
	from, length time.Duration
}

func (w window) end() time.Duration { return w.from + w.length }

// offer sends load until the last window ends, and returns a reading for each.
func (a *arena) offer(classes []rig.Class, windows ...window) ([]reading, error) {
	load := rig.Load{Addr: a.addr, Duration: windows[len(windows)-1].end(), Deadline: a.deadline, Seed: 1, Classes: classes}
	limits := make([]chan float64, len(windows))
	for i, w := range windows {
		limits[i] = make(chan float64, 1)
		go func() { limits[i] <- a.meanLimit(w) }()
	}
	outcomes, err := load.Run(context.Background())
	readings := make([]reading, len(windows))
	for i, w := range windows {
		readings[i] = reading{window: w, limit: <-limits[i], peak: a.service.Peak()}
		for _, o := range outcomes {
			readings[i].outcomes = append(readings[i].outcomes, o.Between(w.from, w.end()))
		}
	}
	return readings, err
}

// meanLimit samples Plimsoll's limit on slots through a window. It is 0 if there is none to read.
func (a *arena) meanLimit(w window) (mean float64) {
	const samples = 10
	start := time.Now()
	for i := range samples {
		time.Sleep(time.Until(start.Add(w.from + time.Duration(i)*w.length/samples)))
		if a.server == nil {
			continue
		}
		limit, err := a.server.Metric("plimsoll_requests_limit")
		if err != nil {
			return 0
		}
		mean += limit / samples
	}
	return mean
}
