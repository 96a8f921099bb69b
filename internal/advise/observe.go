// Package advise turns what a server has seen into a policy.
package advise

import (
	"plimsoll/internal/ledger"
	"plimsoll/internal/pools"
)

// Observation is what a server tells advise.
type Observation struct {
	// Format changes when the figures change their meaning.
	Format int `json:"format"`
	// Policy is the text of the one in force, unless that is withheld.
	Policy *string         `json:"policy"`
	Pools  map[string]Seen `json:"pools"`
}

// Format is that of the Observations that this program writes and reads.
const Format = 2

// Seen is one pool's traffic since the server started.
type Seen struct {
	ledger.Observed
	Requests [ledger.NumPriorities]uint64 `json:"requests"`
	// Shed and TooLarge were really refused. Oversized were let in by shadow mode.
	Shed      uint64 `json:"shed"`
	TooLarge  uint64 `json:"too_large"`
	Oversized uint64 `json:"oversized"`
	Undecoded uint64 `json:"undecoded"`
	Replicas  int64  `json:"replicas"`
}

// Observe reads a server's pools. Paths, and a policy that may hold secrets, go only to a local caller.
func Observe(set *pools.Set, local bool) Observation {
	o := Observation{Format: Format, Pools: map[string]Seen{}}
	if p := set.View().Policy; local || !p.MayHoldSecrets() {
		o.Policy = &p.Text
	}
	for pool := range set.Observed() {
		seen := NewSeen(pool.Observed, &pool.Counts)
		if !local {
			seen.Routes = nil
		}
		if pool.Fleet != nil {
			seen.Replicas = pool.Fleet.Replicas
		}
		o.Pools[pool.Policy.Name] = seen
	}
	return o
}

// NewSeen sums up a pool's figures. It assumes one replica, so the caller sets Replicas for a shared pool.
func NewSeen(observed ledger.Observed, counts *ledger.Counts) Seen {
	seen := Seen{Observed: observed, Undecoded: counts.Undecoded, Replicas: 1}
	for _, p := range ledger.Priorities {
		var refused uint64
		for _, byResource := range counts.Shed[p] {
			refused += byResource[ledger.Requests] + byResource[ledger.Bytes]
		}
		tooLarge := counts.Shed[p][ledger.TooLarge][ledger.Bytes]
		seen.Requests[p] = counts.Admitted[p] + counts.Cancelled[p] + refused - counts.Revoked[p]
		seen.Shed += refused - tooLarge
		seen.TooLarge += tooLarge
		seen.Oversized += counts.Shadowed[p][ledger.TooLarge][ledger.Bytes]
	}
	return seen
}

// total adds up what several replicas have seen of a pool. Of their peaks it keeps the highest.
func total(replicas []Seen) (all Seen) {
	for i := range replicas {
		s := &replicas[i]
		for p, n := range s.Requests {
			all.Requests[p] += n
		}
		all.Shed, all.TooLarge, all.Oversized = all.Shed+s.Shed, all.TooLarge+s.TooLarge, all.Oversized+s.Oversized
		all.Peak, all.Largest, all.Heaviest = all.Peak.Max(s.Peak), max(all.Largest, s.Largest), max(all.Heaviest, s.Heaviest)
		all.Last, all.Replicas, all.Parked = max(all.Last, s.Last-s.First), max(all.Replicas, s.Replicas), max(all.Parked, s.Parked)
		all.Undecoded += s.Undecoded
		all.Knee, all.Routes = max(all.Knee, s.Knee), append(all.Routes, s.Routes...)
	}
	return all
}

// count gives the number of requests, and the lowest priority among them.
func (s *Seen) count() (requests uint64, lowest ledger.Priority) {
	for _, p := range ledger.Priorities {
		requests += s.Requests[p]
		if s.Requests[p] > 0 {
			lowest = p
		}
	}
	return requests, lowest
}
