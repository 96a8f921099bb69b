package fleet

import (
	"math"

	"plimsoll/internal/ledger"
)

// A lane is one quantity that the replicas divide: for each resource, the limit and
// the five ceilings under it. Leasing the ceilings too is what makes a threshold a
// percentage of the whole fleet's limit.
const (
	levels   = 1 + ledger.NumPriorities
	numLanes = ledger.NumResources * levels
)

type lanes [numLanes]int64

func part(a ledger.Amount, resource int) int64 { return [...]int64{a.Requests, a.Bytes}[resource] }

func toLanes(limit ledger.Amount, ceilings [ledger.NumPriorities]ledger.Amount) (l lanes) {
	for r := range ledger.NumResources {
		l[r*levels] = part(limit, r)
		for p, ceiling := range ceilings {
			l[r*levels+1+p] = part(ceiling, r)
		}
	}
	return l
}

func (l lanes) limit() ledger.Amount { return ledger.Amount{Requests: l[0], Bytes: l[levels]} }

// ceilings fall with priority, as the ledger requires.
func (l lanes) ceilings() (c [ledger.NumPriorities]ledger.Amount) {
	above := l.limit()
	for p := range c {
		above = ledger.Amount{Requests: min(above.Requests, l[1+p]), Bytes: min(above.Bytes, l[levels+1+p])}
		c[p] = above
	}
	return c
}

// atLeast raises every lane to a.
func (l lanes) atLeast(a ledger.Amount) lanes {
	for i := range l {
		l[i] = max(l[i], part(a, i/levels))
	}
	return l
}

func (l lanes) within(most lanes) lanes {
	for i := range l {
		l[i] = min(l[i], most[i])
	}
	return l
}

// told is what a replica tells the others. The store adds it up.
type told struct {
	demand [ledger.NumResources][ledger.NumPriorities]int64
	// extra is what it needs beyond its part of the demand: something in hand, or a claim.
	extra lanes
}

// outlook is the fleet as one replica last heard of it.
type outlook struct {
	replicas int64
	limit    ledger.Amount // the lowest in any replica's policy
	others   told
	claimant bool // the claim is this replica's
	partial  bool // the store is relearning, and may not have heard from everyone
}

// plan is what a replica should have.
type plan struct {
	told
	cap  lanes // the whole fleet's
	due  lanes
	want lanes // due, or a little more if that is going spare
	// claim is the priority of a waiter that its share is too small for, or -1.
	claim int
}

// divide gives each priority in turn what its threshold allows, among the replicas in
// proportion to their demand, and splits the rest evenly. Every replica does this sum
// for itself. The store sees to it that a stale answer cannot pass the limit.
func (o *outlook) divide(thresholds ledger.Thresholds, demand *ledger.Demand, leaving bool) plan {
	p := plan{cap: toLanes(o.limit, thresholds.Ceilings(o.limit)), claim: -1}
	// A slot's worth in hand spares a quiet replica a wait, if the fleet can afford it.
	inHand := ledger.Amount{}
	if !leaving && 10*(o.replicas-1) <= o.limit.Requests {
		inHand = ledger.Amount{Requests: 1, Bytes: o.limit.Bytes / o.limit.Requests}
	}
	for r := range ledger.NumResources {
		limit, ceilings := p.cap[r*levels], p.cap[r*levels+1:]
		for priority, d := range demand.Wanted {
			p.demand[r][priority] = min(part(d, r), limit)
		}
		for level := range levels {
			i, first := r*levels+level, ledger.Priority(max(level-1, 0))
			if level > 0 && !o.servable(r, first, &p) {
				continue
			}
			room := float64(p.cap[i] - o.others.extra[i])
			var taken, mine, asked float64
			for priority, own := range p.demand[r] {
				if all := float64(own + o.others.demand[r][priority]); all > 0 {
					given := max(min(all, min(float64(ceilings[priority]), room)-taken), 0)
					taken, mine, asked = taken+given, mine+given*float64(own)/all, asked+float64(own)
				}
			}
			if !leaving {
				mine += max(room-taken, 0) / float64(o.replicas)
			}

			var least int64
			if p.cap[i] == limit {
				least = part(inHand, r)
			}
			// The ceilings that bind the first waiter are its own and those above.
			if need := min(part(demand.Need, r), p.cap[i]); first <= demand.First && float64(need) > mine && o.servable(r, demand.First, &p) {
				if p.claim = int(demand.First); o.claimant {
					least = max(least, need)
				}
			}
			p.extra[i] = max(least-int64(mine), 0)
			p.due[i] = max(int64(mine), least)
			if p.want[i] = p.due[i]; asked > float64(p.due[i]) {
				p.want[i] = max(int64(math.Ceil(mine)), least)
			}
		}
	}
	return p
}

// servable reports that more important demand leaves a priority some of its threshold.
func (o *outlook) servable(resource int, priority ledger.Priority, p *plan) bool {
	ceilings, above := p.cap[resource*levels+1:], int64(0)
	for q := range priority {
		above = min(above+p.demand[resource][q]+o.others.demand[resource][q], max(ceilings[q], above))
	}
	return above < ceilings[priority]
}
