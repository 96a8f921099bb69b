package sim

import (
	"slices"
	"time"
)

// A Result is what the clients saw, in the whole of a run or in a part of it.
type Result struct {
	from, to time.Duration
	fates    []fate
	limits   []limitAt
}

// A fate is what became of a client, by its last try.
type fate struct {
	client
	ended   time.Duration
	outcome outcome
}

type outcome uint8

const (
	served outcome = iota
	shed
	failed
	late
)

type limitAt struct {
	at    time.Duration
	slots int64
}

// Between keeps the clients that finished in a part of the run.
func (r Result) Between(from, to time.Duration) Result {
	outside := func(at time.Duration) bool { return at < from || at >= to }
	return Result{
		from, to,
		slices.DeleteFunc(slices.Clone(r.fates), func(f fate) bool { return outside(f.ended) }),
		slices.DeleteFunc(slices.Clone(r.limits), func(l limitAt) bool { return outside(l.at) }),
	}
}

// Route keeps the clients of one of the Case's routes.
func (r Result) Route(index int) Result {
	r.fates = slices.DeleteFunc(slices.Clone(r.fates), func(f fate) bool { return f.route != index })
	return r
}

func (r Result) count(o outcome) (n int) {
	for _, f := range r.fates {
		if f.outcome == o {
			n++
		}
	}
	return n
}

// Goodput is the clients served a second.
func (r Result) Goodput() float64 { return float64(r.count(served)) / (r.to - r.from).Seconds() }

// Work is the seconds of work that were done for those clients, in each second. It tells a
// service that does its job from one that serves only what is cheap.
func (r Result) Work() (seconds float64) {
	for _, f := range r.fates {
		if f.outcome == served {
			seconds += f.work.Seconds()
		}
	}
	return seconds / (r.to - r.from).Seconds()
}

// Served is the share of the clients that were.
func (r Result) Served() float64 { return float64(r.count(served)) / float64(len(r.fates)) }

// Shed counts the clients that Plimsoll turned away.
func (r Result) Shed() int { return r.count(shed) }

// Median is the latency of the served.
func (r Result) Median() time.Duration {
	var latencies []time.Duration
	for _, f := range r.fates {
		if f.outcome == served {
			latencies = append(latencies, f.ended-f.at)
		}
	}
	if slices.Sort(latencies); len(latencies) == 0 {
		return 0
	}
	return latencies[len(latencies)/2]
}

// Limits sums up the limit on slots.
func (r Result) Limits() (lowest int64, mean float64, highest int64) {
	for i, l := range r.limits {
		if i == 0 || l.slots < lowest {
			lowest = l.slots
		}
		mean, highest = mean+float64(l.slots)/float64(len(r.limits)), max(highest, l.slots)
	}
	return lowest, mean, highest
}

// SentBetween keeps the clients that began in a part of the run.
func (r Result) SentBetween(from, to time.Duration) Result {
	r.fates = slices.DeleteFunc(slices.Clone(r.fates), func(f fate) bool { return f.at < from || f.at >= to })
	return r
}
