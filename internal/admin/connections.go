package admin

import (
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// mostConnections bounds the memory that clients can take.
	mostConnections = 512
	// crowded is the number of connections past which each is closed after its answer, so that clients take turns.
	crowded = mostConnections * 3 / 4

	// A connection may be closed to make room once it has been silent for silentGrace, or has had one request under way
	// for requestGrace. That is longer than the throttles can delay it.
	silentGrace, requestGrace = time.Second / 2, 15 * time.Second
	// roomPoll is how often a new connection looks for room.
	roomPoll = 10 * time.Millisecond
)

// connections keeps to mostConnections, without letting idle clients keep a probe out.
type connections struct {
	mu         sync.Mutex
	closableAt map[net.Conn]time.Time
}

// track is the server's ConnState hook. For a new connection it runs in the accept loop, so later ones wait in the
// kernel's queue.
func (c *connections) track(conn net.Conn, state http.ConnState) {
	for state == http.StateNew && !c.makeRoom() {
		time.Sleep(roomPoll)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch state {
	case http.StateClosed:
		delete(c.closableAt, conn)
	case http.StateActive:
		c.closableAt[conn] = time.Now().Add(requestGrace)
	default:
		c.closableAt[conn] = time.Now().Add(silentGrace)
	}
}

// makeRoom reports whether there is room for one more, after closing a connection if need be.
func (c *connections) makeRoom() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	for conn, at := range c.closableAt {
		if len(c.closableAt) < mostConnections {
			break
		}
		if now.After(at) {
			delete(c.closableAt, conn)
			conn.Close()
		}
	}
	return len(c.closableAt) < mostConnections
}

func (c *connections) isCrowded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.closableAt) > crowded
}
