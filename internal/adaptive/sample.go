package adaptive

import (
	"math"

	"plimsoll/internal/ledger"
)

// sample is what one or more cohorts say of the service at one load.
type sample struct {
	count, load         float64 // requests, and the sum of the load that each met
	good, gone          float64
	time, squares, logs float64 // sums of their holds, in seconds
}

// newSample takes each unfinished request to have been held for age so far.
func newSample(c *ledger.Cohort, age float64) sample {
	late := float64(c.Started - c.Finished)
	return sample{
		count: float64(c.Started), load: float64(c.Load),
		good: float64(c.Good) + late, gone: float64(c.Gone),
		time: c.Time + late*age, squares: c.Squares + late*age*age, logs: c.Logs + late*math.Log(max(age, 1e-6)),
	}
}

// plus adds t to the part of s that is kept.
func (s sample) plus(kept float64, t sample) sample {
	return sample{
		kept*s.count + t.count, kept*s.load + t.load, kept*s.good + t.good,
		kept*s.gone + t.gone, kept*s.time + t.time, kept*s.squares + t.squares, kept*s.logs + t.logs,
	}
}

func (s sample) concurrency() float64 { return s.load / s.count }

func (s sample) hold() float64 { return max(s.time/s.count, 1e-6) }

// goodput is good answers a second, by Little's law. Unlike a count over a window,
// it does not depend on where the window's edges fall.
func (s sample) goodput() float64 { return s.concurrency() / s.hold() * max(s.good, 0.5) / s.count }

// spread is the squared relative error that one request brings to goodput.
func (s sample) spread() float64 {
	return max(s.squares/s.count/(s.hold()*s.hold())-1, 0) + s.count/max(s.good, 0.5) - 1
}

// abandoned reports a service so far behind that its clients do not wait for it.
func (s sample) abandoned() bool { return s.gone > 0.8*s.count }

// gain is the elasticity of goodput between two loads, and its standard error. It is
// 1 where the service has room, 0 where it only queues, and less where it thrashes.
func gain(low, high sample, spread float64) (g, stderr float64) {
	span := math.Log(high.concurrency() / low.concurrency())
	if low.abandoned() || high.abandoned() && low.goodput() > high.goodput() {
		return 0, 0
	}
	return math.Log(high.goodput()/low.goodput()) / span,
		math.Sqrt(max(spread, low.spread())/low.count+max(spread, high.spread())/high.count) / span
}

// unqueued reports that the typical request is no slower at the higher load. Where
// times vary widely it shows far sooner than a gain does, as a queue is plainest in
// the quick requests. It is only a hint, since those may not need what is scarce.
func unqueued(low, high sample) bool {
	const deviation = 1.2 // of the logarithm of widely varying times
	slower := high.logs/high.count - low.logs/low.count
	return slower+deviation*math.Sqrt(1/low.count+1/high.count) < 0.6*math.Log(high.concurrency()/low.concurrency())
}
