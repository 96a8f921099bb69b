// Package pools keeps the live pools across reloads, and the policy that they follow.
package pools

import (
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"plimsoll/internal/fleet"
	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
)

// Set is all of a server's pools.
type Set struct {
	ledger.Clock
	view    atomic.Pointer[View]
	log     *slog.Logger
	leaving sync.WaitGroup // shared pools that have yet to tell the store

	mu sync.Mutex
	// byName keeps a pool that the policy has dropped until its requests have ended. If
	// its name comes back meanwhile, they still count.
	byName  map[string]*pool
	reloads Reloads
	store   *fleet.Store
}

type pool struct {
	policy atomic.Pointer[policy.Pool] // the latest that had this name
	ledger *ledger.Pool
	owner  owner // nil once the policy has dropped it
	history
}

// View is a policy with its pools. A request uses one view from start to end.
type View struct {
	Policy  *policy.Policy
	ledgers []*ledger.Pool
}

// Status is one pool at one moment.
type Status struct {
	Policy *policy.Pool
	// Removed is true if the policy has dropped the pool, which is shown until its requests have ended.
	Removed bool
	ledger.Snapshot
	Fleet *fleet.Status // nil unless the pool is shared
}

// Reloads is how reloading has gone.
type Reloads struct {
	Loaded       time.Time // the policy in force
	Done, Failed uint64
	Err          error // of the last, if it failed
}

// New makes the pools of a policy.
func New(p *policy.Policy, log *slog.Logger) *Set {
	s := &Set{Clock: ledger.NewClock(), log: log, byName: map[string]*pool{}, store: &fleet.Store{Fleet: p.Fleet}}
	s.applyLocked(p)
	return s
}

// AwaitShares waits a moment for the first share of each pool that is shared.
func (s *Set) AwaitShares() {
	var shared []fleetOwner
	s.mu.Lock()
	for _, live := range s.byName {
		if o, ok := live.owner.(fleetOwner); ok {
			shared = append(shared, o)
		}
	}
	s.mu.Unlock()
	for _, o := range shared {
		<-o.Settled()
	}
}

// Reload puts a policy in force. Reservations and waiters carry over.
func (s *Set) Reload(p *policy.Policy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.applyLocked(p)
	s.reloads.Done++
	s.reloads.Err = nil
}

// FailReload records why the policy in force was kept.
func (s *Set) FailReload(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reloads.Failed++
	s.reloads.Err = err
}

// Reloads says how reloading has gone.
func (s *Set) Reloads() Reloads {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reloads
}

// storeCloseDelay is long enough for pools to leave a store that the policy no longer names.
const storeCloseDelay = 5 * time.Second

func (s *Set) applyLocked(p *policy.Policy) {
	if old := s.store; old.Fleet != p.Fleet {
		s.store = &fleet.Store{Fleet: p.Fleet}
		time.AfterFunc(storeCloseDelay, old.Close)
	}
	v, dropped := &View{Policy: p}, maps.Clone(s.byName)
	for _, want := range p.Pools {
		live := s.byName[want.Name]
		if live == nil {
			live = &pool{ledger: ledger.NewPool(ledger.Settings{}, s.Clock)}
			live.ledger.OnShed = live.onShed
			s.byName[want.Name] = live
		}
		s.setPolicyLocked(live, want)
		delete(dropped, want.Name)
		v.ledgers = append(v.ledgers, live.ledger)
	}
	s.view.Store(v)
	s.reloads.Loaded = time.Now()
	for _, gone := range dropped {
		gone.retire()
	}
}

// View is the one in force.
func (s *Set) View() *View { return s.view.Load() }

// Ledger finds a pool of this view's policy.
func (v *View) Ledger(p *policy.Pool) *ledger.Pool { return v.ledgers[p.Index] }

// Statuses reads the policy's pools, and then any dropped ones that are still in use.
func (s *Set) Statuses() iter.Seq[*Status] {
	return eachPool(s, func(p *pool) *Status { return new(p.status()) })
}

// eachPool reads one pool at a time. So a policy with thousands needs little memory, and a slow caller holds up no reload.
func eachPool[T any](s *Set, readLocked func(*pool) T) iter.Seq[T] {
	locked := func(p *pool) T {
		s.mu.Lock()
		defer s.mu.Unlock()
		return readLocked(p)
	}
	return func(yield func(T) bool) {
		for _, p := range s.shown() {
			if !yield(locked(p)) {
				return
			}
		}
	}
}

// An Observed is a pool's Status, with what it has seen.
type Observed struct {
	Status
	ledger.Observed
}

// Observed is Statuses, with the figures that advise needs.
func (s *Set) Observed() iter.Seq[*Observed] {
	return eachPool(s, func(p *pool) *Observed { return &Observed{p.status(), p.ledger.Observed()} })
}

func (s *Set) shown() []*pool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shownLocked()
}

func (s *Set) shownLocked() (shown []*pool) {
	dropped := maps.Clone(s.byName)
	for _, p := range s.View().Policy.Pools {
		shown = append(shown, s.byName[p.Name])
		delete(dropped, p.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(dropped)) {
		if !dropped[name].ledger.Empty() {
			shown = append(shown, dropped[name])
		}
	}
	return shown
}

// forgetEmptyLocked lets go of the dropped pools whose requests have all ended.
func (s *Set) forgetEmptyLocked() {
	maps.DeleteFunc(s.byName, func(_ string, p *pool) bool { return p.owner == nil && p.ledger.Empty() })
}

func (p *pool) status() Status {
	s := Status{Policy: p.policy.Load(), Removed: p.owner == nil, Snapshot: p.ledger.Snapshot()}
	if o, ok := p.owner.(fleetOwner); ok {
		s.Fleet = new(o.Status())
	}
	return s
}

// Close ends the work that moves limits, and hands shares back.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.byName {
		p.retire()
	}
	s.leaving.Wait()
	s.store.Close()
}

// Drain drains each ledger.
func (s *Set) Drain(all bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.byName {
		p.ledger.Drain(all)
		if o, ok := p.owner.(fleetOwner); ok {
			o.Drain()
		}
	}
}
