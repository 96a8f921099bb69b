package main

import (
	"math"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"plimsoll/test/rig"
)

const untunedStormName = "untuned-storm"

// A variation is a service and clients that the handling of abandoned work was not tuned to.
type variation struct {
	name          string
	mean, timeout time.Duration
	pace          func(rig.Usage) time.Duration // nil if every request takes the mean
	grpc          bool
	contenders    []contender
}

func untunedStorms() (list []scenario) {
	const ms = time.Millisecond
	usual := append(bothOrders(), shortQueue)
	routeTimeout := func(c *rig.Config) { c.Route("http").GetRoute().Timeout = durationpb.New(500 * ms) }
	logNormal := func(rig.Usage) time.Duration {
		const sigma = 0.8 // so the p99 is six times the median
		return time.Duration(float64(stormTime) * math.Exp(sigma*rand.NormFloat64()-sigma*sigma/2))
	}
	halfCached := func(rig.Usage) time.Duration { return []time.Duration{2 * ms, 398 * ms}[rand.IntN(2)] }
	for _, v := range []variation{
		{name: "50 ms, clients wait 250 ms", mean: 50 * ms, timeout: 250 * ms, contenders: usual},
		{name: "1 s, clients wait 3 s", mean: time.Second, timeout: 3 * time.Second, contenders: usual},
		{name: "clients wait just over the service's time", mean: stormTime, timeout: 250 * ms, contenders: usual},
		{name: "clients wait just over the queue's wait", mean: stormTime, timeout: 1100 * ms, contenders: usual},
		{name: "log-normal", mean: stormTime, timeout: time.Second, pace: logNormal, contenders: usual},
		{name: "half cached", mean: stormTime, timeout: time.Second, pace: halfCached, contenders: usual},
		{name: "gRPC deadlines", mean: stormTime, timeout: 500 * ms, grpc: true, contenders: bothOrders()},
		{name: "route timeout", mean: stormTime, timeout: patient, contenders: bothOrders(routeTimeout)},
		{name: "shared pool", mean: stormTime, timeout: time.Second, contenders: []contender{
			twoReplicas(plimsollName, stormPolicy(", shared: true")),
			twoReplicas(adaptiveOrderName, stormPolicy(", shared: true"+adaptiveOrder)),
		}},
	} {
		list = append(list, v.pause(), v.flood())
	}
	return list
}

const adaptiveOrderName, adaptiveOrder = "plimsoll-adaptive-order", ", queue: {order: adaptive}"

func bothOrders(edits ...rig.Edit) []contender {
	return []contender{
		withPolicy(plimsollName, stormPolicy(""), edits...),
		withPolicy(adaptiveOrderName, stormPolicy(adaptiveOrder), edits...),
	}
}

// pause keeps the timing of stormPause, at the default -length.
func (v variation) pause() scenario {
	return v.scenario("pause", func(a *arena) ([]reading, error) {
		defer time.AfterFunc(*length, func() { a.service.Pause(*length * 3 / 4) }).Stop()
		return a.offer([]rig.Class{{Name: clients, Rate: 0.75 * v.capacity(), Retries: 2, GRPC: v.grpc}},
			window{from: 3 * *length, length: 2 * *length})
	})
}

func (v variation) flood() scenario {
	return v.scenario("flood", func(a *arena) ([]reading, error) {
		return a.offer([]rig.Class{{Name: clients, Rate: 2 * v.capacity(), GRPC: v.grpc}},
			window{from: *length * 5 / 2, length: *length * 5 / 2})
	})
}

func (v variation) capacity() float64 { return workers / v.mean.Seconds() }

func (v variation) scenario(load string, play func(*arena) ([]reading, error)) scenario {
	if v.pace == nil {
		v.pace = constant(v.mean)
	}
	return scenario{
		name:    untunedStormName + ": " + v.name + ": " + load,
		workers: workers, pace: v.pace, deadline: v.timeout, capacity: v.capacity(),
		together: true, contenders: v.contenders, play: play,
	}
}
