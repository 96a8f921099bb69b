package processor

import (
	"sync"
	"time"
)

// cuts watches one connection for waits that all end at the same moment. Envoy ends
// a stream alike whether its own timer ran out or the client left, so any sign that
// it could be the clients clears the suspicion.
type cuts struct {
	mu      sync.Mutex
	longest time.Duration // the longest wait that was not cut by Envoy's timer
	at      time.Duration
	count   int
}

const (
	enoughCuts = 8
	// shortestCut is below any timeout that someone would set.
	shortestCut = 20 * time.Millisecond
)

func (c *cuts) near(d time.Duration) bool {
	return (d - c.at).Abs() <= max(c.at/25, 8*time.Millisecond)
}

// cut takes a wait that Envoy ended, and reports whether its timer seems to be the cause.
func (c *cuts) cut(after time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.near(after):
		c.count++
	case after > c.at || c.count <= 1:
		c.longest, c.at, c.count = max(c.longest, c.at), after, 1
	}
	return c.count >= enoughCuts && c.at >= shortestCut && c.at > c.longest && !c.near(c.longest)
}

// lasted takes a wait that ran its course, and the age at which its stream ended.
func (c *cuts) lasted(wait, age time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Envoy's timer stops at the verdict, and a client's does not.
	if c.near(age) && !c.near(wait) || wait > c.at && !c.near(wait) {
		c.longest = max(c.longest, wait, c.at)
	}
}
