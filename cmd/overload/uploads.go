package main

import (
	"time"

	"plimsoll/test/rig"
)

const (
	budgetMiB    = 32
	small, large = "2KiB", "4MiB"
)

// Each is the most generous of its kind that cannot pass the budget while clients stay.
var uploadContenders = []contender{
	noLimit,
	breaker(breakerLimits{8, 16}),
	twoBreakers(`{"name": "content-length", "range_match": {"start": 0, "end": 2049}}`, breakerLimits{64, 64}, breakerLimits{7, 4}),
	adaptiveConcurrency(8, 8),
	haproxy(haproxyName, bySize(30, 4)), // for both mixes
	haproxy("haproxy-for-large", bySize(7, 7)),
	haproxy("haproxy-for-medium", bySize(55, 1)),
	plimsoll("requests: 200, bytes: 32MiB, max_body: 4MiB, queue: {wait: 500ms, overtake: true}"),
	defaultPolicy,
}

func mix(smallRate, mediumRate, largeRate float64) []rig.Class {
	upload := func(name string, bytes int, hold string, rate float64) rig.Class {
		return rig.Class{Name: name, Rate: rate, Body: bytes, Headers: map[string]string{rig.HoldHeader: hold}}
	}
	return []rig.Class{
		upload(small, 2<<10, "50ms", smallRate),
		upload("512KiB", 512<<10, "200ms", mediumRate),
		upload(large, 4<<20, "400ms", largeRate),
	}
}

var (
	largeMix, mediumMix = mix(400, 20, 40), mix(400, 240, 1)

	largeUploads  = uploads("uploads, large mix", largeMix)
	mediumUploads = uploads("uploads, medium mix", mediumMix)
)

func uploads(name string, classes []rig.Class) scenario {
	return scenario{name: name, contenders: uploadContenders, play: func(a *arena) ([]reading, error) {
		return a.offer(classes, window{from: time.Second, length: *length})
	}}
}

// leaving is judged on the service's peak, so it has no warm-up.
var leaving = scenario{
	name: "leaving", contenders: uploadContenders,
	play: func(a *arena) ([]reading, error) {
		first, err := a.offer(withLeavers(largeMix), window{label: "large mix", length: *length / 2})
		if err != nil {
			return nil, err
		}
		second, err := a.offer(withLeavers(mediumMix), window{label: "then medium", length: *length / 4})
		return append(first, second...), err
	},
}

// withLeavers has a third of each class's clients leave at 200 ms.
func withLeavers(classes []rig.Class) (split []rig.Class) {
	for _, stay := range classes {
		leave := stay
		leave.Name, leave.Rate, leave.Deadline = stay.Name+" leaving", stay.Rate/3, 200*time.Millisecond
		stay.Rate -= leave.Rate
		split = append(split, stay, leave)
	}
	return split
}
