package ledger

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestBookAgreesWithNaiveModel(t *testing.T) {
	reached := map[string]int{}
	for seed := range uint64(1000) {
		if !t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { newSequence(t, seed, reached).run(t) }) {
			return
		}
	}
	events := []string{
		"guess", "growth past a threshold", "overtaking", "eviction", "fifo queue standing", "waiter let in by shadow mode",
		"evidence", "any answer after linger", "linger", "released by the caller", "large body outstays its slot",
		"probe that frees a slot", "probe that frees bytes",
	}
	for _, reason := range []Reason{QueueFull, Timeout, Overloaded, Deadline, TooLarge, Deadlock, NoRoom, Draining} {
		events = append(events, reason.String())
	}
	for _, event := range events {
		require.NotZero(t, reached[event], "the sequences never reached %q", event)
	}
}

// sequence gives the same random events to a Book and a model.
type sequence struct {
	*model
	random *rand.Rand
	stats  Stats
	// Each sequence has its own kind of traffic, so that rare states are reached.
	priorities []Priority
	tenants    []Tenant
	leaving    int  // the percentage of clients that give up
	uploads    bool // bodies grow often
	pace       time.Duration
}

func newSequence(t *testing.T, seed uint64, reached map[string]int) *sequence {
	s := &sequence{random: rand.New(rand.NewPCG(seed, 0))}
	s.priorities = pick(s, Priorities[:], Priorities[:], Priorities[1:3], Priorities[:1])
	s.tenants = []Tenant{{"", 1}, {"a", 1}, {"b", 2}, {"c", 1}}[:1+seed%4]
	s.leaving, s.pace = pick(s, 0, 20, 50, 90), pick(s, 20*time.Millisecond, 100*time.Millisecond, 400*time.Millisecond)
	s.uploads = s.oneIn(3)
	settings := s.settings()
	s.model = &model{
		Settings: settings, book: NewBook(settings, &s.stats), now: time.Second, shedEarly: settings.ShedEarly,
		quickest: map[string]time.Duration{}, reached: reached,
	}
	s.failf = func(format string, args ...any) {
		t.Helper()
		t.Fatalf("at %v, under %+v:\n%s", s.now, s.Settings, fmt.Sprintf(format, args...))
	}
	return s
}

func pick[T any](s *sequence, from ...T) T { return from[s.random.IntN(len(from))] }

func (s *sequence) oneIn(n int) bool { return s.random.IntN(n) == 0 }

func (s *sequence) settings() Settings {
	thresholds := pick(s, DefaultThresholds, noThresholds)
	c := Fixed(Amount{1 + s.random.Int64N(10), 1 + s.random.Int64N(200)}, thresholds)
	if s.oneIn(5) {
		// An owner may hold the limit below its most.
		c.Limit = c.Max.Percent(s.random.IntN(100))
		c.Ceilings = thresholds.Ceilings(c.Limit)
	}
	if s.oneIn(2) {
		c.TenantCap = c.Max.Percent(50)
	}
	c.Lowest = slices.Max(s.priorities)
	c.QueueSize, c.QueueWait = s.random.IntN(12), pick(s, 300*time.Millisecond, time.Second, 3*time.Second)
	c.Linger = pick(s, 0, 200*time.Millisecond, time.Second, 5*time.Second)
	c.ShedEarly, c.Overtake, c.Shadow = s.oneIn(3), s.oneIn(2), s.oneIn(8)
	return c
}

func (s *sequence) bytes() int64 { return s.random.Int64N(1+s.Max.Bytes*5/4) >> s.random.IntN(6) }

func (s *sequence) run(t *testing.T) {
	t.Helper()
	for range 400 {
		s.step()
	}
	for _, r := range s.where(func(r *modelRequest) bool { return r.work == nil }) {
		s.end(r, false)
	}
	s.pass(s.Linger+time.Second, true)
	requireNoLeak(t, s.book, &s.stats)
}

// do runs one event, which goes to the Book and then to the model, and checks the outcome.
func (s *sequence) do(event func()) {
	b, before := s.book, s.book.used
	b.Decided, b.Evicted, b.Sheds = nil, nil, nil
	if slices.ContainsFunc(s.requests, (*modelRequest).waiting) {
		s.lastWait = s.now
	}
	event()
	s.compare()
	s.checkPromises(before, &s.stats)
	s.requests = s.where(func(r *modelRequest) bool { return r.held != Amount{} || r.waiting() })
}

