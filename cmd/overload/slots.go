package main

import (
	"fmt"
	"slices"
	"time"

	"plimsoll/test/rig"
)

// The service of the scenarios in which slots run out.
const (
	workers     = 16
	serviceTime = 20 * time.Millisecond
	capacity    = float64(workers * time.Second / serviceTime)
	// slots has two to spare, so that no worker idles between requests.
	slots = workers + 2
	// burstWait is about the shortest queue that holds the burst.
	burstWait  = 300 * time.Millisecond
	burstSize  = 200
	slowFactor = 4
)

const (
	critical, normal, bestEffort = "critical", "normal", "best-effort"
	tenantHeader                 = "x-tenant"
)

func constant(d time.Duration) func(rig.Usage) time.Duration {
	return func(rig.Usage) time.Duration { return d }
}

func priority(name string, rate float64) rig.Class {
	return rig.Class{Name: name, Rate: rate, Headers: map[string]string{"x-priority": name}}
}

func priorityIs(regex string) string {
	return fmt.Sprintf(`{"name": "x-priority", "string_match": {"safe_regex": {"regex": %q}}}`, regex)
}

var (
	fixedPool = plimsoll(fmt.Sprintf("requests: %d, queue: {order: adaptive}", slots))
	gradient  = adaptiveConcurrency(slots, 1000)

	sweepContenders = []contender{
		noLimit,
		breaker(breakerLimits{slots, burstSize}),
		// Ten is what critical and normal requests leave of the slots.
		twoBreakers(priorityIs("critical|normal"), breakerLimits{slots, burstSize}, breakerLimits{10, 4}),
		gradient,
		haproxy(haproxyName, oneQueue(burstWait, byPriority)),
		fixedPool,
	}
	floodContenders = append(slices.Clone(sweepContenders),
		defaultPolicy, haproxy("haproxy-capped", oneQueue(burstWait, byPriority+capBestEffort)))
)

// floodOf is a total rate, of which all past half the capacity is best-effort.
func floodOf(rate float64) []rig.Class {
	return []rig.Class{priority(critical, 80), priority(normal, 320), priority(bestEffort, rate-400)}
}

var flood = scenario{
	name: "flood", workers: workers, pace: constant(serviceTime), contenders: floodContenders,
	play: func(a *arena) ([]reading, error) {
		return a.offer(floodOf(3900), window{from: 2 * time.Second, length: *length})
	},
}

// burst follows light traffic, so that a contender that learns has had its chance.
// It comes at two priorities, since a peer may keep a short queue for one.
var burst = scenario{
	name: "burst", workers: workers, pace: constant(serviceTime), contenders: floodContenders,
	play: func(a *arena) (readings []reading, err error) {
		if _, err := a.offer(floodOf(500), window{length: time.Second / 2}); err != nil {
			return nil, err
		}
		for _, name := range []string{normal, bestEffort} {
			class := priority(name, 0)
			class.Name, class.Burst = "burst", burstSize
			r, err := a.offer([]rig.Class{class}, window{label: name, length: a.deadline})
			if err != nil {
				return nil, err
			}
			readings = append(readings, r...)
		}
		return readings, nil
	},
}

// The peers are told the number of workers here, and Plimsoll is not.
var slowdown = scenario{
	name: "slowdown", workers: workers, pace: constant(serviceTime),
	contenders: []contender{
		noLimit,
		breaker(breakerLimits{slots, workers}),
		twoBreakers(priorityIs(critical), breakerLimits{slots, burstSize}, breakerLimits{workers, 4}),
		gradient,
		haproxy(haproxyName, oneQueue(burstWait, byPriority)),
		plimsoll(adaptivePool),
		defaultPolicy,
	},
	play: func(a *arena) ([]reading, error) {
		const onset = 3 * time.Second
		slow := window{"slow", onset + 3*time.Second, *length * 3 / 4}
		defer time.AfterFunc(onset, func() { a.slowdown.Store(slowFactor) }).Stop()
		defer time.AfterFunc(slow.end(), func() { a.slowdown.Store(1) }).Stop()
		return a.offer([]rig.Class{priority(critical, 40), priority(normal, 1500)},
			slow, window{"recovered", slow.end() + 5*time.Second, *length / 4})
	},
}

var tenants = scenario{
	name: "tenants", workers: workers, pace: constant(serviceTime),
	contenders: []contender{
		noLimit, breaker(breakerLimits{slots, workers}), gradient,
		haproxy(haproxyName, oneQueue(burstWait, byTenant)), fixedPool, defaultPolicy,
	},
	play: func(a *arena) ([]reading, error) {
		tenant := func(name string, rate float64) rig.Class {
			return rig.Class{Name: name, Rate: rate, Headers: map[string]string{tenantHeader: name}}
		}
		return a.offer([]rig.Class{tenant("quiet", 150), tenant("noisy", 3000)}, window{from: 1500 * time.Millisecond, length: *length * 3 / 8})
	},
}

// sweepLoads are in multiples of the capacity.
var sweepLoads = []float64{0.5, 1, 2, 5, 10}

// sweep stops early for a contender that serves nothing, whose backlog only grows.
var sweep = scenario{
	name: "sweep", workers: workers, pace: constant(serviceTime), contenders: sweepContenders,
	play: func(a *arena) (readings []reading, err error) {
		for _, load := range sweepLoads {
			r, err := a.offer(floodOf(load*capacity), window{fmt.Sprintf("%g×", load), time.Second, *length * 3 / 8})
			if err != nil {
				return nil, err
			}
			if readings = append(readings, r...); r[0].goodput() == 0 {
				break
			}
		}
		return readings, nil
	},
}
