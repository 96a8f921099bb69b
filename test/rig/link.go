package rig

import (
	"net"
	"sync"
)

// A Link carries TCP connections to one address, and can be cut. A cut link holds
// bytes back and delivers them late, as a network that drops packets does.
type Link struct {
	Addr string

	listener net.Listener
	mu       sync.Mutex
	mended   *sync.Cond
	cut      bool
}

// StartLink listens on a free port.
func StartLink(target string) (*Link, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &Link{Addr: listener.Addr().String(), listener: listener}
	l.mended = sync.NewCond(&l.mu)
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", target)
			if err != nil {
				near.Close()
				continue
			}
			go l.carry(near, far)
			go l.carry(far, near)
		}
	}()
	return l, nil
}

func (l *Link) carry(from, to net.Conn) {
	defer to.Close()
	buffer := make([]byte, 16<<10)
	for {
		n, readErr := from.Read(buffer)
		l.mu.Lock()
		for l.cut {
			l.mended.Wait()
		}
		l.mu.Unlock()
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}

// SetCut cuts or mends the link.
func (l *Link) SetCut(cut bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut = cut
	l.mended.Broadcast()
}

// Stop takes no more connections. Each that is open ends with either of its peers.
func (l *Link) Stop() {
	l.listener.Close()
	l.SetCut(false)
}
