package ledger

import (
	"context"
	"time"
)

// model restates the manual as plainly as possible: it keeps one list of requests,
// and recounts and sorts it for every decision.
//
// Each event goes to the Book first and then to the model. Where the manual leaves a
// choice open, the model reads the Book's and checks only that it is allowed.
//
// This file has the state and the events. The rules are in model_order_test.go,
// model_stall_test.go and model_abandon_test.go.
type model struct {
	Settings
	book     *Book
	requests []*modelRequest // in order of arrival
	now      time.Duration
	turns    int

	draining, drainingAll bool
	pinnedHead            [NumPriorities]*modelRequest // heads that lack bytes
	finishing             [NumPriorities]*modelRequest // may pass their thresholds
	lastWait              time.Duration
	noProbeBefore         time.Duration
	quickest              map[string]time.Duration // good answer, by rule
	// A queue may stand only after one of these.
	shedEarly bool
	gaveUp    [NumPriorities]bool

	reached map[string]int // events, by kind
	failf   func(format string, args ...any)
}

type modelRequest struct {
	Request
	joinedForSlot bool // it lacked one when it began to wait

	entry      *Entry // its twin in the Book
	held, need Amount
	err        error
	spared     *ShedError // by shadow mode
	progress   Progress

	askedTurn, stalledTurn, leftTurn int
	arrived, asked, delivered        time.Duration
	deadline                         time.Duration // of its wait, or 0
	hadBytes, guessed, probe         bool
	mayNotPass                       bool // it has lost the right to overtake
	overtook                         int64
	evicted                          Amount // what it held then

	work                                   *AbandonedWork // its twin once it is abandoned
	abandonedAt, minAnswerTime, bytesUntil time.Duration
}

func (r *modelRequest) waiting() bool   { return r.need != Amount{} }
func (r *modelRequest) growing() bool   { return r.waiting() && r.held.Bytes > 0 }
func (r *modelRequest) queued() bool    { return r.waiting() && !r.growing() }
func (r *modelRequest) inFlight() bool  { return r.work == nil && r.held.Requests > 0 }
func (r *modelRequest) abandoned() bool { return r.work != nil && r.held != Amount{} }

// turn orders events that happen at the same time.
func (m *model) turn() int {
	m.turns++
	return m.turns
}

func (m *model) where(keep func(*modelRequest) bool) (kept []*modelRequest) {
	for _, r := range m.requests {
		if keep(r) {
			kept = append(kept, r)
		}
	}
	return kept
}

func (m *model) heldBy(keep func(*modelRequest) bool) (sum Amount) {
	for _, r := range m.requests {
		if keep(r) {
			sum = sum.Plus(r.held)
		}
	}
	return sum
}

// counts is false for what only shadow mode let in, as later requests are judged without it.
func (m *model) counts(r *modelRequest) bool { return !m.Shadow || r.spared == nil }

func (m *model) used() Amount { return m.heldBy(m.counts) }

func (m *model) usedBy(t Tenant) Amount {
	return m.heldBy(func(r *modelRequest) bool { return r.Tenant == t && m.counts(r) })
}

func (m *model) admit(r *modelRequest) {
	m.requests, r.arrived, r.progress = append(m.requests, r), m.now, Delivered
	switch {
	case r.Oversized && m.refuse(r, ErrTooLarge):
	case m.Shadow:
		m.ask(r, Amount{1, r.Bytes})
	default:
		m.ask(r, Amount{1, min(r.Bytes, m.Max.Bytes)})
	}
}

func (m *model) resize(r *modelRequest, bytes int64) {
	if r.err = nil; bytes > max(r.held.Bytes, m.Max.Bytes) && m.refuse(r, ErrTooLarge) {
		return
	}
	if r.guessed = false; bytes > r.held.Bytes {
		r.stalledTurn, r.evicted = 0, Amount{}
		m.ask(r, Amount{Bytes: bytes - r.held.Bytes})
		return
	}
	r.held.Bytes = bytes
	m.endGrowth(r)
	r.overtook = min(r.overtook, bytes)
	m.settle()
}

func (m *model) ask(r *modelRequest, need Amount) {
	r.need, r.asked, r.askedTurn, r.deadline, r.mayNotPass = need, m.now, m.turn(), 0, false
	r.joinedForSlot = m.lacks(r).slot
	if m.Shadow {
		m.grantInShadow(r)
		return
	}
	if r.Deadline != 0 && !r.hadBytes {
		// The usual time is a running figure, so it is read from the Book.
		usual := m.book.times.typical(r.entry)
		if _, known := m.quickest[r.Rule]; known != (usual > 0) {
			m.failf("the usual time of rule %q is %v", r.Rule, usual)
		}
		r.deadline = max(r.arrived+r.Deadline-usual, 1)
	}
	m.settle()
	switch {
	case m.drains(r):
		m.shed(r, Draining)
	case r.queued() && len(m.queue()) > m.QueueSize:
		m.shed(m.displaced(), QueueFull)
	default:
		return
	}
	m.settle()
}

