package pools

import (
	"sync"
	"time"

	"plimsoll/internal/adaptive"
	"plimsoll/internal/fleet"
	"plimsoll/internal/guard"
	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
)

// owner is the one party that sets a pool's limit. A reload goes to it, not to the ledger.
type owner interface {
	// follow takes a pool's new policy, or reports false if that needs another owner.
	// The store is nil unless the pool is shared.
	follow(*policy.Pool, *fleet.Store) bool
	// stop makes way for the next owner.
	stop()
}

// setPolicyLocked gives the new policy to the pool's owner, or replaces an owner that cannot follow it.
func (s *Set) setPolicyLocked(p *pool, want *policy.Pool) {
	var store *fleet.Store
	p.policy.Store(want)
	if want.Shared {
		store = s.store
	}
	if p.owner != nil && p.owner.follow(want, store) {
		return
	}
	p.retire()
	switch {
	case want.Shared:
		member := fleet.Join(store, want.Name, p.ledger, fleetConfig(want), s.view.Load() != nil, s.log)
		p.owner = fleetOwner{member, store, &s.leaving}
	case want.AdaptiveMin > 0:
		p.owner = newAdaptiveOwner(p.ledger, want)
	default:
		p.owner = fixedOwner{p.ledger}
	}
	p.owner.follow(want, store)
}

// retire stops the pool's owner, and leaves the limit where it is.
func (p *pool) retire() {
	if p.owner != nil {
		p.owner.stop()
		p.owner = nil
	}
}

type fixedOwner struct{ ledger *ledger.Pool }

func (o fixedOwner) follow(want *policy.Pool, _ *fleet.Store) bool {
	if want.AdaptiveMin > 0 || want.Shared {
		return false
	}
	o.ledger.Configure(want.Settings(want.Limit))
	return true
}

func (fixedOwner) stop() {}

type fleetOwner struct {
	*fleet.Member
	store   *fleet.Store
	leaving *sync.WaitGroup
}

func fleetConfig(p *policy.Pool) fleet.Config {
	return fleet.Config{Settings: p.Settings(p.Limit), Thresholds: p.Thresholds}
}

func (o fleetOwner) follow(want *policy.Pool, store *fleet.Store) bool {
	if store == o.store {
		o.SetConfig(fleetConfig(want))
	}
	return store == o.store
}

func (o fleetOwner) stop() {
	left := o.Leave()
	o.leaving.Go(func() { <-left })
}

type adaptiveOwner struct {
	ledger *ledger.Pool
	epoch  time.Time

	mu      sync.Mutex
	policy  *policy.Pool // nil once stopped
	limiter *adaptive.Limiter
	timer   *time.Timer
}

func newAdaptiveOwner(l *ledger.Pool, want *policy.Pool) *adaptiveOwner {
	return &adaptiveOwner{ledger: l, epoch: time.Now(), limiter: adaptive.New(want.AdaptiveMin, want.Limit.Requests)}
}

func (o *adaptiveOwner) follow(want *policy.Pool, _ *fleet.Store) bool {
	if want.AdaptiveMin == 0 {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.policy = want
	o.limiter.SetRange(want.AdaptiveMin, want.Limit.Requests)
	o.stepLocked()
	return true
}

func (o *adaptiveOwner) stop() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.policy = nil
	o.timer.Stop()
}

func (o *adaptiveOwner) step() {
	defer guard.Recover()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.policy != nil {
		o.stepLocked()
	}
}

func (o *adaptiveOwner) stepLocked() {
	if o.timer == nil {
		o.timer = time.AfterFunc(adaptive.Interval, o.step)
	} else {
		o.timer.Reset(adaptive.Interval)
	}
	o.ledger.Configure(o.limiter.Step(new(o.ledger.Read()), time.Since(o.epoch), func(requests int64) ledger.Settings {
		return o.policy.Settings(ledger.Amount{Requests: requests, Bytes: o.policy.Limit.Bytes})
	}))
}
