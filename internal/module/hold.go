package module

import (
	"time"

	"plimsoll/internal/exchange"
	"plimsoll/internal/ledger"
)

// Envoy keeps a stopped request's body in a buffer that all filters share. The router takes that
// buffer for its own copy when it retries, and a later filter sends it on when it continues. So a
// body may be paused in only two cases:
//
//   - its headers have not gone on yet, so nothing after us knows of the request;
//   - some of it has gone on and left the buffer empty, so nothing after us keeps a copy or is holding back.
//
// The second is misled by a later filter that swallows a chunk, so `extproc check` refuses those on routes with retries.

// hold is what a stream knows of the part of a request that Envoy has not yet passed on.
type hold struct {
	hasBody, asksFirst, wantsAnswer bool
	// stopped is true while Envoy keeps all that comes in its buffer, and resuming while it passes that on.
	stopped, resuming bool
	// backlog is true if more of the body has come since the stop, and ended if its end has.
	backlog, ended            bool
	headersPassed, bodyPassed bool
	// counted is how much of the chunk in hand, or of the buffer, the exchange has seen.
	counted int
	// graceEnds is when to stop keeping the headers back for the first chunk. It is 0 if they were not.
	graceEnds time.Duration
}

// grace is long enough for a chunk that follows its headers over a busy connection. It is also
// the delay for a stream on which the service speaks first.
const grace = 250 * time.Millisecond

func (s *Stream) stop() Status {
	// What comes meanwhile must be stopped too, or it would take the rest along with it.
	hooks := LifeHooks | BodyHook
	if s.wantsAnswer {
		hooks |= ResponseHook
	}
	s.stopped = true
	s.envoy.Subscribe(hooks)
	return Stop
}

// pass follows a step that lets the request go on. While bytes are short it keeps the headers
// back a moment for the first chunk, which could not wait for room once they had gone.
func (s *Stream) pass(now time.Duration) Status {
	if !s.headersPassed && s.counted == 0 && !s.ended && s.exchange.FirstChunkMayWait() {
		if s.graceEnds == 0 {
			s.graceEnds = now + grace
		}
		if now < s.graceEnds {
			s.wakeAt(s.graceEnds, now)
			return s.stop()
		}
	}
	s.headersPassed, s.bodyPassed = true, s.bodyPassed || s.counted > 0
	return Continue
}

// keep is for a chunk that comes during a stop.
func (s *Stream) keep() Status {
	if !s.backlog && s.graceEnds != 0 && !s.headersPassed {
		s.Wake() // this is the chunk that the headers are waiting for
	}
	s.backlog = true
	return Stop
}

const (
	// turnOfDecoding is an amount of work that keeps a worker for about half a millisecond.
	turnOfDecoding = 2 << 20
	// turnsUnpaused is how many turns a chunk gets in a row, if it cannot be paused between them.
	// They are enough to see a bomb pass the default max_body, since an estimate can be wrong.
	turnsUnpaused = 18
)

// count shows the exchange what it has not seen of a part of the body. It reports false if
// there is more to decode, and has then asked for another turn, which the chunk must wait for.
func (s *Stream) count(part Part) (whole bool) {
	r := borrowReader(s)
	defer r.giveBack()
	decoding := s.exchange.Decoding()
	if decoding == nil {
		s.counted = r.countBody(part, s.counted)
		return true
	}
	for range turnsUnpaused {
		decoding.LimitWork(turnOfDecoding)
		if s.counted = r.countBody(part, s.counted); !decoding.HasWorkLeft() {
			return true
		}
		if decoding.MayDelay() && s.MayPause() {
			s.backlog = true
			s.schedule()
			s.Wake()
			return false
		}
	}
	decoding.SkipDecoding()
	s.counted = r.countBody(part, s.counted)
	return true
}

// afterWait weighs all that has come during the wait before it lets any of it go. Envoy
// would not honour a second pause that began while it was resuming from the first.
func (s *Stream) afterWait(step exchange.Step) {
	envoy, now := s.envoy, s.now()
	if step.Action == exchange.Continue && step.Wants.Body && s.backlog {
		s.noteStep(step, now)
		if s.backlog = false; !s.count(Buffered) {
			return
		}
		step = s.exchange.Body(nil, s.ended, now)
	}
	if goesOn := step.Action == exchange.Continue || step.Action == exchange.Detach; goesOn && envoy.PauseForgotten() {
		s.fail(ledger.ShedError{Reason: ledger.NoRoom, Resource: ledger.Bytes})
		return
	}
	if s.act(step, now) == Continue {
		s.stopped, s.backlog, s.resuming = false, false, true
		envoy.Resume()
		s.resuming = false
	}
}

// MayPause implements exchange.Front.
func (s *Stream) MayPause() bool {
	// No hook hears of a 100 Continue, so there would be no telling that the pause was forgotten.
	if s.asksFirst && s.headersPassed && s.envoy.SharesPause() {
		return false
	}
	return s.stopped || s.bodyPassed && !s.resuming && s.envoy.BufferIsEmpty()
}
