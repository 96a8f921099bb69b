package rig

import (
	"errors"
	"math"
	"net"
	"net/http"
	"slices"
	"time"
)

// An Outcome is what became of a Class. Sent is the sum of the other counts.
type Outcome struct {
	Class
	Sent   int
	Served int // answered 200 within the deadline
	Shed   int // answered 413, 429 or 503
	Late   int // not answered within the deadline
	Failed int // anything else

	// Latencies are those of the served, sorted. They count from the planned
	// send time, so a generator that falls behind hides no delay.
	Latencies []time.Duration

	attempts []attempt
}

// Percentile returns the latency that p percent of the served were within, or 0 if none was.
func (o Outcome) Percentile(p float64) time.Duration {
	if len(o.Latencies) == 0 {
		return 0
	}
	return o.Latencies[max(int(math.Ceil(p/100*float64(len(o.Latencies))))-1, 0)]
}

// Between keeps the requests that ended in a part of the Load, timed from its start.
func (o Outcome) Between(from, to time.Duration) Outcome {
	return tally(o.Class, slices.DeleteFunc(slices.Clone(o.attempts), func(a attempt) bool {
		return a.ended < from || a.ended >= to
	}))
}

// An attempt is what became of one request.
type attempt struct {
	status         int
	err            error
	latency, ended time.Duration
}

func tally(class Class, attempts []attempt) Outcome {
	o := Outcome{Class: class, Sent: len(attempts), attempts: attempts}
	for _, a := range attempts {
		var netErr net.Error
		switch {
		case errors.As(a.err, &netErr) && netErr.Timeout():
			o.Late++
		case a.status == http.StatusOK:
			o.Served++
			o.Latencies = append(o.Latencies, a.latency)
		case a.status == http.StatusServiceUnavailable, a.status == http.StatusTooManyRequests, a.status == http.StatusRequestEntityTooLarge:
			o.Shed++
		default:
			o.Failed++
		}
	}
	slices.Sort(o.Latencies)
	return o
}
