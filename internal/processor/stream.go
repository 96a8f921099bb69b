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

// stream carries one exchange.
type stream struct {
	*Processor
	envoy     grpc.ServerStream
	transport transport
	link      *link
	place     int // in the register
	header    messageHeader
	current   received

	// mu keeps Envoy's messages, timers and wakes apart.
	mu       sync.Mutex
	exchange exchange.Exchange
	state    state
	wants    exchange.Wants // as the admission asked for
	wait     *wait          // nil until the first hold, or the first timer

	begun, classed bool      // a message has come, and so have the request's headers
	configured     bodyModes // in Envoy's filter
	// midBody is true while Envoy has more of the request's body to show. If the stream
	// ended then, a route that keeps a copy of the body would send its start again.
	midBody   bool
	responded bool // Envoy has sent the response's headers
	finishing bool // it is counted in Processor.finishing
}

// state is where the conversation stands.
type state uint8

const (
	open    state = iota
	refused       // the service has the request until Envoy has acted on the refusal
	over
)

func (s *stream) converse() {
	for s.receive() {
		if s.guarded(s.onMessage) == over {
			return
		}
	}
}

// guarded runs a step of an open conversation. Envoy would forward a request that got no
// verdict, so a panic becomes one.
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
	switch s.inspect(&m); {
	case m.observing:
		return over // Envoy has forwarded the request already
	case m.phase == 0:
		return open
	case m.phase == requestHeaders && !s.classed:
		s.classed, s.midBody = true, m.request.HasBody && s.configured.request != filterv3.ProcessingMode_NONE
		return s.act(s.exchange.Headers(&m.request, now), owed{admission: true, deadline: m.request.Deadline != 0}, now)
	case m.phase == requestBody || m.phase == requestTrailers:
		if s.midBody = m.phase == requestBody && !m.endOfStream; s.wants.Body && !s.buffers() {
			s.link.noteBody()
		}
		step = s.exchange.Body(m.chunk, !s.midBody, now)
	case m.phase == responseHeaders:
		if s.responded = true; s.exchange.AwaitsAnswer() {
			s.noteAnswer()
		}
		step = s.exchange.Response(m.response, now)
	}
	return s.act(step, owed{pass: s.passing(&m)}, now)
}

// owed is the reply that Envoy is waiting for.
type owed struct {
	pass      *reply // nil for an admission, which depends on the step
	admission bool
	deadline  bool // the request has its own
}

// act does what a step says.
func (s *stream) act(step exchange.Step, due owed, now time.Duration) state {
	if step.WakeAt != 0 {
		s.waiting().alarm.Set(step.WakeAt, now, s)
	}
	switch step.Action {
	case exchange.Hold:
		return s.hold(due, step.WakeAt-now, now)
	case exchange.Refuse:
		if s.send(s.refusals.get(refusal{*step.Refusal})); s.exchange.Holds() {
			return refused
		}
		return over
	case exchange.Detach:
		if due.admission {
			due.pass = s.passes.get(requestHeaders)
		}
		// A stream counts against Envoy's breaker, so one that holds nothing ends. But in full
		// duplex, bytes are on their way that only an echo can deliver.
		if next := s.send(due.pass); s.midBody || s.duplex() != (bodyModes{}) {
			return next
		}
		return over
	}
	if due.admission {
		due.pass = s.admit(step.Wants)
	}
	if step.Shadowed != nil && due.pass != nil {
		due.pass = s.spared.get(spared{*step.Shadowed, due.pass})
	}
	return s.send(due.pass)
}

func (s *stream) admit(wants exchange.Wants) *reply {
	a := admission{bodyModes: s.duplex(), responseHeaders: wants.Response}
	if s.wants = wants; wants.Body && a.request != fullDuplex {
		s.midBody, a.request = true, filterv3.ProcessingMode_STREAMED
	}
	return s.admissions.get(a)
}

// passing gives the reply that changes nothing.
func (s *stream) passing(m *message) *reply {
	if m.phase == requestBody && s.configured.request == fullDuplex || m.phase == responseBody && s.configured.response == fullDuplex {
		return echo(m)
	}
	return s.passes.get(m.phase)
}

// duplex has fullDuplex where Envoy is so configured, which no override may change.
func (s *stream) duplex() (modes bodyModes) {
	if s.configured.request == fullDuplex {
		modes.request = fullDuplex
	}
	if s.configured.response == fullDuplex {
		modes.response = fullDuplex
	}
	return modes
}

func (s *stream) buffers() bool {
	return s.configured.request == filterv3.ProcessingMode_BUFFERED || s.configured.request == filterv3.ProcessingMode_BUFFERED_PARTIAL
}

// fault is for a request that cannot be judged.
func (s *stream) fault(what string, details ...any) state {
	s.log.Error(what, details...)
	return s.fail(ledger.Fault)
}

// fail refuses the request. In shadow mode it only ends the stream.
func (s *stream) fail(reason ledger.Reason) state {
	if step := s.exchange.Fail(ledger.ShedError{Reason: reason}, s.now()); step.Action == exchange.Refuse {
		return s.act(step, owed{}, 0)
	}
	return over
}

// send does nothing if no reply is owed.
func (s *stream) send(r *reply) state {
	if r != nil && s.envoy.SendMsg(r) != nil {
		return over // the stream is closed already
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
	if s.state = over; s.finishing {
		defer s.Processor.finishing.Add(-1)
	}
	s.current.free()
	now := s.now()
	s.endWait(now)
	if s.exchange.AwaitsAnswer() && !s.responded && !s.unanswered(now) {
		s.exchange.Release(now)
	}
	s.exchange.End(now)
}
