package processor

import (
	"errors"
	"runtime/debug"
	"strings"
	"time"

	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	"google.golang.org/grpc"

	"plimsoll/internal/body"
	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
	"plimsoll/internal/pools"
)

// stream is one exchange.
type stream struct {
	*Processor
	envoy grpc.ServerStream
	view  *pools.View

	current received
	ahead   *lookahead
	duplex  bodyModes // fullDuplex where Envoy is so configured

	pool        *policy.Pool // set once the request is classed
	priority    ledger.Priority
	grpc        bool
	tunnel      string // how the status that accepts the tunnel begins, if it is one
	meter       body.Meter
	reservation *ledger.Reservation
}

// state is where a message leaves the conversation.
type state uint8

const (
	open state = iota
	over
	refused
)

func (s *stream) converse() (end state) {
	defer func() {
		if cause := recover(); cause != nil {
			s.log.Error("panic in a stream", "cause", cause, "stack", string(debug.Stack()))
			end = s.refuse(ledger.ShedError{Reason: ledger.Fault})
		}
	}()
	for end == open && s.receive() {
		end = s.answer()
	}
	return end
}

func (s *stream) release() {
	if s.reservation != nil {
		s.reservation.Done()
	}
	s.current.free()
}

func (s *stream) answer() state {
	var m message
	if err := m.decode(s.current.buffer.ReadOnlyData(), s.view.Policy); err != nil {
		s.log.Error("refusing a request", "error", err)
		return s.refuse(ledger.ShedError{Reason: ledger.Fault})
	}
	if m.bodyModes.request == fullDuplex {
		s.duplex.request = fullDuplex
	}
	if m.bodyModes.response == fullDuplex {
		s.duplex.response = fullDuplex
	}
	switch {
	case m.observing:
		return over // Envoy has forwarded the request already
	case m.phase == 0:
		return open
	case m.phase == requestHeaders && s.pool == nil:
		s.current.free() // so that a waiter does not keep its headers
		return s.onRequestHeaders(&m.request)
	case m.phase == requestBody || m.phase == requestTrailers:
		return s.onRequestBody(&m)
	case m.phase == responseHeaders:
		return s.onResponseHeaders(&m)
	default:
		return s.pass(&m)
	}
}

func (s *stream) onRequestHeaders(req *policy.Request) state {
	s.grpc = req.SpeaksGRPC()
	class := s.view.Policy.Classify(req)
	s.pool, s.priority, s.meter = class.Pool, class.Priority, body.Meter{Plan: class.Body}
	if class.Body.Kind == body.Oversized {
		return s.refuse(tooLarge)
	}
	var err error
	s.reservation, err = s.view.Ledger(s.pool).Admit(s.envoy.Context(), ledger.Request{Priority: s.priority, Bytes: class.Body.Size, Caller: s})
	if err != nil {
		return s.failed(err)
	}

	switch {
	case req.Upgrade:
		s.tunnel = "101"
	case req.Tunnel():
		s.tunnel = "2"
	}
	a := admission{bodyModes: s.duplex, responseHeaders: s.tunnel != ""}
	if class.Body.Watched() && a.request != fullDuplex {
		a.request = filterv3.ProcessingMode_STREAMED
	}
	return s.send(s.admissions.get(a))
}

func (s *stream) onRequestBody(m *message) state {
	if s.reservation != nil && s.meter.Watched() {
		need, err := s.meter.Add(m.chunk, m.endOfStream || m.phase == requestTrailers)
		if err != nil {
			return s.refuse(tooLarge)
		}
		if err := s.reservation.Resize(s.envoy.Context(), need); err != nil {
			return s.failed(err)
		}
	}
	return s.pass(m)
}

func (s *stream) onResponseHeaders(m *message) state {
	if s.reservation == nil || s.tunnel == "" || !strings.HasPrefix(m.status, s.tunnel) {
		return s.pass(m)
	}
	s.reservation.Done()
	s.reservation = nil
	// An open stream counts against Envoy's breaker, but a full-duplex one has
	// bytes on their way here that only an echo can deliver.
	if end := s.pass(m); end != open || s.duplex != (bodyModes{}) {
		return end
	}
	return over
}

// pass answers in kind, and changes nothing.
func (s *stream) pass(m *message) state {
	if m.phase == requestBody && s.duplex.request == fullDuplex || m.phase == responseBody && s.duplex.response == fullDuplex {
		return s.send(echo(m))
	}
	return s.send(s.passes.get(m.phase))
}

var tooLarge = ledger.ShedError{Reason: ledger.TooLarge, Resource: ledger.Bytes}

// refuse is for a refusal that the ledger did not make, and so has not counted.
func (s *stream) refuse(why ledger.ShedError) state {
	if s.pool == nil {
		s.pool, s.priority = s.view.Policy.Pools[0], ledger.Normal
	}
	if s.reservation != nil {
		s.reservation.Revoke(why)
	} else {
		s.view.Ledger(s.pool).Refuse(ledger.Request{Priority: s.priority}, why)
	}
	return s.failed(why)
}

// failed tells the client of a refusal. Any other error means that it has gone.
func (s *stream) failed(err error) state {
	why, ok := errors.AsType[ledger.ShedError](err)
	if !ok {
		return over
	}
	s.send(s.refusals.get(refusal{reason: why.Reason, grpc: s.grpc, retryAfter: wholeSeconds(s.pool.QueueWait)}))
	return refused
}

func (s *stream) send(r *reply) state {
	if s.envoy.SendMsg(r) != nil {
		return over // the stream is closed already
	}
	return open
}

// receive reports false at the end of the stream. Envoy ends it in several ways,
// for success and abort alike, so none is an error.
func (s *stream) receive() bool {
	s.current.free()
	if s.ahead == nil {
		return s.envoy.RecvMsg(&s.current) == nil
	}
	<-s.ahead.done
	s.current, s.ahead = s.ahead.received, nil
	return s.current.buffer != nil
}

// lookahead is the next message, read during a wait. That is the only way to see a
// half-close, which is how some Envoys report that the client has left.
type lookahead struct {
	received
	done, gone chan struct{}
}

// Waiting implements ledger.Caller.
func (s *stream) Waiting(longest time.Duration) <-chan struct{} {
	// If Envoy's timer ran out first, the request would go through uncounted.
	s.send(s.extensions.get(extension(wholeSeconds(longest) + TimerMargin)))
	if s.ahead == nil {
		next := &lookahead{done: make(chan struct{}), gone: make(chan struct{})}
		s.ahead = next
		go func() {
			defer close(next.done)
			if s.envoy.RecvMsg(&next.received) != nil {
				close(next.gone)
			}
		}()
	}
	return s.ahead.gone
}
