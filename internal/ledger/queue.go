package ledger

import (
	"container/list"
	"time"
)

// lane says what a waiter needs. Each lane moves at its own pace, which is what
// lets the next to be admitted be found without a walk.
type lane uint8

const (
	slotOnly     lane = iota
	slotAndBytes      // a newcomer with a body
	firstBytes        // in flight, and asking for its first bytes
	topUp             // in flight, and asking for more

	numQueueLanes = topUp
)

// waiter is one wish for resources that could not be met at once.
type waiter struct {
	entry   *Entry
	need    Amount
	lane    lane
	arrival uint64
	since   time.Duration

	inLane, inLevel        *list.Element
	topUpPlace, stuckPlace int
}

// level holds the waiters of one priority.
type level struct {
	all   list.List
	lanes [numQueueLanes]list.List
}

// queue says who is next. Whether there is room is the Book's business.
type queue struct {
	levels [NumPriorities]level
	length int // top-ups take no room

	topUps ranking[waiter]
	// stuck has the top-ups that hold bytes, the first to be given up on first.
	stuck ranking[waiter]
}

func (q *queue) init() {
	senior := func(a, b *waiter) bool {
		if a.entry.Priority != b.entry.Priority {
			return a.entry.Priority < b.entry.Priority
		}
		return a.entry.arrival < b.entry.arrival
	}
	q.topUps = ranking[waiter]{before: senior, place: func(w *waiter) *int { return &w.topUpPlace }}
	q.stuck = ranking[waiter]{
		before: func(a, b *waiter) bool { return senior(b, a) },
		place:  func(w *waiter) *int { return &w.stuckPlace },
	}
}

func (q *queue) empty() bool { return q.length == 0 && q.topUps.Len() == 0 }

func (q *queue) add(w *waiter) {
	if w.lane == topUp {
		q.topUps.set(w, true)
		q.stuck.set(w, w.entry.held.Bytes > 0)
		return
	}
	l := &q.levels[w.entry.Priority]
	w.inLevel, w.inLane = l.all.PushBack(w), l.lanes[w.lane].PushBack(w)
	q.length++
}

func (q *queue) remove(w *waiter) {
	if w.lane == topUp {
		q.topUps.set(w, false)
		q.stuck.set(w, false)
		return
	}
	l := &q.levels[w.entry.Priority]
	l.all.Remove(w.inLevel)
	l.lanes[w.lane].Remove(w.inLane)
	q.length--
}

// last is the waiter to shed when the queue is too long.
func (q *queue) last() *waiter {
	for p := NumPriorities - 1; p >= 0; p-- {
		if w := waiterAt(q.levels[p].all.Back()); w != nil {
			return w
		}
	}
	return nil
}

// waiters lists everyone, for the rare changes that concern them all.
func (q *queue) waiters() []*waiter {
	all := append([]*waiter(nil), q.topUps.members...)
	for p := range q.levels {
		for e := q.levels[p].all.Front(); e != nil; e = e.Next() {
			all = append(all, waiterAt(e))
		}
	}
	return all
}

func (l *level) head(n lane) *waiter { return waiterAt(l.lanes[n].Front()) }

// inOrder returns the two with the earlier first, and nil last.
func inOrder(a, b *waiter) (first, second *waiter) {
	if a == nil || b != nil && b.arrival < a.arrival {
		return b, a
	}
	return a, b
}

func waiterAt(e *list.Element) *waiter {
	if e == nil {
		return nil
	}
	return e.Value.(*waiter)
}