func (m *model) grant(r *modelRequest) {
	if r.growing() && m.pastThreshold(r) && m.finishing[r.Priority] == nil {
		m.finishing[r.Priority] = r
		m.reached["growth past a threshold"]++
	}
	newcomer := r.need.Requests > 0
	r.held, r.need = r.held.Plus(r.need), Amount{}
	if newcomer {
		r.delivered = m.now
		m.guess(r)
	}
	r.hadBytes = r.hadBytes || r.held.Bytes > 0
}

// guess reserves r's guess, if that can crowd nobody out.
func (m *model) guess(r *modelRequest) {
	m.forgetHeads()
	guesses := m.heldBy(func(r *modelRequest) bool { return r.guessed }).Bytes
	// A waiter that lost the right to overtake counts only once it is the head.
	wanted := m.where(func(w *modelRequest) bool {
		return w.need.Bytes > 0 && (!w.mayNotPass || m.pinnedHead[w.Priority] == w)
	})
	if r.Guess > 0 && r.held.Bytes == 0 && len(wanted) == 0 &&
		m.used().Bytes+r.Guess <= m.Ceilings[r.Priority].Bytes &&
		guesses+r.Guess <= m.Ceilings[m.Lowest].Bytes/2 &&
		(m.TenantCap.Bytes == 0 || m.usedBy(r.Tenant).Bytes+r.Guess <= m.TenantCap.Bytes/2) {
		r.held.Bytes, r.guessed = r.Guess, true
		m.reached["guess"]++
	}
}

func (m *model) grantInShadow(r *modelRequest) {
	if m.lacks(r).any() {
		m.refuse(r, ShedError{NoRoom, m.blame(r)})
	}
	if m.grant(r); r.spared != nil {
		m.endGrowth(r)
	}
}

func (m *model) refuse(r *modelRequest, why ShedError) (enforced bool) {
	m.reached[why.Reason.String()]++
	if !m.Shadow {
		r.err = why
	} else if r.spared == nil {
		r.spared = &why
	}
	return !m.Shadow
}

func (m *model) blame(r *modelRequest) Resource {
	if lacks := m.lacks(r); lacks.slot || !lacks.any() && r.joinedForSlot {
		return Requests
	}
	return Bytes
}

func (m *model) shed(r *modelRequest, reason Reason) {
	why := ShedError{reason, m.blame(r)}
	if reason == TooLarge {
		why = ErrTooLarge
	}
	m.refuse(r, why)
	r.need, m.lastWait = Amount{}, m.now
}

// patience is when r's wait ends, and why.
func (m *model) patience(r *modelRequest) (time.Duration, Reason) {
	if r.deadline != 0 && r.deadline < r.asked+m.QueueWait {
		return r.deadline, Deadline
	}
	return r.asked + m.QueueWait, Timeout
}

func (m *model) expire(r *modelRequest) {
	_, reason := m.patience(r)
	m.shed(r, reason)
	m.settle()
}

func (m *model) cancel(r *modelRequest) {
	m.gaveUp[r.Priority] = true
	r.need, r.err = Amount{}, context.Canceled
	m.settle()
}

func (m *model) release(r *modelRequest) {
	m.finish(r)
	r.held = Amount{}
	m.settle()
}

func (m *model) finish(r *modelRequest) {
	r.stalledTurn, r.evicted, r.guessed = 0, Amount{}, false
	m.endGrowth(r)
}

func (m *model) endGrowth(r *modelRequest) {
	if m.finishing[r.Priority] == r {
		m.finishing[r.Priority] = nil
	}
}

func (m *model) drains(r *modelRequest) bool {
	return m.draining && r.need.Requests > 0 || m.drainingAll && r.waiting()
}

func (m *model) drain(all bool) {
	m.draining, m.drainingAll = true, m.drainingAll || all
	for _, r := range m.where(m.drains) {
		m.shed(r, Draining)
	}
	m.settle()
}

func (m *model) configure(s Settings) {
	was := m.Settings
	m.Settings, m.shedEarly = s, m.shedEarly || s.ShedEarly
	m.forgetHeads()
	for _, r := range append(m.growers(), m.queue()...) {
		if s.Shadow {
			m.grantInShadow(r)
			m.reached["waiter let in by shadow mode"]++
		} else if r.held.Bytes+r.need.Bytes > s.Max.Bytes {
			m.shed(r, TooLarge)
		}
	}
	if s.Linger != was.Linger {
		m.noProbeBefore = 0
		m.expireAbandoned()
	}
	m.settle()
}
