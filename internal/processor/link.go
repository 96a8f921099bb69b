package processor

import (
	"context"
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
	// missed counts the response headers that were asked for and never came. It is -1
	// once anything that was asked for has come.
	missed   atomic.Int64
	admitted atomic.Int64 // counted only until then
	cuts     cuts
}

const (
	// mostMissed is how many clients in a row can be believed to have left, before it
	// is likelier that overrides are off.
	mostMissed = 20
	// unprovenRequests go by before a connection is put to the test for no other reason.
	unprovenRequests = 1000
)

func (l *link) proven() bool { return l.missed.Load() < 0 }

// wantsProof is called for each admission.
func (l *link) wantsProof() bool {
	return !l.proven() && (l.missed.Load() > 0 || l.admitted.Add(1) > unprovenRequests)
}

func (l *link) answered() {
	if !l.proven() {
		l.missed.Store(-1)
	}
}

// unanswered counts a miss, and reports whether it is one too many to blame on the client.
func (l *link) unanswered() bool {
	n := l.missed.Load()
	if n >= 0 && n < mostMissed {
		l.missed.CompareAndSwap(n, n+1)
	}
	return n >= mostMissed
}

func linkOf(ctx context.Context) *link {
	if p, ok := peer.FromContext(ctx); ok {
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
