// Package advise turns what a server has seen into a policy.
package advise

import (
	"plimsoll/internal/ledger"
	"plimsoll/internal/pools"
)

// Observation is what a server tells advise.
type Observation struct {
	// Policy is the text of the one in force, unless that is withheld.
	Policy *string         `json:"policy"`
	Pools  map[string]Seen `json:"pools"`
}

// Seen is one pool's traffic since the server started.
type Seen struct {
	ledger.Observed
	Requests [ledger.NumPriorities]uint64 `json:"requests"`
	// Shed and TooLarge were really refused. Oversized were let in by shadow mode.
	Shed      uint64 `json:"shed"`
	TooLarge  uint64 `json:"too_large"`
	Oversized uint64 `json:"oversized"`
	Replicas  int64  `json:"replicas"`
}

// Observe reads a server's pools. A policy that may hold secrets goes only to a local caller.
func Observe(set *pools.Set, local bool) Observation {
	o := Observation{Pools: map[string]Seen{}}
	if p := set.View().Policy; local || !p.MayHoldSecrets() {
		o.Policy = &p.Text
	}
	for _, status := range set.Statuses() {
		seen := Seen{Observed: status.Observed, Replicas: 1}
		if status.Fleet != nil {
			seen.Replicas = status.Fleet.Replicas
		}
		for _, p := range ledger.Priorities {
			var refused uint64
			for _, byResource := range status.Shed[p] {
				refused += byResource[ledger.Requests] + byResource[ledger.Bytes]
			}
			tooLarge := status.Shed[p][ledger.TooLarge][ledger.Bytes]
			seen.Requests[p] = status.Admitted[p] + status.Cancelled[p] + refused - status.Revoked[p]
			seen.Shed += refused - tooLarge
			seen.TooLarge += tooLarge
			seen.Oversized += status.Shadowed[p][ledger.TooLarge][ledger.Bytes]
		}
		o.Pools[status.Policy.Name] = seen
	}
	return o
}

// total also finds the lowest priority that came.
func (s *Seen) total() (requests uint64, lowest ledger.Priority) {
	for _, p := range ledger.Priorities {
		if requests += s.Requests[p]; s.Requests[p] > 0 {
			lowest = p
		}
	}
	return requests, lowest
}
