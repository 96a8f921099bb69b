package exchange

import (
	"slices"
	"sync"
	"time"

	"plimsoll/internal/ledger"
)

// redirects tells a request that Envoy has redirected itself from one whose client has
// left. Both end with no answer, but a redirect is followed by a request that names its
// path. The two come as different exchanges, in either order.
type redirects struct {
	mu          sync.Mutex
	ended, next []leg // not matched yet, the oldest first
}

type leg struct {
	path string
	at   time.Duration
	// These are nil for the leg that follows.
	pool *ledger.Pool
	left *ledger.AbandonedWork
}

// Envoy sends both at once, so a match is never old or far back.
const (
	legLife  = time.Second
	mostLegs = 256
)

// abandoned takes a request that has ended with no answer, and is still counted.
func (r *redirects) abandoned(first leg) {
	if _, ok := r.match(first, &r.ended, &r.next); ok {
		first.pool.ReleaseAbandoned(first.left, first.at)
	}
}

// followed takes the path that a new request was redirected from.
func (r *redirects) followed(path string, now time.Duration) {
	if first, ok := r.match(leg{path: path, at: now}, &r.next, &r.ended); ok {
		first.pool.ReleaseAbandoned(first.left, now)
	}
}

// match takes l's other half from others, or else leaves l in own to be found.
func (r *redirects) match(l leg, own, others *[]leg) (other leg, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, other := range slices.Backward(*others) {
		if l.at-other.at > legLife {
			*others = slices.Delete(*others, 0, i+1)
			break
		}
		if other.path == l.path {
			*others = slices.Delete(*others, i, i+1)
			return other, true
		}
	}
	*own = append((*own)[max(len(*own)+1-mostLegs, 0):], l)
	return leg{}, false
}
