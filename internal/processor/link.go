package processor

import (
	"net"
	"sync/atomic"

	"google.golang.org/grpc/peer"
)

// link is what one connection has shown of the Envoy at its other end. It poses as
// that Envoy's address, which is the cheapest thing for gRPC to carry to a stream.
type link struct {
	net.Addr
	// showsBodies is set once a body has come as it was asked for. Until then, a
	// silent upload may only mean that overrides are off.
	showsBodies atomic.Bool
	// doubted is set when a silent upload has made that worth finding out.
	doubted atomic.Bool
	// missed counts the response headers that were asked for and never came, and is
	// -1 once some have.
	missed atomic.Int64
}

// mostMissed is how many clients in a row can be believed to have left, before it
// is likelier that overrides are off.
const mostMissed = 32

func (l *link) sawResponse() {
	if l.missed.Load() >= 0 {
		l.missed.Store(-1)
	}
}

// missedResponse reports whether that means the client left.
func (l *link) missedResponse() bool {
	n := l.missed.Load()
	if n >= 0 && n < mostMissed {
		l.missed.CompareAndSwap(n, n+1)
	}
	return n < mostMissed
}

func (s *stream) link() *link {
	if p, ok := peer.FromContext(s.envoy.Context()); ok {
		if l, ok := p.Addr.(*link); ok {
			return l
		}
	}
	return &link{}
}

// Listener lets the processor tell l's connections apart.
func Listener(l net.Listener) net.Listener { return linkListener{l} }

type linkListener struct{ net.Listener }

func (l linkListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return linkConn{conn, &link{Addr: conn.RemoteAddr()}}, nil
}

type linkConn struct {
	net.Conn
	link *link
}

func (c linkConn) RemoteAddr() net.Addr { return c.link }
