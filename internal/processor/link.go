package processor

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"plimsoll/internal/exchange"
	"plimsoll/internal/policy"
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
	// missed counts the response headers that were asked for and never came. It is -1 once one has come.
	missed      atomic.Int64
	firstMissed atomic.Int64 // a time
	cuts        cuts
}

// An Envoy that ignores overrides sends no response headers, and so does a sound one while
// every client gives up. Only their number and the time that they go on for tell the two apart.
const (
	fewestMissed = 20
	mostMissed   = 100
	missingTime  = 30 * time.Second
	// likelySound stretches the last two, for a generated filter or beside a connection that has proved sound.
	likelySound = 10
	// likelyTimeout is the shortest life of a request that is more likely to have been given up than answered unseen.
	likelyTimeout = 500 * time.Millisecond
)

func (l *link) proven() bool { return l.missed.Load() < 0 }

// Answers implements exchange.Front.
func (s *stream) Answers() exchange.Visibility {
	if s.link.proven() {
		return exchange.Confirmed
	}
	return exchange.NeedsTest
}

// Bodies implements exchange.Front. The filter has a say, since a reload can turn watching
// on before Envoy's routes are safe.
func (s *stream) Bodies() exchange.Visibility {
	switch l := s.link; {
	case !s.exchange.Policy().WatchBodies || s.authority() == policy.NotWatchingAuthority:
		return exchange.Invisible
	case l.showsBodies.Load():
		return exchange.Confirmed
	case l.doubted.Load():
		return exchange.NeedsTest
	}
	return exchange.Unconfirmed
}

// authority may say which watch_bodies this stream's filter was generated for.
func (s *stream) authority() string {
	return strings.Join(metadata.ValueFromIncomingContext(s.envoy.Context(), ":authority"), ",")
}

func (s *stream) generated() bool {
	authority := s.authority()
	return authority == policy.WatchingAuthority || authority == policy.NotWatchingAuthority
}

func (l *link) noteBody() {
	if !l.showsBodies.Load() {
		l.showsBodies.Store(true)
	}
}

func (l *link) silentBody() { l.doubted.Store(true) }

func (s *stream) noteAnswer() {
	if !s.link.proven() {
		s.link.missed.Store(-1)
		s.anySound.Store(true)
	}
}

// unanswered reports whether a request's response headers failed to come because there were none.
// If Envoy only ignores our asking, to keep its room would starve a healthy service.
func (s *stream) unanswered(now time.Duration) bool {
	switch {
	case s.duplex() != (bodyModes{}): // Envoy then takes no override
		return false
	case s.link.proven():
		return true
	case s.missedTooMany(now):
		s.report(overridesOff)
		return false
	}
	// A service that starts into a storm may never answer in time, so proof cannot always be waited for.
	return s.generated() && s.exchange.Age(now) >= likelyTimeout
}

// missedTooMany counts a miss, and reports whether there are too many to blame on the clients.
func (s *stream) missedTooMany(now time.Duration) bool {
	l := s.link
	n := l.missed.Load()
	if n < 0 {
		return false
	}
	if l.missed.CompareAndSwap(n, n+1); n == 0 {
		l.firstMissed.Store(int64(now))
	}
	stretch := int64(1)
	if s.anySound.Load() || s.generated() {
		stretch = likelySound
	}
	return n >= stretch*mostMissed || n >= fewestMissed && int64(now)-l.firstMissed.Load() >= stretch*int64(missingTime)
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
