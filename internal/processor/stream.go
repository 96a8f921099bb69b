package processor

import (
	"runtime/debug"
	"sync"
	"time"

	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	"google.golang.org/grpc"

	"plimsoll/internal/exchange"
	"plimsoll/internal/ledger"
)

// A stream is one ext_proc stream, which carries one exchange.
type stream struct {
	*Processor
	envoy     grpc.ServerStream
	transport transport
	conn      *connState
	index     int // its position in Processor.open
	header    messageHeader
	current   received

	// mu guards the fields below, since Envoy's messages, timers and wakes come on different goroutines. Only the
	// stream's own goroutine sets begun and configured, so it may read those without the lock.
	mu       sync.Mutex
	exchange exchange.Exchange
	state    state
	wants    exchange.Wants // as the admission asked for
	wait     *wait          // nil until the first hold, or the first timer

	begun      bool      // the first message has come
	classed    bool      // the request's headers have come
	configured bodyModes // as set in Envoy's filter, before any override
	// midBody is true while Envoy has more of the request's body to show. If the stream
	// ended then, a route that keeps a copy of the body would send its start again.
	midBody   bool
	responded bool // Envoy has sent the response's headers
	finishing bool // it is counted in Processor.finishing
}

// state says whether a stream still answers Envoy's messages.
type state uint8

const (
	open    state = iota
	refused       // an admitted request has been refused, and keeps its room until Envoy closes the stream
	closed        // the stream has ended, or we are about to end it
)

func (s *stream) serve() {
	for s.receive() {
		if s.guarded(s.onMessage) == closed {
			return
		}
	}
}

// guarded runs step under the lock, if the stream is still open, and returns the new state. Envoy would forward a
// request that got no verdict, so a panic becomes a refusal.
func (s *stream) guarded(step func(now time.Duration) state) (next state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() {
		if cause := recover(); cause != nil {
			s.state = s.fault("panic in a stream", "cause", cause, "stack", string(debug.Stack()))
		}
		next = s.state
	}()
	if s.state == open {
		s.state = step(s.now())
	}
	return
}

func (s *stream) now() time.Duration { return s.gate.Pools.Now() }

func (s *stream) onMessage(now time.Duration) state {
	var m message
	if err := m.decode(s.current.buffer.ReadOnlyData(), s.exchange.Policy()); err != nil {
		return s.fault("cannot read a message", "error", err)
	}
	if !s.begun {
		s.begun, s.configured = true, m.bodyModes
	}
	var step exchange.Step
	s.checkSetUp(&m)
	switch {
	case m.observing:
		return closed // Envoy has forwarded the request already
	case m.phase == unknownPhase:
		return open
	case m.phase == requestHeaders && !s.classed:
		s.classed = true
		s.midBody = m.request.HasBody && s.configured.request != filterv3.ProcessingMode_NONE
		return s.act(s.exchange.Headers(&m.request, now), pendingReply{admission: true, deadline: m.request.Deadline != 0}, now)
	case m.phase == requestBody || m.phase == requestTrailers:
		s.midBody = m.phase == requestBody && !m.endOfStream
		if s.wants.Body && !s.buffersBody() {
			s.conn.confirmBodies()
		}
		step = s.exchange.Body(m.chunk, !s.midBody, now)
	case m.phase == responseHeaders:
		s.responded = true
		if s.exchange.AwaitsAnswer() {
			s.confirmResponses()
		}
		step = s.exchange.Response(m.response, now)
	}
	return s.act(step, pendingReply{reply: s.passThrough(&m)}, now)
}

// A pendingReply is the reply that Envoy is waiting for. The zero value means that it is waiting for none.
type pendingReply struct {
	reply     *reply // what to send if the request goes on; nil for an admission, which depends on the step
	admission bool   // it answers the request's headers
	deadline  bool   // the request has its own deadline, which could explain why its wait was cut short
}

