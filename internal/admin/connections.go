package admin

import (
	"context"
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
	// silentGrace is how long a connection may go with no request being handled, before it can be closed to make room.
	silentGrace = time.Second / 4
	// roomPoll is how often a new connection looks for room.
	roomPoll = 10 * time.Millisecond
)

// connections keeps to mostConnections, without letting idle or stalled clients keep a probe out.
type connections struct {
	mu          sync.Mutex
	silentSince map[net.Conn]time.Time // zero while a request is being handled
}

type connKey struct{}

// open is the server's ConnContext hook. It runs in the accept loop, so while it waits for room, later connections wait
// in the kernel's queue.
func (c *connections) open(ctx context.Context, conn net.Conn) context.Context {
	for !c.add(conn) {
		time.Sleep(roomPoll)
	}
	return context.WithValue(ctx, connKey{}, conn)
}

// add closes a silent connection if it needs the room, and fails if there is none.
func (c *connections) add(conn net.Conn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for old, since := range c.silentSince {
		if len(c.silentSince) < mostConnections {
			break
		}
		if !since.IsZero() && time.Since(since) > silentGrace {
			delete(c.silentSince, old)
			old.Close()
		}
	}
	if len(c.silentSince) == mostConnections {
		return false
	}
	c.silentSince[conn] = time.Now()
	return true
}

// forgetClosed is the server's ConnState hook.
func (c *connections) forgetClosed(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.silentSince, conn)
	}
}

// protect keeps a connection from being closed while h has its request.
func (c *connections) protect(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn := r.Context().Value(connKey{}).(net.Conn)
		if c.mark(conn, time.Time{}) > crowded {
			w.Header().Set("Connection", "close")
		}
		defer func() { c.mark(conn, time.Now()) }()
		h.ServeHTTP(w, r)
	})
}

// mark returns the number of connections.
func (c *connections) mark(conn net.Conn, silentSince time.Time) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, isOpen := c.silentSince[conn]; isOpen {
		c.silentSince[conn] = silentSince
	}
	return len(c.silentSince)
}

// mostRequests leaves half of the connections to turn over quickly, however slow the other requests are.
const mostRequests = mostConnections / 2

// limited refuses a request while h has mostRequests others.
func limited(h http.Handler) http.Handler {
	underWay := make(chan struct{}, mostRequests)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case underWay <- struct{}{}:
			defer func() { <-underWay }()
			h.ServeHTTP(w, r)
		default:
			http.Error(w, "too many requests are under way", http.StatusTooManyRequests)
		}
	})
}
