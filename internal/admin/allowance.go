package admin

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// An allowance spaces out work that would otherwise take the processor from admissions. Each piece of
// work is given a price in time, many times what it takes, and the prices are paid off as the clock runs.
type allowance struct {
	// mostOwed caps the debt, so that one client cannot make the next wait past its timeout.
	mostOwed time.Duration

	mu     sync.Mutex
	paidAt time.Time // when all the work so far will have been paid off
}

// longestSaving is how much unused time can be saved up for a burst.
const longestSaving = time.Second

// spend adds a price, and returns how long it will be until everything is paid off.
func (a *allowance) spend(price time.Duration) time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	owed := min(max(time.Until(a.paidAt), -longestSaving)+price, a.mostOwed)
	a.paidAt = time.Now().Add(owed)
	return owed
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// requestPrice allows 100 requests a second. One on a new connection takes about a tenth of a millisecond.
const requestPrice = 10 * time.Millisecond

// throttled delays requests that come faster than an allowance of their own permits.
func throttled(h http.Handler, longestDelay time.Duration) http.Handler {
	a := allowance{mostOwed: longestDelay}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if sleep(r.Context(), a.spend(requestPrice)) {
			h.ServeHTTP(w, r)
		}
	})
}
