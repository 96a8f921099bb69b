package ledger

import (
	"cmp"
	"container/list"
	"slices"
	"time"
)

// waitKind says what a waiter needs. Each kind is queued apart, since one may be able to go while another cannot.
// So the next to be admitted is always at the head of its kind, and is found without a search.
type waitKind uint8

const (
	slotOnly     waitKind = iota
	slotAndBytes          // a newcomer with a body
	firstBytes            // in flight with no bytes, and asking for some
	topUp                 // in flight, and asking for more

	numQueuedKinds = topUp // top-ups are kept apart, in queue.topUps
)

// waiter is an Admit or a Resize that could not be granted at once.
type waiter struct {
	entry    *Entry
	need     Amount
	kind     waitKind
	arrival  uint64
	since    time.Duration
	deadline time.Duration // 0 for none
	// onJoining is what kept it out when it began to wait.
	onJoining obstacle

	inTenantQueue, inLevel *list.Element
	smallestPosition       int
	overtaking             bool
}

// tenantQueue holds one tenant's waiters of one priority, in order of arrival.
type tenantQueue struct {
	tenant *tenant
	byKind [numQueuedKinds]list.List
	length int

	eligiblePosition [numQueuedKinds]int
	longestPosition  int
}

func (tq *tenantQueue) newest() (newest *waiter) {
	for kind := range tq.byKind {
		if w := waiterAt(tq.byKind[kind].Back()); w != nil && (newest == nil || w.arrival > newest.arrival) {
			newest = w
		}
	}
	return newest
}

// level holds the waiters of one priority.
type level struct {
	all list.List // in order of arrival
	// eligible has, for each kind, the tenants that have such a waiter and are not at their cap, in the order of
	// [fairer].
	eligible [numQueuedKinds]indexedHeap[tenantQueue]
	longest  indexedHeap[tenantQueue] // a full queue sheds from the longest
	// pinnedHead is a waiter that was at the head and short of bytes. It stays the head even if its tenant comes to
	// hold more than others, or smaller bodies could keep it out for good.
	pinnedHead *waiter
	smallest   indexedHeap[waiter] // of those that need bytes
	standingDetector
}

func (l *level) init() {
	for kind := range l.eligible {
		l.eligible[kind] = indexedHeap[tenantQueue]{
			before: func(a, b *tenantQueue) bool {
				return fairer(waiterAt(a.byKind[kind].Front()), waiterAt(b.byKind[kind].Front()))
			},
			position: func(tq *tenantQueue) *int { return &tq.eligiblePosition[kind] },
		}
	}
	l.smallest = indexedHeap[waiter]{
		before: func(a, b *waiter) bool {
			return a.need.Bytes < b.need.Bytes || a.need.Bytes == b.need.Bytes && a.arrival < b.arrival
		},
		position: func(w *waiter) *int { return &w.smallestPosition },
	}
	l.longest = indexedHeap[tenantQueue]{
		before: func(a, b *tenantQueue) bool {
			return a.length > b.length || a.length == b.length && a.newest().arrival > b.newest().arrival
		},
		position: func(tq *tenantQueue) *int { return &tq.longestPosition },
	}
}

// fairer puts the tenant that holds the least first, and then the earlier arrival.
func fairer(a, b *waiter) bool {
	x, y := a.entry.tenant.share, b.entry.tenant.share
	return x < y || x == y && a.arrival < b.arrival
}

func (l *level) head(kind waitKind) *waiter {
	if l.pinnedHead != nil && l.pinnedHead.kind == kind {
		return l.pinnedHead
	}
	if first := l.eligible[kind].first(); first != nil {
		return waiterAt(first.byKind[kind].Front())
	}
	return nil
}

// inOrder returns the two in the order that they would be admitted, with nil last.
func (l *level) inOrder(a, b *waiter) (first, second *waiter) {
	if a == nil || b != nil && a != l.pinnedHead && (b == l.pinnedHead || fairer(b, a)) {
		return b, a
	}
	return a, b
}

// ahead reports that w, which is of this level, stands before other.
func (l *level) ahead(w, other *waiter) bool {
	if other.kind == topUp || w == other {
		return false
	}
	if p, q := w.entry.Priority, other.entry.Priority; p != q {
		return p < q
	}
	first, _ := l.inOrder(w, other)
	return first == w
}

