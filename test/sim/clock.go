package sim

import (
	"container/heap"
	"time"
)

// A clock runs events in the order of their times.
type clock struct {
	now    time.Duration
	events agenda
}

type event struct {
	at time.Duration
	do func()
}

// An agenda is a heap, with the earliest event first.
type agenda []*event

func (a agenda) Len() int           { return len(a) }
func (a agenda) Less(i, j int) bool { return a[i].at < a[j].at }
func (a agenda) Swap(i, j int)      { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(x any)        { *a = append(*a, x.(*event)) }
func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

func (c *clock) after(d time.Duration, do func()) { heap.Push(&c.events, &event{c.now + d, do}) }

// runUntil runs the events up to then, and calls between after each.
func (c *clock) runUntil(then time.Duration, between func()) {
	for len(c.events) > 0 && c.events[0].at <= then {
		next := heap.Pop(&c.events).(*event)
		c.now = next.at
		next.do()
		between()
	}
	c.now = then
}
