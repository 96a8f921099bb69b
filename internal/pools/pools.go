// Package pools keeps the live pools, and the policy that they follow.
package pools

import (
	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
)

// Set is all of a server's pools.
type Set struct{ view *View }

// View is a policy with its pools. A request uses one view from start to end.
type View struct {
	Policy  *policy.Policy
	ledgers []*ledger.Pool
}

// Status is one pool at one moment.
type Status struct {
	Policy *policy.Pool
	ledger.Snapshot
}

// New makes the pools of a policy.
func New(p *policy.Policy) *Set {
	v := &View{Policy: p}
	for _, pool := range p.Pools {
		v.ledgers = append(v.ledgers, ledger.NewPool(pool.Settings()))
	}
	return &Set{view: v}
}

// View is the one in force.
func (s *Set) View() *View { return s.view }

// Ledger finds a pool of this view's policy.
func (v *View) Ledger(p *policy.Pool) *ledger.Pool { return v.ledgers[p.Index] }

// Statuses reads every pool.
func (s *Set) Statuses() (all []Status) {
	for _, p := range s.view.Policy.Pools {
		all = append(all, Status{p, s.view.Ledger(p).Snapshot()})
	}
	return all
}

// Drain sheds every waiter, and from now on whatever does not fit at once.
func (s *Set) Drain() {
	for _, l := range s.view.ledgers {
		l.Drain()
	}
}
