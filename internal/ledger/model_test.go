package ledger

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// model restates the rules as plainly as possible: it keeps one list of requests,
// and recounts and sorts it for every decision.
type model struct {
	Settings
	requests []*modelRequest
	clock    int
}

type modelRequest struct {
	entry      *Entry // its twin in the Book
	priority   Priority
	held, need Amount
	hadBytes   bool
	born, came int
	err        error
}

func (r *modelRequest) waiting() bool { return r.need != Amount{} }
func (r *modelRequest) isTopUp() bool { return r.waiting() && r.hadBytes }

func (m *model) used() (sum Amount) {
	for _, r := range m.requests {
		sum = sum.Plus(r.held)
	}
	return sum
}

func (m *model) where(keep func(*modelRequest) bool) []*modelRequest {
	return slices.DeleteFunc(slices.Clone(m.requests), func(r *modelRequest) bool { return !keep(r) })
}

func (m *model) topUps() []*modelRequest {
	return slices.SortedFunc(slices.Values(m.where((*modelRequest).isTopUp)), func(a, b *modelRequest) int {
		return cmp.Or(cmp.Compare(a.priority, b.priority), a.born-b.born)
	})
}

func (m *model) queue() []*modelRequest {
	queued := m.where(func(r *modelRequest) bool { return r.waiting() && !r.isTopUp() })
	slices.SortFunc(queued, func(a, b *modelRequest) int {
		return cmp.Or(cmp.Compare(a.priority, b.priority), a.came-b.came)
	})
	return queued
}

func (m *model) short(r *modelRequest) (ofSlot, ofBytes bool) {
	used, ceiling := m.used(), m.Ceilings[r.priority]
	if r.isTopUp() {
		ceiling = m.Limit
	}
	return r.need.Requests > 0 && (used.Requests >= ceiling.Requests || used.Requests+1 > m.Limit.Requests),
		r.need.Bytes > 0 && (used.Bytes >= ceiling.Bytes || used.Bytes+r.need.Bytes > m.Limit.Bytes)
}

func (m *model) next() *modelRequest {
	var slotBlocked, bytesBlocked bool
	var bodyAhead [NumPriorities]bool
	for _, r := range append(m.topUps(), m.queue()...) {
		// Of the newcomers with a body, only each priority's first has a say.
		if r.need.Requests > 0 && r.need.Bytes > 0 {
			if bodyAhead[r.priority] {
				continue
			}
			bodyAhead[r.priority] = true
		}
		ofSlot, ofBytes := m.short(r)
		slotBlocked, bytesBlocked = slotBlocked || ofSlot, bytesBlocked || ofBytes
		if (r.need.Requests == 0 || !slotBlocked) && (r.need.Bytes == 0 || !bytesBlocked) {
			return r
		}
	}
	return nil
}

func (m *model) settle() {
	for r := m.next(); r != nil; r = m.next() {
		r.held, r.need = r.held.Plus(r.need), Amount{}
		r.hadBytes = r.hadBytes || r.held.Bytes > 0
	}
	stuck := slices.DeleteFunc(m.topUps(), func(r *modelRequest) bool { return r.held.Bytes == 0 })
	if len(stuck) > 0 && len(stuck) == len(m.where(func(r *modelRequest) bool { return r.held.Bytes > 0 })) {
		m.shed(stuck[len(stuck)-1], Deadlock)
		m.settle()
	}
}

func (m *model) shed(r *modelRequest, reason Reason) {
	why := ShedError{reason, Bytes}
	if ofSlot, _ := m.short(r); ofSlot && reason != TooLarge {
		why.Resource = Requests
	}
	r.need, r.err = Amount{}, why
}

func (m *model) ask(r *modelRequest, need Amount) {
	m.clock++
	r.need, r.came, r.err = need, m.clock, nil
	m.settle()
	if queue := m.queue(); r.waiting() && !r.isTopUp() && len(queue) > m.QueueSize {
		m.shed(queue[len(queue)-1], QueueFull)
	}
}

