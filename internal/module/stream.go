package module

import (
	"net/http"
	"runtime/debug"
	"time"

	"plimsoll/internal/exchange"
	"plimsoll/internal/ledger"
)

// A Stream carries one request after another. The zero value is idle. Its exported methods are Envoy's hooks.
type Stream struct {
	requestState
	waker
}

// requestState is the part of a Stream that is reset for each request.
type requestState struct {
	envoy    Filter // nil once the stream has done with the request
	config   *Config
	exchange exchange.Exchange
	classed  bool
	replied  bool
	pauseState
}

// RequestHeaders begins a request on an idle stream.
func (s *Stream) RequestHeaders(c *Config, envoy Filter, last bool) (status Status) {
	s.requestState = requestState{envoy: envoy, config: c, hasBody: !last}
	c.limiter.open.Add(1)
	envoy.Subscribe(LifecycleHooks)
	defer s.recover(&status)
	if !c.inForce() {
		s.ensureScheduler()
		c.bringIntoForce(&s.waker)
		return s.stop()
	}
	now := s.now()
	return s.act(s.classify(now), now)
}

func (s *Stream) classify(now time.Duration) exchange.Step {
	s.begin()
	r := borrowReader(s)
	defer r.giveBack()
	request := r.readRequest()
	s.expectsContinue = request.AsksFirst
	return s.exchange.Headers(request, now)
}

func (s *Stream) begin() {
	if !s.classed {
		s.classed = true
		s.config.limiter.Begin(&s.exchange, s)
	}
}

// RequestBody takes a chunk, or the trailers, which count as an empty last one.
func (s *Stream) RequestBody(last bool) (status Status) {
	defer s.recover(&status)
	s.ended = last
	if s.stopped {
		return s.bufferChunk()
	}
	s.counted = 0
	if !s.count(Received) {
		return s.stop()
	}
	now := s.now()
	return s.act(s.exchange.Body(nil, last, now), now)
}

// ResponseHeaders takes the service's answer, or one of Envoy's own.
func (s *Stream) ResponseHeaders(last bool) (status Status) {
	defer s.recover(&status)
	r := borrowReader(s)
	response := r.readResponse(last)
	r.giveBack()
	now := s.now()
	step := s.exchange.Response(response, now)
	if s.stopped {
		s.Wake() // the response may have ended the wait, and only Scheduled resumes a request
		return Continue
	}
	return s.act(step, now)
}

// Scheduled follows a Wake.
func (s *Stream) Scheduled() {
	var status Status
	defer s.recover(&status)
	var step exchange.Step
	switch now := s.now(); {
	case s.replied:
		return
	case s.classed:
		step = s.exchange.Resume(now)
	case s.config.inForce():
		step = s.classify(now)
	default:
		return
	}
	if s.stopped {
		s.afterWait(step)
	} else {
		s.act(step, s.now())
	}
}

// Destroy ends the request, however that came about.
func (s *Stream) Destroy() {
	defer s.finish()
	defer func() {
		if cause := recover(); cause != nil {
			s.logPanic(cause)
		}
	}()
	s.exchange.End(s.now())
}

func (s *Stream) now() time.Duration { return s.config.limiter.Pools.Now() }

// act does what a step says, and returns the hook's status. It does not resume a stopped request: afterWait does.
func (s *Stream) act(step exchange.Step, now time.Duration) Status {
	s.applySideEffects(step, now)
	switch step.Action {
	case exchange.Hold:
		return s.stop()
	case exchange.Refuse:
		s.refuse(step.Refusal)
		return Replied
	case exchange.Detach:
		s.finish()
		return Continue
	}
	hooks := LifecycleHooks
	if step.Wants.Body {
		hooks |= BodyHook
	}
	if step.Wants.Response {
		hooks |= ResponseHook
	}
	s.envoy.Subscribe(hooks)
	return s.forward(now)
}

// applySideEffects does the parts of a step that do not depend on its Action.
func (s *Stream) applySideEffects(step exchange.Step, now time.Duration) {
	s.wantsResponse = step.Wants.Response
	if step.WakeAt != 0 {
		s.wakeAt(step.WakeAt, now)
	}
	if step.Shadowed != nil {
		s.envoy.SetLogEntry(*step.Shadowed, true)
	}
}

func (s *Stream) refuse(r *exchange.Refusal) {
	envoy := s.envoy
	reply := s.config.limiter.replies.Get(*r, func(r exchange.Refusal) *exchange.Reply { return new(r.Reply()) })
	envoy.SetLogEntry(r.LogEntry, false)
	s.replied = true
	// The service still has an admitted request until Envoy has acted on the refusal, so it keeps its room until Destroy.
	if s.exchange.Holds() {
		envoy.Subscribe(LifecycleHooks)
	} else {
		s.finish()
	}
	envoy.Reply(reply)
}

// finish leaves the stream idle, holding nothing.
func (s *Stream) finish() {
	envoy := s.envoy
	if envoy == nil {
		return
	}
	s.envoy = nil
	envoy.Subscribe(0)
	s.deleteScheduler()
	s.config.limiter.open.Add(-1)
	defer func() {
		if cause := recover(); cause != nil {
			s.logPanic(cause)
		}
	}()
	if s.exchange.Holds() {
		s.exchange.Release(s.now())
	}
}

// recover turns a panic into a failure of this one request.
func (s *Stream) recover(status *Status) {
	if cause := recover(); cause != nil {
		s.logPanic(cause)
		*status = s.fail(ledger.ShedError{Reason: ledger.Fault})
	}
}

func (s *Stream) logPanic(cause any) {
	s.config.limiter.log.Error("panic in a hook", "cause", cause, "stack", string(debug.Stack()))
}

// lastResort is for a request that can neither go on nor be refused in the usual way.
var lastResort = &exchange.Reply{Status: http.StatusServiceUnavailable, Details: "plimsoll_" + ledger.Fault.String()}

// fail refuses the request, unless shadow mode lets it go on uncounted.
func (s *Stream) fail(why ledger.ShedError) (status Status) {
	envoy := s.envoy
	if envoy == nil || s.replied {
		return Replied
	}
	defer func() {
		if cause := recover(); cause != nil {
			s.logPanic(cause)
			s.finish()
			envoy.Reply(lastResort)
			status = Replied
		}
	}()
	s.begin()
	if step := s.exchange.Fail(why, s.now()); step.Action == exchange.Refuse {
		s.refuse(step.Refusal)
		return Replied
	}
	s.finish()
	switch {
	case !s.stopped:
	case envoy.PauseForgotten():
		envoy.Reply(lastResort)
		return Replied
	default:
		envoy.Resume()
	}
	return Continue
}

// Bodies implements exchange.Front. Counting a body in the module does not cost retries, so watch_bodies does not
// apply.
func (s *Stream) Bodies() exchange.Visibility { return exchange.Confirmed }

// Answers implements exchange.Front.
func (s *Stream) Answers() exchange.Visibility { return exchange.Free }
