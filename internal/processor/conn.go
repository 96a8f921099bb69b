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

// A connState is what one connection has shown about the Envoy at its other end: above all, whether it honours mode
// overrides. It poses as the connection's remote address, since gRPC already hands that to every stream.
type connState struct {
	net.Addr
	// sendsBodies is set once a chunk has come when asked for. Until then, a silent upload may only mean that Envoy
	// ignores overrides.
	sendsBodies atomic.Bool
	// needsBodyTest is set once an upload has been silent, which makes it worth watching other bodies to find out.
	needsBodyTest atomic.Bool
	// missingResponses counts the requests whose response headers were asked for and never came. It is
	// responsesConfirmed from the time that any have come.
	missingResponses atomic.Int64
	firstMissingAt   atomic.Int64 // when the first went missing, by the pools' clock
	timeouts         timeoutDetector
}

// responsesConfirmed stands in place of the count in connState.missingResponses.
const responsesConfirmed = -1

// An Envoy that ignores overrides sends no response headers. Neither does a correct one, while every client
// gives up before its answer. We can only tell them apart by how many go missing, and for how long.
const (
	// We blame Envoy after this many, however short the time.
	maxMissing = 100
	// We also blame it after minMissing, if maxMissingTime has passed since the first.
	minMissing     = 20
	maxMissingTime = 30 * time.Second
	// trustFactor multiplies maxMissing and maxMissingTime where the set-up is probably correct: the filter came from
	// generate, or another connection has sent response headers.
	trustFactor = 10
	// minClientTimeout is the age from which a request with no response was more likely given up by its client than
	// answered without our seeing it.
	minClientTimeout = 500 * time.Millisecond
)

func (c *connState) sendsResponses() bool { return c.missingResponses.Load() == responsesConfirmed }

// Answers implements exchange.Front.
func (s *stream) Answers() exchange.Visibility {
	if s.conn.sendsResponses() {
		return exchange.Confirmed
	}
	return exchange.NeedsTest
}

// Bodies implements exchange.Front. A filter that was generated for watch_bodies: false overrules the policy, since a
// reload can turn watching on before Envoy's routes are safe for it.
func (s *stream) Bodies() exchange.Visibility {
	c := s.conn
	switch {
	case !s.exchange.Policy().WatchBodies || s.authority() == policy.NotWatchingAuthority:
		return exchange.Invisible
	case c.sendsBodies.Load():
		return exchange.Confirmed
	case c.needsBodyTest.Load():
		return exchange.NeedsTest
	}
	return exchange.Unconfirmed
}

// authority returns the stream's :authority. A generated filter uses it to say which watch_bodies it was made for.
func (s *stream) authority() string {
	return strings.Join(metadata.ValueFromIncomingContext(s.envoy.Context(), ":authority"), ",")
}

func (s *stream) filterIsGenerated() bool {
	authority := s.authority()
	return authority == policy.WatchingAuthority || authority == policy.NotWatchingAuthority
}

// confirmBodies runs for every chunk, so it avoids writing to memory that all of the connection's streams share.
func (c *connState) confirmBodies() {
	if !c.sendsBodies.Load() {
		c.sendsBodies.Store(true)
	}
}

func (c *connState) requestBodyTest() { c.needsBodyTest.Store(true) }

func (s *stream) confirmResponses() {
	if !s.conn.sendsResponses() {
		s.conn.missingResponses.Store(responsesConfirmed)
		s.anyConfirmed.Store(true)
	}
}

// unanswered is for a request that has ended without the response headers that we asked for. It reports whether the
// service really did not answer. If Envoy only ignored our override, keeping the request's room would starve a
// healthy service.
func (s *stream) unanswered(now time.Duration) bool {
	switch {
	case s.anyDuplex(): // Envoy ignores overrides in full duplex
		return false
	case s.conn.sendsResponses():
		return true
	case s.countMissingResponse(now):
		s.report(overridesOff)
		return false
	}
	// We cannot always wait for confirmation, since a service that is overloaded from its start may never answer in
	// time. So trust a generated filter, if the request lasted long enough for a client to time out.
	return s.filterIsGenerated() && s.exchange.Age(now) >= minClientTimeout
}

// countMissingResponse counts one more, and reports whether there are now too many to blame on the clients.
func (s *stream) countMissingResponse(now time.Duration) bool {
	c := s.conn
	n := c.missingResponses.Load()
	if n == responsesConfirmed {
		return false
	}
	// Add could overwrite a confirmation from another stream. Losing a count in a race does no harm.
	c.missingResponses.CompareAndSwap(n, n+1)
	if n == 0 {
		c.firstMissingAt.Store(int64(now))
	}
	factor := int64(1)
	if s.anyConfirmed.Load() || s.filterIsGenerated() {
		factor = trustFactor
	}
	return n >= factor*maxMissing ||
		n >= minMissing && int64(now)-c.firstMissingAt.Load() >= factor*int64(maxMissingTime)
}

// connStateOf returns the state of a stream's connection, or a new one if that did not come through Listener.
func connStateOf(ctx context.Context) *connState {
	if p, ok := peer.FromContext(ctx); ok {
		if c, ok := p.Addr.(*connState); ok {
			return c
		}
	}
	return &connState{}
}

// Listener lets the processor tell inner's connections apart.
func Listener(inner net.Listener) net.Listener { return trackingListener{inner} }

type trackingListener struct{ net.Listener }

func (t trackingListener) Accept() (net.Conn, error) {
	conn, err := t.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return trackedConn{conn, &connState{Addr: conn.RemoteAddr()}}, nil
}

type trackedConn struct {
	net.Conn
	state *connState
}

func (c trackedConn) RemoteAddr() net.Addr { return c.state }
