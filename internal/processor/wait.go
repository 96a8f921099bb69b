package processor

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"plimsoll/internal/exchange"
	"plimsoll/internal/front"
	"plimsoll/internal/policy"
)

// A wait is what a stream needs in order to be resumed, after a Hold or by a timer.
//
// The stream's own goroutine does not block for it, but goes on reading. Some Envoys report that the client has left
// by half-closing the stream, and only a read can see that.
type wait struct {
	alarm front.Alarm

	held    bool         // a reply is being held back
	pending pendingReply // that reply
	// resumed is closed when the hold ends. It is nil unless another message is waiting for that.
	resumed chan struct{}

	// These describe the wait for admission, if there was one.
	queued              bool
	queuedAt, queuedFor time.Duration
}

func (s *stream) ensureWait() *wait {
	if s.wait == nil {
		s.wait = &wait{}
	}
	return s.wait
}

// hold keeps back the pending reply, for no more than longest.
func (s *stream) hold(pending pendingReply, longest, now time.Duration) state {
	w := s.ensureWait()
	if w.held {
		return open
	}
	w.held, w.pending = true, pending
	if pending.admission {
		w.queued, w.queuedAt = true, now
	}
	if s.FixedTimer {
		return open
	}
	// Extend Envoy's message timeout past our wait. If it ran out first, the request would go through uncounted.
	return s.send(s.extensions.get(extension(policy.WholeSeconds(longest) + policy.TimerMargin)))
}

// MayPause implements exchange.Front. Pausing is safe because the generated routes keep no copy of a watched body.
func (s *stream) MayPause() bool { return true }

// Wake implements exchange.Front.
func (s *stream) Wake() { go s.resume() }

func (s *stream) resume() {
	ended := s.guarded(func(now time.Duration) state {
		w, pending := s.ensureWait(), pendingReply{}
		if !w.held && s.wants.Body && s.midBody {
			// Nothing is held, so this is usually the stall timer. Either the client is silent, or this
			// Envoy does not show us bodies.
			s.conn.requestBodyTest()
		}
		step := s.exchange.Resume(now)
		if w.held && step.Action != exchange.Hold {
			pending = w.endHold(now)
		}
		return s.act(step, pending, now)
	})
	if ended == closed {
		s.hangUp()
	}
}

func (w *wait) endHold(now time.Duration) (pending pendingReply) {
	if w.pending.admission {
		w.queuedFor = now - w.queuedAt
	}
	if w.resumed != nil {
		close(w.resumed)
	}
	pending = w.pending
	w.held, w.pending, w.resumed = false, pendingReply{}, nil
	return pending
}

// awaitResume keeps a message back until the one before it has been answered. It reports false if the stream ends first.
func (s *stream) awaitResume() bool {
	s.mu.Lock()
	if s.wait == nil || !s.wait.held || s.state != open {
		s.mu.Unlock()
		return true
	}
	resumed := make(chan struct{})
	s.wait.resumed = resumed
	s.mu.Unlock()
	select {
	case <-resumed:
		return true
	case <-s.envoy.Context().Done():
		return false
	}
}

// hangUp ends the stream with OK, from outside its own goroutine. That goroutine is blocked in a read, and every
// public way that gRPC has to interrupt it ends the stream with an error.
func (s *stream) hangUp() {
	_ = s.transport.WriteStatus(status.New(codes.OK, "")) // fails only if it has ended already
}

// endWait stops the alarm when the stream ends, and tells the timeout detector how any wait for admission went.
func (s *stream) endWait(now time.Duration) {
	w := s.wait
	if w == nil {
		return
	}
	w.alarm.Stop()
	switch {
	case !w.queued:
	case !w.pending.admission: // it got its verdict
		s.conn.timeouts.completed(w.queuedFor, now-w.queuedAt)
	case !w.pending.deadline && s.conn.timeouts.interrupted(now-w.queuedAt): // Envoy ended it while it waited
		s.report(timeoutTooShort)
	}
}
