package ledger

import (
	"cmp"
	"math/bits"
	"time"
)

// responseTimes is how long the service has lately taken to answer.
type responseTimes struct {
	// byCall keeps rules and gRPC methods apart, so that long polls do not set the pace for the rest.
	byCall map[callKey]*averages
	// bySize has one entry for each factor of four in the size of a body.
	bySize [numSizeClasses]bodyTime
}

const (
	// numSizeClasses has a class for every two bits of a size, and one for the smallest.
	numSizeClasses = 64/2 + 1
	// longestDecay is about how many quicker answers it takes to forget a body's longest time.
	longestDecay = 100
	// bodyMarginDivisor adds a quarter to that time, in case the next body takes longer still.
	bodyMarginDivisor = 4
)

// callKey identifies requests that take about as long as each other.
type callKey struct{ rule, method string }

type averages struct {
	mean   mean
	median median
}

type bodyTime struct {
	longest time.Duration // follows a rise at once, and a fall slowly
	overdue bool          // one was abandoned after longer than that, and none has been answered since
}

// mostCallKeys bounds what clients can make a pool remember, by calling made-up methods.
const mostCallKeys = 512

// forCall finds or adds the averages for requests like e. A table that is full starts afresh.
func (t *responseTimes) forCall(e *Entry) *averages {
	k := callKey{e.Rule, e.Method}
	u := t.byCall[k]
	if u == nil {
		u = new(averages)
		if t.byCall == nil || len(t.byCall) >= mostCallKeys {
			t.byCall = map[callKey]*averages{}
		}
		t.byCall[k] = u
	}
	return u
}

// typical is the median response time of requests like e, or 0 until one has been answered.
func (t *responseTimes) typical(e *Entry) time.Duration {
	if u := t.byCall[callKey{e.Rule, e.Method}]; u != nil {
		return time.Duration(u.median)
	}
	return 0
}

func (t *responseTimes) forSize(bytes int64) *bodyTime { return &t.bySize[bits.Len64(uint64(bytes))/2] }

func (t *responseTimes) recordAnswer(e *Entry, took time.Duration) {
	u, body := t.forCall(e), t.forSize(e.held.Bytes)
	u.mean.add(took)
	u.median.add(took)
	*body = bodyTime{longest: max(took, body.longest-(body.longest-took)/longestDecay)}
}

// minAnswerTime is how long a later request must take, for its answer to show that the abandoned e is over. A
// quicker answer may have come from a cache. It is half of e's usual time, or half of how long e's client stayed if
// that is less.
func (t *responseTimes) minAnswerTime(e *Entry, stayed time.Duration) time.Duration {
	return min(cmp.Or(time.Duration(t.forCall(e).mean), stayed), stayed) / 2
}

// bodyTimeLeft is how much longer the service may hold a body: up to 1.25 times the longest
// recent time for its size, or else all of linger if that is unknown or has been passed.
func (t *responseTimes) bodyTimeLeft(bytes int64, took, linger time.Duration) time.Duration {
	body := t.forSize(bytes)
	left := body.longest + body.longest/bodyMarginDivisor - took
	body.overdue = body.overdue || left <= 0
	if body.overdue {
		return linger
	}
	return min(left, linger)
}

// A mean is an exponential moving average. A median is a running estimate: it steps toward each sample by a fixed
// fraction of itself, so it settles where as many fall above as below. Both are 0 until the first sample.
type (
	mean   time.Duration
	median time.Duration
)

const averagingWindow = 32 // samples, roughly

func (m *mean) add(d time.Duration) {
	d = max(d, time.Microsecond)
	if *m == 0 {
		*m = mean(d)
	}
	*m += (mean(d) - *m) / averagingWindow
}

func (m *median) add(d time.Duration) {
	switch d := median(max(d, time.Microsecond)); {
	case *m == 0:
		*m = d
	case d > *m:
		*m += *m / averagingWindow
	case d < *m:
		*m -= *m / averagingWindow
	}
}
