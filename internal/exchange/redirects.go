package exchange

import (
	"slices"
	"sync"
	"time"

	"plimsoll/internal/ledger"
)

// redirects tells a request that Envoy has redirected internally from one whose client has left. Both end with no
// answer, but a redirect also starts a new request, which names the original path in x-envoy-original-url. Those two
// events come on different exchanges, in either order, so each is kept until the other matches it.
type redirects struct {
	mu                    sync.Mutex
	abandoned, redirected []redirectEvent // not matched yet, the oldest first
}

// A redirectEvent is the end of an unanswered request, or the start of a redirected one.
type redirectEvent struct {
	path string
	at   time.Duration
	// These are set only for an unanswered request.
	pool *ledger.Pool
	work *ledger.AbandonedWork
}

// The two events of a redirect happen together, so only recent ones need to be kept.
const (
	redirectWindow = time.Second
	maxUnmatched   = 256 // of each kind
)

// onAbandoned takes a request that has ended with no answer, and still holds its room.
func (r *redirects) onAbandoned(original redirectEvent) {
	if _, ok := r.match(original, &r.abandoned, &r.redirected); ok {
		original.pool.ReleaseAbandoned(original.work, original.at)
	}
}

// onRedirected takes the path that a new request was redirected from.
func (r *redirects) onRedirected(path string, now time.Duration) {
	if original, ok := r.match(redirectEvent{path: path, at: now}, &r.redirected, &r.abandoned); ok {
		original.pool.ReleaseAbandoned(original.work, now)
	}
}

// match removes and returns the event in others that has e's path. If there is none, it adds e to own.
func (r *redirects) match(e redirectEvent, own, others *[]redirectEvent) (other redirectEvent, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, other := range slices.Backward(*others) {
		if e.at-other.at > redirectWindow {
			*others = slices.Delete(*others, 0, i+1)
			break
		}
		if other.path == e.path {
			*others = slices.Delete(*others, i, i+1)
			return other, true
		}
	}
	*own = append((*own)[max(len(*own)+1-maxUnmatched, 0):], e)
	return redirectEvent{}, false
}
