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
