package sim

import (
	"time"

	"plimsoll/internal/ledger"
)

// These cases are known to mislead a limit that goes by latency alone.

const ms = time.Millisecond

// Hang is a service with no shortage of workers, which hangs from 5 s to 11 s.
func Hang(seed uint64) *Case {
	return &Case{
		Seed: seed, Length: 31 * time.Second, Deadline: time.Second,
		Routes: []Route{{Path: "/", Priority: ledger.Normal, Rate: Level(200), Time: 300 * ms}},
		Faults: []Fault{{From: 5 * time.Second, To: 11 * time.Second, Paused: true}},
	}
}

// SlowRouteJoins is such a service that pauses for a second. At 10 s a route of 5 s joins one of 20 ms, at slowPath.
func SlowRouteJoins(seed uint64, slowPath string) *Case {
	return &Case{
		Seed: seed, Length: 30 * time.Second, Deadline: 10 * time.Second,
		Routes: []Route{
			{Path: "/", Priority: ledger.Normal, Rate: Level(200), Time: 20 * ms},
			{Path: slowPath, Priority: ledger.Normal, Rate: During(10*time.Second, time.Hour, 20), Time: 5 * time.Second},
		},
		Faults: []Fault{{From: 3 * time.Second, To: 4 * time.Second, Paused: true}},
	}
}

// MixedPool is eight workers, beside slow reports and 30 open streams. From 2 s they get twice the pages that they can serve.
func MixedPool(seed uint64) *Case {
	return &Case{
		Seed: seed, Length: 25 * time.Second, Deadline: 2 * time.Second, Service: Service{Workers: 8},
		Routes: []Route{
			{Path: "/page", Priority: ledger.Normal, Time: 40 * ms, Spread: Mild, Rate: func(at time.Duration) float64 {
				return 50 + During(2*time.Second, time.Hour, 350)(at)
			}},
			{Path: "/report", Priority: ledger.Normal, Rate: Level(0.7), Time: 3 * time.Second, Deadline: 30 * time.Second},
			{Path: "/events", Priority: ledger.Normal, Clumps: make([]time.Duration, 30), NoWorker: true, Stream: time.Hour},
		},
	}
}