func randomSettings(random *rand.Rand) Settings {
	thresholds := []Thresholds{DefaultThresholds, {100, 100, 100, 100, 100}}[random.IntN(2)]
	s := Fixed(Amount{1 + random.Int64N(10), 1 + random.Int64N(100)}, thresholds)
	s.QueueSize, s.QueueWait = random.IntN(12), time.Second
	return s
}

// step does one random thing to both the model and the book, and names it.
func (m *model) step(b *Book, random *rand.Rand) string {
	bytes := random.Int64N(2) * random.Int64N(1+m.Max.Bytes*5/4) >> random.IntN(3)
	if len(m.requests) == 0 || random.IntN(3) == 0 {
		r := &modelRequest{priority: Priorities[random.IntN(NumPriorities)], born: m.clock}
		r.entry = &Entry{Request: Request{Priority: r.priority, Bytes: bytes}}
		m.requests = append(m.requests, r)
		m.ask(r, Amount{1, min(bytes, m.Max.Bytes)})
		b.Admit(r.entry, 0)
		return "admit"
	}
	r := m.requests[random.IntN(len(m.requests))]
	switch action := random.IntN(40); {
	case action == 0:
		m.Settings = randomSettings(random)
		for _, w := range m.where((*modelRequest).waiting) {
			if w.held.Bytes+w.need.Bytes > m.Max.Bytes && m.Max.Bytes < b.settings.Max.Bytes {
				m.shed(w, TooLarge)
			}
		}
		b.Configure(m.Settings, 0)
		return "configure"
	case action < 4 && r.waiting():
		m.shed(r, Timeout)
		b.Expire(r.entry, 0)
		return "timeout"
	case action < 8 && r.waiting():
		r.need, r.err = Amount{}, context.Canceled
		b.Cancel(r.entry, 0)
		return "cancel"
	case r.waiting():
		return "nothing"
	case action < 26:
		if r.err = nil; bytes <= r.held.Bytes {
			r.held.Bytes = bytes
		} else if more := min(bytes, m.Max.Bytes) - r.held.Bytes; more > 0 {
			m.ask(r, Amount{Bytes: more})
		}
		b.Resize(r.entry, bytes, 0)
		return "resize"
	default:
		r.held = Amount{}
		b.Release(r.entry, 0)
		b.Release(r.entry, 0)
		return "release"
	}
}

func TestBookAgreesWithNaiveModel(t *testing.T) {
	var sheds [NumReasons]int
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := &model{Settings: randomSettings(random)}
		b := NewBook(m.Settings)
		for i := range 400 {
			before := b.used
			action := m.step(b, random)
			m.settle()
			for _, r := range m.requests {
				if e := r.entry; e.held != r.held || e.Waiting() != r.waiting() || e.Err != r.err { //nolint:errorlint // the very same value
					t.Fatalf("seed %d, step %d (%s): the book has %+v, the model %+v", seed, i, action, e, r)
				}
			}
			if b.used != m.used() || b.used.Requests > max(before.Requests, m.Limit.Requests) || b.used.Bytes > max(before.Bytes, m.Limit.Bytes) {
				t.Fatalf("seed %d, step %d (%s): use went from %v to %v, with a limit of %v", seed, i, action, before, b.used, m.Limit)
			}
			m.requests = m.where(func(r *modelRequest) bool { return r.held.Requests > 0 || r.waiting() })
		}
		for _, r := range m.requests {
			b.Release(r.entry, 0)
		}
		require.Zero(t, b.used, "seed %d", seed)
		require.True(t, b.queue.empty(), "seed %d", seed)
		for _, s := range b.Sheds {
			sheds[s.Reason]++
		}
	}
	for _, reason := range []Reason{QueueFull, Timeout, TooLarge, Deadlock} {
		require.NotZero(t, sheds[reason], fmt.Sprint("the sequences never reached ", reason))
	}
}
