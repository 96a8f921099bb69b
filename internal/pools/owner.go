package pools

import (
	"sync"
	"time"

	"plimsoll/internal/adaptive"
	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
)

// owner is the one party that sets a pool's limit. A reload goes to it, not to the ledger.
type owner interface {
	// follow takes a pool's new policy, or reports false if that needs another kind of owner.
	follow(*policy.Pool) bool
	// stop makes way for the next owner.
	stop()
}

func (p *pool) setPolicy(want *policy.Pool) {
	p.policy = want
	if p.owner != nil && p.owner.follow(want) {
		return
	}
	p.retire()
	if want.AdaptiveMin > 0 {
		p.owner = newAdaptiveOwner(p.ledger, want)
	} else {
		p.owner = fixedOwner{p.ledger}
	}
	p.owner.follow(want)
}

// retire leaves the limit where it is.
func (p *pool) retire() {
	if p.owner != nil {
		p.owner.stop()
		p.owner = nil
	}
}

type fixedOwner struct{ ledger *ledger.Pool }

func (o fixedOwner) follow(want *policy.Pool) bool {
	if want.AdaptiveMin > 0 {
		return false
	}
	o.ledger.Configure(want.Settings(want.Limit))
	return true
}

func (fixedOwner) stop() {}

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

func (o *adaptiveOwner) follow(want *policy.Pool) bool {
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
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.policy != nil {
		o.stepLocked()
	}
}

func (o *adaptiveOwner) stepLocked() {
	requests, cohort := o.limiter.Step(new(o.ledger.Snapshot()), time.Since(o.epoch))
	settings := o.policy.Settings(ledger.Amount{Requests: requests, Bytes: o.policy.Limit.Bytes})
	settings.Cohort = cohort
	o.ledger.Configure(settings)
	if o.timer == nil {
		o.timer = time.AfterFunc(adaptive.Interval, o.step)
	} else {
		o.timer.Reset(adaptive.Interval)
	}
}
