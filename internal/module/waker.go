package module

import (
	"sync"
	"time"

	"plimsoll/internal/front"
)

// waker is the only part of a Stream that other threads touch. A wake that was meant for an
// earlier request does no harm.
type waker struct {
	alarm        front.Alarm
	hasScheduler bool // lets the worker check for a scheduler without the lock

	mu        sync.Mutex
	scheduler Scheduler
	// wakePending is set by a Wake that comes before there is a scheduler, as when a grant races the hook that queued
	// the request. Schedulers are made only on demand, since most requests never need one.
	wakePending bool
}

// Wake implements exchange.Front.
func (w *waker) Wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.scheduler == nil {
		w.wakePending = true
	} else {
		w.scheduler.Commit()
	}
}

func (s *Stream) wakeAt(at, now time.Duration) {
	s.ensureScheduler()
	s.alarm.Set(at, now, &s.waker)
}

func (s *Stream) ensureScheduler() {
	if s.hasScheduler {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasScheduler, s.scheduler = true, s.envoy.NewScheduler()
	if s.wakePending {
		s.wakePending = false
		s.scheduler.Commit()
	}
}

func (w *waker) deleteScheduler() {
	if !w.hasScheduler {
		return
	}
	w.alarm.Stop()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.scheduler.Delete()
	w.hasScheduler, w.scheduler = false, nil
}
