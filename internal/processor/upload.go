package processor

import (
	"time"

	"plimsoll/internal/body"
	"plimsoll/internal/ledger"
)

// patience is how long a body may be too slow, or a gRPC stream silent, before
// that has any effect.
const patience = 10 * time.Second

// upload follows a watched body. It is guarded by its stream's lock.
type upload struct {
	body.Meter
	link *link
	held int64

	timer *time.Timer
	due   time.Time // when to look at it again
	// progress is what has come since due was set.
	progress int64
	stalled  bool
}

// watch starts to follow the body if there is a reason to.
func (s *stream) watch(plan body.Plan) bool {
	if !plan.Watched() && (plan.Kind != body.Declared || !s.evicts()) {
		return false
	}
	l := linkOf(s.envoy.Context())
	if !plan.Watched() && !s.pool.Heavy(plan.Weight()) && (!l.doubted.Load() || l.showsBodies.Load()) {
		return false
	}
	s.upload = &upload{Meter: body.NewMeter(plan), link: l, held: plan.Weight()}
	if s.mayStall() {
		s.lookAgainIn(patience)
	}
	return true
}

func (s *stream) evicts() bool { return s.pool.MinUploadRate > 0 && !s.pool.Shadow }

func (s *stream) mayStall() bool {
	return s.evicts() && s.upload.Arriving() && s.pool.Heavy(s.upload.held)
}

func (s *stream) onRequestBody(m *message) state {
	u := s.upload
	if u == nil || s.reservation == nil {
		return s.pass(m)
	}
	if !s.buffered && !u.link.showsBodies.Load() {
		u.link.showsBodies.Store(true)
	}
	timed := s.mayStall()
	need := u.Add(m.chunk, m.endOfStream || m.phase == requestTrailers)
	if need.TooLarge && s.refuse(ledger.ErrTooLarge) == refused {
		return refused
	}
	// Complete messages go back first, so that no stream waits while holding them.
	if need.Bytes > u.held && need.Keep < u.held {
		_ = s.resize(need.Keep) // shrinking cannot fail
	}
	if err := s.resize(need.Bytes); err != nil {
		return s.failed(err)
	}

	u.progress += int64(len(m.chunk))
	// A wait here was not the client's doing, and a new message starts a new count.
	if !timed || !s.mayStall() || s.waited || need.Keep < need.Bytes || u.progress >= s.pool.MinUploadRate*int64(patience/time.Second) {
		s.waited = false
		s.setStalled(false)
		if !u.Ended() {
			s.lookAgainIn(patience)
		}
	}
	return s.pass(m)
}

func (s *stream) resize(bytes int64) error {
	if bytes == s.upload.held {
		return nil
	}
	s.upload.held = bytes
	return s.reservation.Resize(s.envoy.Context(), bytes)
}

func (s *stream) setStalled(stalled bool) {
	if s.upload.stalled != stalled {
		s.upload.stalled = stalled
		s.reservation.SetStalled(stalled)
	}
}

func (s *stream) lookAgainIn(d time.Duration) {
	u := s.upload
	u.due, u.progress = time.Now().Add(d), 0
	if u.timer == nil {
		u.timer = time.AfterFunc(d, s.onQuiet)
	} else {
		u.timer.Reset(d)
	}
}

// onQuiet runs when too little of the body has come for too long.
func (s *stream) onQuiet() {
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.upload
	// The timer can cross a chunk, or the end of the stream.
	if s.state != open || s.reservation == nil || time.Now().Before(u.due) {
		return
	}
	_ = s.resize(u.Rest()) // shrinking cannot fail
	switch {
	case !s.mayStall():
	case u.link.showsBodies.Load():
		s.setStalled(true)
		s.lookAgainIn(patience)
	default:
		u.link.doubted.Store(true)
		s.lookAgainIn(time.Second)
	}
}

// Evicted implements ledger.Caller.
func (s *stream) Evicted() {
	go func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		// If the body has come to life, the ledger has been told.
		if s.state == open && s.reservation != nil && s.upload.stalled {
			s.state = s.refuse(ledger.ShedError{Reason: ledger.Stalled, Resource: ledger.Bytes})
		}
	}()
}
