package admin

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// A throttle spaces out work that would otherwise take the processor from admissions. Each piece of
// work has a cost in time, many times what it takes, which delays the work that follows.
type throttle struct {
	// maxDelay keeps one client from making the next wait past its timeout.
	maxDelay time.Duration

	mu     sync.Mutex
	freeAt time.Time // when the cost of all the work so far will have passed
}

// burst is the cost that an idle throttle lets by with no delay.
const burst = time.Second

// delay is how long new work must wait.
func (t *throttle) delay() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Until(t.freeAt)
}

// charge adds a cost, and returns the delay with that included.
func (t *throttle) charge(cost time.Duration) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	delay := min(max(time.Until(t.freeAt), -burst)+cost, t.maxDelay)
	t.freeAt = time.Now().Add(delay)
	return delay
}

// reserve gives work a turn of its own, and returns the wait for it. It fails if that would be over maxDelay.
func (t *throttle) reserve(cost time.Duration) (wait time.Duration, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if wait = max(time.Until(t.freeAt), -burst); wait > t.maxDelay {
		return 0, false
	}
	t.freeAt = time.Now().Add(wait + cost)
	return wait, true
}

// sleep fails if it has to wait and ctx ends first.
func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

const (
	// requestCost allows 100 requests a second. One on a new connection takes about a tenth of a millisecond.
	requestCost = 10 * time.Millisecond
	// longestRequestDelay is half of the second that a kubelet gives a probe.
	longestRequestDelay = time.Second / 2
)

// throttled delays requests that come faster than a throttle of their own permits. The delay ignores the request's
// context, since a client that has closed only its own side of the connection ends that and still wants its answer.
func throttled(h http.Handler) http.Handler {
	t := throttle{maxDelay: longestRequestDelay}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(t.charge(requestCost))
		h.ServeHTTP(w, r)
	})
}