// act does what a step says.
func (s *stream) act(step exchange.Step, pending pendingReply, now time.Duration) state {
	if step.WakeAt != 0 {
		s.ensureWait().alarm.Set(step.WakeAt, now, s)
	}
	switch step.Action {
	case exchange.Hold:
		return s.hold(pending, step.WakeAt-now, now)
	case exchange.Refuse:
		s.send(s.refusals.get(refusal{*step.Refusal}))
		if s.exchange.Holds() {
			return refused
		}
		return closed
	case exchange.Detach:
		if pending.admission {
			pending.reply = s.passThroughs.get(requestHeaders)
		}
		next := s.send(pending.reply)
		// An open stream counts against Envoy's circuit breaker, so end one that holds nothing. It must stay
		// in the middle of a body, and in full duplex, where chunks are lost unless we echo them.
		if s.midBody || s.anyDuplex() {
			return next
		}
		return closed
	}
	if pending.admission {
		pending.reply = s.admit(step.Wants)
	}
	if step.Shadowed != nil && pending.reply != nil {
		pending.reply = s.shadowed.get(shadowed{*step.Shadowed, pending.reply})
	}
	return s.send(pending.reply)
}

// admit returns the reply that admits the request, with a mode override that asks for what the exchange wants.
func (s *stream) admit(wants exchange.Wants) *reply {
	a := admission{bodyModes: s.duplexModes(), responseHeaders: wants.Response}
	s.wants = wants
	if wants.Body && a.request != fullDuplex {
		s.midBody, a.request = true, filterv3.ProcessingMode_STREAMED
	}
	return s.admissions.get(a)
}

// passThrough returns the reply that lets m's phase go on unchanged.
func (s *stream) passThrough(m *message) *reply {
	if m.phase == requestBody && s.configured.request == fullDuplex || m.phase == responseBody && s.configured.response == fullDuplex {
		return echo(m)
	}
	return s.passThroughs.get(m.phase)
}

// duplexModes returns the configured modes that are full duplex, which no override may change. The others are NONE.
func (s *stream) duplexModes() (modes bodyModes) {
	if s.configured.request == fullDuplex {
		modes.request = fullDuplex
	}
	if s.configured.response == fullDuplex {
		modes.response = fullDuplex
	}
	return modes
}

func (s *stream) anyDuplex() bool {
	return s.configured.request == fullDuplex || s.configured.response == fullDuplex
}

// buffersBody reports whether the filter is configured to send the request's body all at once. The arrival of
// such a body does not show that Envoy streams chunks when asked.
func (s *stream) buffersBody() bool {
	return s.configured.request == filterv3.ProcessingMode_BUFFERED || s.configured.request == filterv3.ProcessingMode_BUFFERED_PARTIAL
}

// fault logs why a request cannot be judged, and refuses it.
func (s *stream) fault(what string, details ...any) state {
	s.log.Error(what, details...)
	return s.fail(ledger.Fault)
}

// fail refuses the request. In shadow mode it only ends the stream.
func (s *stream) fail(reason ledger.Reason) state {
	if step := s.exchange.Fail(ledger.ShedError{Reason: reason}, s.now()); step.Action == exchange.Refuse {
		return s.act(step, pendingReply{}, 0)
	}
	return closed
}

// send does nothing if r is nil.
func (s *stream) send(r *reply) state {
	if r != nil && s.envoy.SendMsg(r) != nil {
		return closed // the stream is closed already
	}
	return open
}

// release runs once, at the end of the stream.
func (s *stream) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() {
		if cause := recover(); cause != nil {
			s.log.Error("panic at the end of a stream", "cause", cause, "stack", string(debug.Stack()))
		}
	}()
	s.state = closed
	if s.finishing {
		defer s.Processor.finishing.Add(-1)
	}
	s.current.free()
	now := s.now()
	s.endWait(now)
	// End would count a request with no response as abandoned. If Envoy may only have failed to show us the response,
	// release it first.
	if s.exchange.AwaitsAnswer() && !s.responded && !s.unanswered(now) {
		s.exchange.Release(now)
	}
	s.exchange.End(now)
}
