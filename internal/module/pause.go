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
// A later filter that swallows a chunk leaves the buffer empty even though the router keeps a copy, which defeats
// the second test. So `extproc check` refuses such filters on routes with retries.

// pauseState is what a stream needs to know to pause a request safely, and to resume it.
type pauseState struct {
	hasBody         bool
	expectsContinue bool // the client waits for 100 Continue before it sends its body
	wantsResponse   bool // the last step asked for the response's headers
	// stopped is true while Envoy keeps all that comes in its buffer, and resuming while it passes that on.
	stopped, resuming bool
	unweighed         bool // Envoy's buffer has some of the body that the exchange has yet to weigh
	ended             bool // the body's last chunk has come
	// These say whether the headers, and any of the body, have gone on to the next filter.
	headersForwarded, bodyForwarded bool
	// counted is how many bytes of the current chunk, or of the buffer, the exchange has seen.
	counted int
	// firstChunkDeadline is when to stop holding the headers for the first chunk. It is 0 if they were not held.
	firstChunkDeadline time.Duration
}

// firstChunkWait is the longest that headers are held for the first chunk. It must cover a chunk that follows its
// headers over a busy connection. But a stream on which the service speaks first is delayed by all of it.
const firstChunkWait = 250 * time.Millisecond

func (s *Stream) stop() Status {
	// Chunks that come meanwhile must be stopped too. If one continued, Envoy would forward all that it had kept.
	hooks := LifecycleHooks | BodyHook
	if s.wantsResponse {
		hooks |= ResponseHook
	}
	s.stopped = true
	s.envoy.Subscribe(hooks)
	return Stop
}

// forward follows a step that lets the request go on. The first chunk cannot be paused once the headers have gone, so
// if it may need a pause, the headers are held until it comes.
func (s *Stream) forward(now time.Duration) Status {
	if !s.headersForwarded && s.counted == 0 && !s.ended && s.exchange.FirstChunkMayWait() {
		if s.firstChunkDeadline == 0 {
			s.firstChunkDeadline = now + firstChunkWait
		}
		if now < s.firstChunkDeadline {
			s.wakeAt(s.firstChunkDeadline, now)
			return s.stop()
		}
	}
	s.headersForwarded = true
	s.bodyForwarded = s.bodyForwarded || s.counted > 0
	return Continue
}

// bufferChunk leaves a chunk that comes during a stop in Envoy's buffer, for afterWait to weigh.
func (s *Stream) bufferChunk() Status {
	if !s.unweighed && s.firstChunkDeadline != 0 && !s.headersForwarded {
		s.Wake() // this is the chunk that the headers are waiting for
	}
	s.unweighed = true
	return Stop
}

const (
	// workPerTurn, in the units of LimitWork, keeps a worker decoding for about half a millisecond.
	workPerTurn = 2 << 20
	// maxTurnsUnpaused is how many turns a chunk gets in a row, if it cannot be paused between them. The rest is then
	// estimated, and an estimate can be wrong. So they are enough to decode a compression bomb past the default
	// max_body.
	maxTurnsUnpaused = 18
)

// count gives the exchange what it has not yet seen of a part of the body. It reports false if there is more to
// decode. It has then scheduled another turn, and the caller must keep the request stopped.
func (s *Stream) count(part Part) (whole bool) {
	r := borrowReader(s)
	defer r.giveBack()
	decoding := s.exchange.Decoding()
	if decoding == nil {
		s.counted = r.countBody(part, s.counted)
		return true
	}
	for range maxTurnsUnpaused {
		decoding.LimitWork(workPerTurn)
		s.counted = r.countBody(part, s.counted)
		if !decoding.HasWorkLeft() {
			return true
		}
		if decoding.MayDelay() && s.MayPause() {
			s.unweighed = true
			s.ensureScheduler()
			s.Wake()
			return false
		}
	}
	decoding.SkipDecoding()
	s.counted = r.countBody(part, s.counted)
	return true
}

// afterWait acts on a step for a stopped request, and resumes it if it may go on. It first weighs all that has come
// during the wait, since Envoy would not honour a second pause that began while it was resuming from the first.
func (s *Stream) afterWait(step exchange.Step) {
	envoy, now := s.envoy, s.now()
	if step.Action == exchange.Continue && step.Wants.Body && s.unweighed {
		s.applySideEffects(step, now)
		s.unweighed = false
		if !s.count(Buffered) {
			return
		}
		step = s.exchange.Body(nil, s.ended, now)
	}
	goesOn := step.Action == exchange.Continue || step.Action == exchange.Detach
	// Envoy cannot resume a request whose pause it has forgotten, so that one has to be refused.
	if goesOn && envoy.PauseForgotten() {
		s.fail(ledger.ShedError{Reason: ledger.NoRoom, Resource: ledger.Bytes})
		return
	}
	if s.act(step, now) == Continue {
		s.stopped, s.unweighed, s.resuming = false, false, true
		envoy.Resume()
		s.resuming = false
	}
}

// MayPause implements exchange.Front, by the two cases at the top of this file.
func (s *Stream) MayPause() bool {
	// A 100 Continue would make this Envoy forget the pause. No hook is called for one, so we could not tell.
	if s.expectsContinue && s.headersForwarded && s.envoy.ForgetsPauses() {
		return false
	}
	return s.stopped || s.bodyForwarded && !s.resuming && s.envoy.BufferIsEmpty()
}