// reposition puts a tenant's queue in its place among the eligible for one kind, or takes it out if it cannot go.
func (l *level) reposition(tq *tenantQueue, kind waitKind) {
	l.eligible[kind].set(tq, tq.byKind[kind].Len() > 0 && !tq.tenant.cappedFor(kind))
}

// queue says who is next. Whether there is room is the Book's business.
type queue struct {
	levels [NumPriorities]level
	length int // not counting top-ups

	// topUps is by priority, and then by age.
	topUps []*waiter
}

func (q *queue) init() {
	for p := range q.levels {
		q.levels[p].init()
	}
}

func (q *queue) empty() bool { return q.length == 0 && len(q.topUps) == 0 }

func (q *queue) wantsBytes() bool {
	for p := range q.levels {
		// overtaker drops a waiter from smallest if its tenant is at its cap, so the head may not be there.
		if l := &q.levels[p]; l.smallest.Len() > 0 || l.pinnedHead != nil {
			return true
		}
	}
	return len(q.topUps) > 0
}

func (q *queue) add(w *waiter) {
	if w.kind == topUp {
		i, _ := slices.BinarySearchFunc(q.topUps, w, func(a, b *waiter) int {
			return cmp.Or(cmp.Compare(a.entry.Priority, b.entry.Priority), cmp.Compare(a.entry.arrival, b.entry.arrival))
		})
		q.topUps = slices.Insert(q.topUps, i, w)
		return
	}
	t, p := w.entry.tenant, w.entry.Priority
	if t.queues[p] == nil {
		t.queues[p] = &tenantQueue{tenant: t}
	}
	w.inLevel, w.inTenantQueue = q.levels[p].all.PushBack(w), t.queues[p].byKind[w.kind].PushBack(w)
	q.updateCounts(w, 1)
}

func (q *queue) remove(w *waiter) {
	if w.kind == topUp {
		q.topUps = slices.DeleteFunc(q.topUps, func(other *waiter) bool { return other == w })
		return
	}
	l := &q.levels[w.entry.Priority]
	if l.pinnedHead == w {
		l.pinnedHead = nil
	}
	l.all.Remove(w.inLevel)
	w.entry.tenant.queues[w.entry.Priority].byKind[w.kind].Remove(w.inTenantQueue)
	q.updateCounts(w, -1)
}

// updateCounts updates the lengths and the heaps after w has joined (1) or left (-1).
func (q *queue) updateCounts(w *waiter, change int) {
	t, p := w.entry.tenant, w.entry.Priority
	l, tq := &q.levels[p], t.queues[p]
	q.length += change
	t.waiting += change
	tq.length += change
	l.smallest.set(w, change > 0 && w.need.Bytes > 0)
	l.reposition(tq, w.kind)
	l.longest.set(tq, tq.length > 0)
}

// reorder follows a change in a tenant's share or caps.
func (q *queue) reorder(t *tenant) {
	for p, tq := range t.queues {
		if tq == nil || tq.length == 0 {
			continue
		}
		l := &q.levels[p]
		for kind := range numQueuedKinds {
			l.reposition(tq, kind)
		}
		if l.pinnedHead != nil && l.pinnedHead.entry.tenant.cappedFor(l.pinnedHead.kind) {
			l.pinnedHead = nil
		}
	}
}

// nextToShed is the waiter to shed when the queue is too long: in the lowest priority, the newest of the tenant
// with the most waiting.
func (q *queue) nextToShed() *waiter {
	for p := NumPriorities - 1; p >= 0; p-- {
		if tq := q.levels[p].longest.first(); tq != nil {
			return tq.newest()
		}
	}
	return nil
}

// waiters lists everyone, for the rare changes that concern them all.
func (q *queue) waiters() []*waiter {
	all := slices.Clone(q.topUps)
	for p := range q.levels {
		for e := q.levels[p].all.Front(); e != nil; e = e.Next() {
			all = append(all, waiterAt(e))
		}
	}
	return all
}

func waiterAt(e *list.Element) *waiter {
	if e == nil {
		return nil
	}
	return e.Value.(*waiter)
}
