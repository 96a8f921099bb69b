package ledger

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// compare checks that the Book and the model agree on every request.
func (m *model) compare() {
	for _, r := range m.requests {
		e := r.entry
		if r.work != nil {
			e = &r.work.entry
		}
		sameSpared := e.Shadowed == r.spared || e.Shadowed != nil && r.spared != nil && *e.Shadowed == *r.spared
		if e.held != r.held || e.Waiting() != r.waiting() || e.Err != r.err || e.evicting != r.evicted || !sameSpared { //nolint:errorlint // the very same value
			m.failf("the Book has %+v\nand the model %+v", e, r)
		}
		if !r.waiting() {
			continue
		}
		left, reason := m.book.Patience(e, m.now)
		if until, why := m.patience(r); m.now+left != until || reason != why {
			m.failf("a wait ends at %v for %v, and should at %v for %v", m.now+left, reason, until, why)
		}
	}
}

// checkPromises holds the Book to what must be true after any event, whatever the order of admission.
func (m *model) checkPromises(before Amount, stats *Stats) {
	b, all := m.book, m.heldBy(func(*modelRequest) bool { return true })
	if most := before.Max(m.Limit); b.used != all || !m.Shadow && b.used.Max(most) != most {
		m.failf("the use went from %v to %v, with %v held and a limit of %v", before, b.used, all, m.Limit)
	}
	m.checkFigures(stats, all)
	m.checkDue()
	waiters := m.where((*modelRequest).waiting)
	for _, r := range waiters {
		// Only a lack of room, or another body that waits, is a reason to wait.
		behind := r.need.Bytes > 0 && slices.ContainsFunc(waiters, func(o *modelRequest) bool {
			return o.need.Bytes > 0 && (o.growing() || o.Priority <= r.Priority) && m.lacks(o).bytes
		})
		if m.Shadow || m.drains(r) || !m.lacks(r).any() && !behind {
			m.failf("%+v should not be waiting", r)
		}
	}
}

func (m *model) checkFigures(stats *Stats, all Amount) {
	abandoned, shown := m.heldBy((*modelRequest).abandoned), all
	if m.Shadow {
		shown = all.Minus(abandoned)
	}
	if s := stats.Snapshot(m.book); s.Used != shown || s.Abandoned != abandoned || s.Queued != len(m.queue()) {
		m.failf("the snapshot has %v used, %v abandoned and %d queued", s.Used, s.Abandoned, s.Queued)
	}
	// Abandoned work counts as use, and not as demand.
	var demand [NumPriorities]Amount
	for _, r := range m.where(func(r *modelRequest) bool { return !r.abandoned() }) {
		demand[r.Priority] = demand[r.Priority].Plus(r.held).Plus(r.need)
	}
	if stats.demand.asked != demand {
		m.failf("the demand is %v, and should be %v", stats.demand.asked, demand)
	}
}

// checkDue checks that the Book asks for a Tick in time for all that time brings.
func (m *model) checkDue() {
	due := m.book.Due()
	for _, r := range m.where((*modelRequest).abandoned) {
		if due == 0 || due > m.expiry(r) {
			m.failf("the next tick is at %v, and abandoned work expires at %v", due, m.expiry(r))
		}
	}
	if probe := m.book.abandoned.nextProbe; slices.ContainsFunc(m.requests, m.keptOut) && (due > probe || probe > m.now+m.Linger) {
		m.failf("the next tick is at %v and the next probe at %v, with a linger of %v", due, probe, m.Linger)
	}
}

// requireNoLeak is for when every request has ended and time has passed.
func requireNoLeak(t *testing.T, b *Book, stats *Stats) {
	t.Helper()
	for name, value := range map[string]any{
		"account": b.account, "anonymous account": b.anonymous.account, "anonymous abandoned": b.anonymous.abandoned,
		"anonymous waiters": b.anonymous.waiting, "tenants": len(b.tenants), "queue": b.queue.length, "top-ups": len(b.queue.topUps),
		"stalled": b.stalled.Len(), "evicting": b.evicting, "overtaken": b.overtaken, "guessed": b.guessed,
		"holders": b.holders, "finishing": b.finishing, "abandoned work": len(b.abandoned.all), "abandoned": b.abandoned.total,
		"due": b.Due(), "demand": stats.demand.asked, "gauge": stats.used,
	} {
		require.Zero(t, value, name)
	}
}
