// Package front has the small tools that every front end needs around an exchange.
package front

import (
	"sync"
	"sync/atomic"
	"time"
)

// An Alarm wakes a request at a Step's WakeAt. The zero value is ready, and only one goroutine may use it at a time.
type Alarm struct {
	timer *time.Timer
	at    time.Duration // 0 if it is not running
}

// A Sleeper is what an Alarm wakes.
type Sleeper interface{ Wake() }

// Set makes the alarm ring no later than at. If it is due sooner it is left alone, since an early Resume does no harm
// and returns WakeAt again. Every call must name the same sleeper.
func (a *Alarm) Set(at, now time.Duration, s Sleeper) {
	switch {
	case a.timer == nil:
		a.timer, a.at = time.AfterFunc(at-now, s.Wake), at
	case a.at <= now || at < a.at:
		a.timer.Reset(at - now)
		a.at = at
	}
}

// Stop cancels the alarm. A Wake that has already begun still happens.
func (a *Alarm) Stop() {
	if a.at != 0 {
		a.timer.Stop()
		a.at = 0
	}
}

// Replies caches replies by recipe, which is all that a reply depends on. It is safe for concurrent use.
type Replies[Recipe comparable, Reply any] struct {
	mu   sync.RWMutex
	made map[Recipe]*Reply
}

// maxReplies bounds the cache, which would otherwise grow with every change of policy. A full cache is emptied.
const maxReplies = 8192

// Get returns the cached reply, or else calls build.
func (c *Replies[Recipe, Reply]) Get(recipe Recipe, build func(Recipe) *Reply) *Reply {
	c.mu.RLock()
	r := c.made[recipe]
	c.mu.RUnlock()
	if r != nil {
		return r
	}
	r = build(recipe)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.made == nil || len(c.made) >= maxReplies {
		c.made = map[Recipe]*Reply{}
	}
	c.made[recipe] = r
	return r
}

// Occurrences records when one kind of wrong set-up was first and last seen. It is safe for concurrent use.
type Occurrences struct{ first, last atomic.Int64 } // in Unix nanoseconds

// fixedAfter is how long a problem must go unseen before we assume that it has been fixed.
const fixedAfter = 10 * time.Minute

func recent(unixNano int64) bool { return time.Since(time.Unix(0, unixNano)) < fixedAfter }

// Add records an occurrence, and reports whether the problem is new, and so worth logging.
func (o *Occurrences) Add() (isNew bool) {
	now := time.Now().UnixNano()
	if !recent(o.last.Load()) {
		o.first.Store(now)
	}
	return !recent(o.last.Swap(now))
}

// Span returns the first and last occurrences, or zero times if there has been none for fixedAfter.
func (o *Occurrences) Span() (first, last time.Time) {
	if latest := o.last.Load(); recent(latest) {
		return time.Unix(0, o.first.Load()), time.Unix(0, latest)
	}
	return first, last
}
