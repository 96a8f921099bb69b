// Package front has the small tools that every front end needs around an exchange.
package front

import (
	"sync"
	"sync/atomic"
	"time"
)

// An Alarm rings at a Step's WakeAt. The zero value is ready, and only one goroutine may use it at a time.
type Alarm struct {
	timer *time.Timer
	at    time.Duration // 0 if it is not running
}

// A Sleeper is what an Alarm wakes.
type Sleeper interface{ Wake() }

// Set leaves alone an alarm that rings sooner, since an early Resume does no harm.
// Every call must name the same sleeper.
func (a *Alarm) Set(at, now time.Duration, s Sleeper) {
	switch {
	case a.timer == nil:
		a.timer, a.at = time.AfterFunc(at-now, s.Wake), at
	case a.at <= now || at < a.at:
		a.timer.Reset(at - now)
		a.at = at
	}
}

// Stop may come too late to keep the alarm from ringing.
func (a *Alarm) Stop() {
	if a.at != 0 {
		a.timer.Stop()
		a.at = 0
	}
}

// Replies makes the reply for each recipe once. It is safe for concurrent use.
type Replies[Recipe comparable, Reply any] struct {
	mu   sync.RWMutex
	made map[Recipe]*Reply
}

// maxReplies stops years of changing policies from adding up.
const maxReplies = 8192

// Get calls build only for a recipe that it does not remember.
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

// Sightings remembers when one kind of wrong set-up has shown itself. It is safe for concurrent use.
type Sightings struct{ first, last atomic.Int64 } // in Unix nanoseconds

// mendedAfter is how long a problem must go unseen to be taken as mended.
const mendedAfter = 10 * time.Minute

func recent(unixNano int64) bool { return time.Since(time.Unix(0, unixNano)) < mendedAfter }

// Add records a sighting, and reports whether the problem is new.
func (s *Sightings) Add() (isNew bool) {
	now := time.Now().UnixNano()
	if !recent(s.last.Load()) {
		s.first.Store(now)
	}
	return !recent(s.last.Swap(now))
}

// Span gives the first and last sightings, or zero times if the problem is taken as mended.
func (s *Sightings) Span() (first, last time.Time) {
	if latest := s.last.Load(); recent(latest) {
		return time.Unix(0, s.first.Load()), time.Unix(0, latest)
	}
	return first, last
}
