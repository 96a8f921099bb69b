package admin

import (
	"container/list"
	"net"
	"net/http"
	"sync"
)

// mostConnections bounds the memory that clients can take.
const mostConnections = 512

// connections makes room for each new one by closing the one that has been quiet for longest.
// If new ones had to wait instead, idle clients could keep a probe out.
type connections struct {
	mu     sync.Mutex
	byUse  list.List // of net.Conn, the least recently used first
	places map[net.Conn]*list.Element
}

func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch place := c.places[conn]; {
	case state == http.StateNew:
		c.places[conn] = c.byUse.PushBack(conn)
	case place == nil: // we have closed it
	case state == http.StateClosed:
		c.forgetLocked(conn)
	default:
		c.byUse.MoveToBack(place)
	}
	if c.byUse.Len() > mostConnections {
		oldest := c.byUse.Front().Value.(net.Conn)
		c.forgetLocked(oldest)
		oldest.Close()
	}
}

func (c *connections) forgetLocked(conn net.Conn) {
	c.byUse.Remove(c.places[conn])
	delete(c.places, conn)
}
