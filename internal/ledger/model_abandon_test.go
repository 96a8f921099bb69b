package ledger

import (
	"cmp"
	"slices"
	"time"
)

func (m *model) abandon(r *modelRequest, l *AbandonedWork) {
	m.gaveUp[r.Priority] = true
	if stays := m.Linger > 0 && r.progress == Delivered && m.counts(r); stays != (l != nil) {
		m.failf("whether abandoned work stays should be %t", stays)
	}
	if l == nil {
		m.release(r)
		return
	}
	// A probe that is abandoned in its turn does not start the gaps afresh.
	if m.heldBy((*modelRequest).abandoned).Requests == 0 && !r.probe {
		m.noProbeBefore = m.now + min(100*time.Millisecond, m.Linger)
	}
	// These two come from running averages, so they are read from the Book and checked for range.
	r.work, r.abandonedAt, r.minAnswerTime, r.bytesUntil = l, m.now, l.minAnswerTime, l.bytesUntil
	r.leftTurn = m.turn()
	stayed := m.now - r.arrived
	quickest, known := m.quickest[r.Rule]
	if !known {
		quickest = stayed
	}
	if r.minAnswerTime < min(quickest, stayed)/2 || r.minAnswerTime > stayed/2 {
		m.failf("evidence must take %v, for a client that stayed %v", r.minAnswerTime, stayed)
	}
	large := r.held.Bytes > m.Max.Bytes/m.Max.Requests
	if stay := r.bytesUntil - m.now; large != (stay > 0) || stay > m.Linger || large && len(m.quickest) == 0 && stay != m.Linger {
		m.failf("%d abandoned bytes stay for %v", r.held.Bytes, stay)
	}
	m.finish(r)
	m.settle()
}

// oldestAbandoned is in order of delivery. The manual does not order a tie, so the last to be left goes first, as in the Book.
func (m *model) oldestAbandoned() []*modelRequest {
	all := m.where((*modelRequest).abandoned)
	slices.SortFunc(all, func(a, b *modelRequest) int {
		return cmp.Or(cmp.Compare(a.delivered, b.delivered), b.leftTurn-a.leftTurn)
	})
	return all
}

// freeAbandoned frees the slot, and the bytes unless they are a large body's and must stay.
func (m *model) giveBack(r *modelRequest, way string) {
	if r.held.Requests = 0; m.now >= r.bytesUntil {
		r.held.Bytes = 0
	} else {
		m.reached["large body outstays its slot"]++
	}
	m.reached[way]++
}

func (m *model) setProgress(r *modelRequest, step Progress) {
	if r.progress == Answered || r.progress == Failed || r.progress == Declined {
		return
	}
	good := (step == Answered || step == Declined) && r.progress == Delivered
	if r.progress = step; step == Delivered {
		r.delivered = m.now
	}
	if !good {
		return
	}
	took, before := m.now-r.delivered, m.used()
	if quickest, known := m.quickest[r.Rule]; step == Answered && (!known || took < quickest) {
		m.quickest[r.Rule] = took
	}
	for _, old := range m.where((*modelRequest).abandoned) {
		switch {
		case old.delivered >= r.delivered:
		case took >= old.minAnswerTime:
			m.giveBack(old, "evidence")
		case step == Answered && m.now >= old.abandonedAt+m.Linger:
			m.giveBack(old, "any answer after linger")
		}
	}
	if m.used() != before {
		m.settle()
	}
}

func (m *model) releaseAbandoned(r *modelRequest) {
	r.bytesUntil = 0
	m.giveBack(r, "released by the caller")
	m.settle()
}

// expiry is when time alone frees r. A linger of under a second also shortens the second without a wait.
func (m *model) expiry(r *modelRequest) time.Duration {
	if r.held.Requests == 0 {
		return r.bytesUntil
	}
	return max(r.abandonedAt+m.Linger, m.lastWait+min(time.Second, m.Linger))
}

func (m *model) expireAbandoned() {
	for _, r := range m.where((*modelRequest).abandoned) {
		if r.bytesUntil = min(r.bytesUntil, r.abandonedAt+m.Linger); m.now >= m.expiry(r) {
			m.giveBack(r, "linger")
		}
	}
}

// tick is told whether the Book had a probe due, since the gaps follow a running average.
func (m *model) tick(probeDue bool) {
	m.expireAbandoned()
	probes := m.reached["probe"]
	m.settle()
	if probeDue && probes == m.reached["probe"] && slices.ContainsFunc(m.requests, m.keptOut) {
		m.failf("a probe was due, and there was none")
	}
}

// keptOut reports a waiter that would fit but for abandoned work that a probe may free.
func (m *model) keptOut(r *modelRequest) bool {
	if !r.waiting() || !m.lacks(r).any() || m.heldBy((*modelRequest).abandoned).Requests == 0 {
		return false
	}
	live := m.heldBy((*modelRequest).inFlight)
	tenants := m.heldBy(func(o *modelRequest) bool { return o.inFlight() && o.Tenant == r.Tenant })
	staying := m.heldBy(func(o *modelRequest) bool { return o.abandoned() && m.now < o.bytesUntil })
	return !m.noRoom(r, live).or(m.atCap(r, tenants)).any() && (r.need.Bytes == 0 ||
		live.Bytes-r.held.Bytes < m.Ceilings[r.Priority].Bytes && live.Bytes+staying.Bytes+r.need.Bytes <= m.Limit.Bytes)
}

// probe follows the Book on when one comes and which waiter it takes, and checks that both are allowed.
func (m *model) probe() bool {
	r := m.bookDecided()
	if r == nil || r.entry.Err != nil {
		return false
	}
	if !m.keptOut(r) || m.now < m.noProbeBefore {
		m.failf("the Book admitted %+v, which may not go and is no probe", r)
	}
	// The oldest go until the waiter's bytes fit, and then one more if none of them had a slot.
	before := m.used()
	for _, old := range m.oldestAbandoned() {
		if m.used().Bytes+r.need.Bytes > max(before.Bytes, m.Limit.Bytes) && old.held.Bytes > 0 && m.now >= old.bytesUntil {
			m.giveBack(old, "probe that frees bytes")
		}
	}
	for _, old := range m.oldestAbandoned() {
		if m.used().Requests == before.Requests {
			m.giveBack(old, "probe that frees a slot")
		}
	}
	m.grant(r)
	r.probe = true
	m.lastWait, m.noProbeBefore = m.now, m.now+min(100*time.Millisecond, m.Linger/NumPriorities)
	m.reached["probe"]++
	return true
}
