package main

import (
	"fmt"
	"slices"
	"time"

	"plimsoll/test/rig"
)

// The scenarios in which clients give up. The service is slow, so the loads are light.
const (
	stormTime     = 200 * time.Millisecond
	stormCapacity = float64(workers * time.Second / stormTime)
	stormRate     = 0.75 * stormCapacity
	// trouble is when a healthy service pauses or slows, and stuckTime is what its work then takes.
	trouble, stuckTime = 4 * time.Second, 4 * time.Second
	// recoveryTime is how long a contender has to get back to normal.
	recoveryTime = 10 * time.Second
	// patient is a deadline that no queue here comes near.
	patient        = 5 * time.Second
	stormBurstSize = 60
)

const clients, leavers = "clients", "leavers"

// stormPolicy is the limit on slots, and any further keys of the pool.
func stormPolicy(keys string) string {
	return fmt.Sprintf("pools: {default: {requests: %d%s}}\n", slots, keys)
}

var (
	shortQueue = haproxy("haproxy-200ms", oneQueue(stormTime, byPriority))
	stormPeers = []contender{
		envoy("breaker-16", func(c *rig.Config) { setBreakers(c, breakerLimits{slots, 16}) }),
		envoy("breaker-256", func(c *rig.Config) { setBreakers(c, breakerLimits{slots, 256}) }),
		gradient,
		haproxy(haproxyName, oneQueue(time.Second, byPriority)),
		// In the backend alone, HAProxy 2.6 does not act on this option for a GET.
		haproxy("haproxy-abortonclose", oneQueue(time.Second, byPriority), "option abortonclose"),
		// This is just long enough for the burst.
		haproxy("haproxy-700ms", oneQueue(700*time.Millisecond, byPriority)),
		shortQueue,
	}
	plainStorm    = besidePeers(stormPolicy(""))
	priorityStorm = besidePeers(stormPolicy("") + "priority: {header: x-priority}")
)

func besidePeers(policy string) []contender {
	return append(slices.Clone(stormPeers), withPolicy(plimsollName, policy))
}

var stormPause = scenario{
	name: "storm: pause", workers: workers, pace: constant(stormTime), together: true, contenders: plainStorm,
	play: func(a *arena) ([]reading, error) {
		const pause = 3 * time.Second
		defer time.AfterFunc(trouble, func() { a.service.Pause(pause) }).Stop()
		return a.offer([]rig.Class{{Name: clients, Rate: stormRate, Retries: 2}},
			window{from: trouble + pause + 5*time.Second, length: 8 * time.Second})
	},
}

var stormFlood = scenario{
	name: "storm: flood", workers: workers, pace: constant(stormTime), together: true, contenders: plainStorm,
	deadline: time.Second / 2, capacity: stormCapacity,
	play: func(a *arena) ([]reading, error) {
		return a.offer([]rig.Class{{Name: clients, Rate: 2 * stormCapacity}}, window{from: 10 * time.Second, length: 10 * time.Second})
	},
}

// Nothing can be served in time until the service recovers.
var stormSlow = scenario{
	name: "storm: slow for good", workers: workers, pace: constant(stormTime), together: true, contenders: plainStorm,
	play: func(a *arena) ([]reading, error) {
		const recovery = 20 * time.Second
		defer time.AfterFunc(trouble, func() { a.slowdown.Store(int64(stuckTime / stormTime)) }).Stop()
		defer time.AfterFunc(recovery, func() { a.slowdown.Store(1) }).Stop()
		return a.offer([]rig.Class{{Name: clients, Rate: stormRate}}, window{"recovered", recovery + recoveryTime, 2 * time.Second})
	},
}

var stormBurst = scenario{
	name: "storm: burst", workers: workers, pace: constant(stormTime), together: true, contenders: plainStorm, deadline: patient,
	play: func(a *arena) ([]reading, error) {
		// A breaker counts a request as pending while it connects, so open the connections first.
		if _, err := a.offer([]rig.Class{{Rate: stormRate}}, window{length: time.Second}); err != nil {
			return nil, err
		}
		return a.offer([]rig.Class{{Name: clients, Burst: stormBurstSize}}, window{length: 1500 * time.Millisecond})
	},
}

const bodyTime = 100 * time.Millisecond

var stormBodies = scenario{
	name: "storm: bodies", workers: workers, pace: constant(bodyTime), together: true,
	contenders: besidePeers(stormPolicy(fmt.Sprintf(", bytes: %dMiB", budgetMiB))),
	play: func(a *arena) ([]reading, error) {
		defer time.AfterFunc(trouble, func() { a.slowdown.Store(int64(stuckTime / bodyTime)) }).Stop()
		return a.offer([]rig.Class{{Name: clients, Rate: 20, Body: 2 * mebibyte}}, window{length: 15 * time.Second})
	},
}

// impatient is clients of a priority that always leave long before their answer.
func impatient(name string, rate float64) rig.Class {
	class := priority(name, rate)
	class.Name, class.Deadline = leavers, stormTime/4
	return class
}

var stormCritical = scenario{
	name: "storm: beside critical", workers: workers, pace: constant(stormTime), together: true, contenders: priorityStorm, deadline: 2 * time.Second,
	play: func(a *arena) ([]reading, error) {
		return a.offer([]rig.Class{priority(critical, 10), impatient(normal, 2*stormCapacity)}, window{length: 10 * time.Second})
	},
}

var stormCancels = scenario{
	name: "storm: service cancels", workers: workers, pace: constant(stormTime), cancels: true, together: true, contenders: plainStorm,
	play: func(a *arena) ([]reading, error) {
		return a.offer([]rig.Class{{Name: clients, Rate: stormRate * 2 / 3}, {Name: leavers, Rate: stormRate / 3, Deadline: stormTime / 2}},
			window{length: 10 * time.Second})
	},
}

// stormPolls is healthy traffic that might be taken for a storm. It has no peers, since it is about the default policy.
var stormPolls = scenario{
	name: "storm: long polls", together: true, contenders: []contender{withPolicy(plimsollName, "")},
	play: func(a *arena) ([]reading, error) {
		const poll, quick = 30 * time.Second, 50 * time.Millisecond
		hold := func(d time.Duration) map[string]string { return map[string]string{rig.HoldHeader: d.String()} }
		// It goes on after the first polls end, when their times have become known.
		all := window{length: poll + 5*time.Second}
		// The polls that are still open would take another half minute.
		defer time.AfterFunc(all.end()+time.Second, a.service.Stop).Stop()
		return a.offer([]rig.Class{
			{Name: "polls", Burst: 150, Rate: 5, Headers: hold(poll), Deadline: 2 * poll},
			{Name: "quick", Rate: 100, Headers: hold(quick)},
			{Name: leavers, Rate: 100, Headers: hold(quick), Deadline: quick / 2},
			{Name: "grpc", Rate: 20, Headers: hold(quick), GRPC: true},
		}, all)
	},
}

// The client that leaves is the more important, so its abandoned work can shut the others out.
var stormLeaver = scenario{
	name: "storm: always leaves", workers: workers, pace: constant(stormTime), together: true, contenders: priorityStorm, deadline: patient,
	play: func(a *arena) ([]reading, error) {
		during := window{"during", 4 * time.Second, 5 * time.Second}
		leaving := impatient(critical, stormRate*2/3)
		leaving.Duration = during.end()
		return a.offer([]rig.Class{priority(normal, stormRate/3), leaving},
			during, window{"recovered", during.end() + recoveryTime, 2 * time.Second})
	},
}
