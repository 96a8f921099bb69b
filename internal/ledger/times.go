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
	// bySize has one for each size of body within a factor of four.
	bySize [33]bodyTime
}

type callKey struct{ rule, method string }

type averages struct {
	mean   mean
	median median
}

type bodyTime struct {
	longest time.Duration // follows a rise at once, and a fall slowly
	overdue bool          // the last that ended had taken longer, and got no answer
}

// mostCallKeys bounds what clients can make a pool remember, by calling made-up methods.
const mostCallKeys = 512

func (t *responseTimes) forCall(e *Entry) *averages {
	k := callKey{e.Rule, e.Method}
	u := t.byCall[k]
	if u == nil {
		if u = new(averages); t.byCall == nil || len(t.byCall) >= mostCallKeys {
			t.byCall = map[callKey]*averages{}
		}
		t.byCall[k] = u
	}
	return u
}

// typical is 0 until a request like e has been answered.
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
	*body = bodyTime{longest: max(took, body.longest-(body.longest-took)/100)}
}

// minAnswerTime is the least that an answer must have taken to show that e is over: half the usual time
// of such a request, or of how long its client stayed if that is less. A cached answer proves nothing.
func (t *responseTimes) minAnswerTime(e *Entry, stayed time.Duration) time.Duration {
	return min(cmp.Or(time.Duration(t.forCall(e).mean), stayed), stayed) / 2
}

// bodyTimeLeft is how much longer the service may hold a body: up to 1.25 times the longest
// recent time for its size, or else all of linger if that is unknown or has been passed.
func (t *responseTimes) bodyTimeLeft(bytes int64, took, linger time.Duration) time.Duration {
	body := t.forSize(bytes)
	left := body.longest + body.longest/4 - took
	if body.overdue = body.overdue || left <= 0; body.overdue {
		return linger
	}
	return min(left, linger)
}

// A mean follows the last few dozen times, and a median more slowly.
type (
	mean   time.Duration
	median time.Duration
)

const averagingWindow = 32 // samples, roughly

func (m *mean) add(d time.Duration) {
	if d = max(d, time.Microsecond); *m == 0 {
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