func (s *sequence) step() {
	switch n := s.random.IntN(1000); {
	case n == 0 && s.oneIn(2):
		all := s.oneIn(2)
		s.do(func() { s.book.Drain(all, s.now); s.drain(all) })
	case n < 10:
		c := s.settings()
		s.do(func() { s.book.Configure(c, s.now); s.configure(c) })
	case n < 200:
		// A timer may fire late, so other events can come first.
		s.pass(time.Duration(s.random.Int64N(int64(s.pace))), !s.oneIn(4))
	case n < 450 || len(s.requests) == 0:
		s.arrive()
	default:
		s.advance(pick(s, s.requests...))
	}
}

func (s *sequence) arrive() {
	req := Request{Priority: pick(s, s.priorities...), Tenant: pick(s, s.tenants...), Rule: pick(s, "", "slow"), Oversized: s.oneIn(50)}
	if s.oneIn(2) {
		req.Bytes = s.bytes()
	} else if s.oneIn(3) {
		req.Guess = s.bytes()
	}
	if s.oneIn(5) {
		req.Deadline = 1 + time.Duration(s.random.Int64N(int64(2*time.Second)))
	}
	r := &modelRequest{Request: req, entry: &Entry{Request: req}}
	s.do(func() { s.book.Admit(r.entry, s.now); s.admit(r) })
}

// advance takes one request a step further in its life.
func (s *sequence) advance(r *modelRequest) {
	leaves := s.random.IntN(100) < s.leaving
	switch n := s.random.IntN(20); {
	case r.abandoned():
		if n == 0 {
			for range 2 { // the second comes late
				s.do(func() { s.book.ReleaseAbandoned(r.work, s.now); s.releaseAbandoned(r) })
			}
		}
	case r.waiting():
		if leaves && n < 8 {
			s.end(r, true)
		}
	case n < 5 || s.uploads && s.oneIn(2):
		bytes := pick(s, 0, s.bytes(), r.held.Bytes+s.bytes(), r.held.Bytes+s.bytes()/4)
		s.do(func() { s.book.Resize(r.entry, bytes, s.now); s.resize(r, bytes) })
	case n < 8:
		stalled := !s.oneIn(5)
		s.do(func() { s.book.SetStalled(r.entry, stalled, s.now); s.setStalled(r, stalled) })
	case n < 10:
		s.report(r, pick(s, Uploading, Delivered, Delivered, Answered, Failed, Declined))
	default:
		if !leaves {
			s.report(r, Answered)
		}
		s.end(r, leaves)
	}
}

func (s *sequence) report(r *modelRequest, step Progress) {
	s.do(func() { s.book.SetProgress(r.entry, step, s.now); s.setProgress(r, step) })
}

func (s *sequence) end(r *modelRequest, leaves bool) {
	if r.waiting() {
		s.do(func() { s.book.Cancel(r.entry, s.now); s.cancel(r) })
	}
	switch {
	case !r.inFlight():
	case leaves:
		s.do(func() { s.abandon(r, s.book.Abandon(r.entry, s.now)) })
	default:
		s.do(func() { s.book.Release(r.entry, s.now); s.release(r) })
	}
	// A second end changes nothing.
	s.do(func() { s.book.Release(r.entry, s.now) })
}

// pass moves the clock. If punctual, it fires each timer on the way.
func (s *sequence) pass(d time.Duration, punctual bool) {
	end := s.now + d
	for punctual {
		at, first := s.book.Due(), (*modelRequest)(nil)
		for _, r := range s.where((*modelRequest).waiting) {
			if until, _ := s.patience(r); at == 0 || until < at {
				at, first = until, r
			}
		}
		if at == 0 || at > end {
			break
		}
		if s.now = max(s.now, at); first != nil {
			s.do(func() { s.book.Expire(first.entry, s.now); s.expire(first) })
			continue
		}
		probeDue := s.now >= s.book.abandoned.nextProbe
		s.do(func() { s.book.Tick(s.now); s.tick(probeDue) })
		if due := s.book.Due(); due != 0 && due <= s.now {
			s.failf("after a tick, the next is due at %v", due)
		}
	}
	s.now = end
}
