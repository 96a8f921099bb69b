package fleet

import (
	"math"

	"plimsoll/internal/ledger"
)

// A quota is one quantity that the replicas divide. Each resource has six: its limit, and
// then each priority's ceiling, from critical down. The ceilings are leased too, so that a
// threshold is a percentage of the whole fleet's limit rather than of one replica's share.
const (
	quotasPerResource = 1 + ledger.NumPriorities
	numQuotas         = ledger.NumResources * quotasPerResource
)

// quotas has a value for each quota: those of slots, and then those of bytes.
type quotas [numQuotas]int64

func amountOf(a ledger.Amount, resource int) int64 { return [...]int64{a.Requests, a.Bytes}[resource] }

func toQuotas(limit ledger.Amount, ceilings [ledger.NumPriorities]ledger.Amount) (q quotas) {
	for r := range ledger.NumResources {
		q[r*quotasPerResource] = amountOf(limit, r)
		for p, ceiling := range ceilings {
			q[r*quotasPerResource+1+p] = amountOf(ceiling, r)
		}
	}
	return q
}

func (q quotas) limit() ledger.Amount {
	return ledger.Amount{Requests: q[0], Bytes: q[quotasPerResource]}
}

// ceilings caps each priority's ceiling at the one above it, as the ledger requires.
func (q quotas) ceilings() (c [ledger.NumPriorities]ledger.Amount) {
	above := q.limit()
	for p := range c {
		above = ledger.Amount{Requests: min(above.Requests, q[1+p]), Bytes: min(above.Bytes, q[quotasPerResource+1+p])}
		c[p] = above
	}
	return c
}

// atLeast raises every quota to a.
func (q quotas) atLeast(a ledger.Amount) quotas {
	for i := range q {
		q[i] = max(q[i], amountOf(a, i/quotasPerResource))
	}
	return q
}

func (q quotas) within(most quotas) quotas {
	for i := range q {
		q[i] = min(q[i], most[i])
	}
	return q
}

// A report is what a replica tells the others. The store gives each the sum of the others' reports.
type report struct {
	demand [ledger.NumResources][ledger.NumPriorities]int64
	// reserved is what it needs on top of its fair part, for its idle slot or for a claim.
	reserved quotas
}

// A fleetView is what the store last told this replica about the fleet.
type fleetView struct {
	replicas   int64
	limit      ledger.Amount // the lowest in any replica's policy
	others     report
	hasClaim   bool // the store has accepted this replica's claim
	relearning bool // the store may have lost leases, and not yet heard from everyone
}

// A plan is the share that a replica should have, and what it will report to the others.
type plan struct {
	report
	total    quotas // the whole fleet's
	entitled quotas // this replica's part, rounded down
	want     quotas // the same, but rounded up if it has more demand; the store grants that only if it is spare
	// claim is the priority of a waiter that is too large for this replica's part, or noClaim. The
	// store lets one replica at a time claim room for such a waiter, so that they do not block each other.
	claim int
}

const noClaim = -1

// An idle replica keeps one slot only if the limit has this many for each other replica.
// Idle slots then cost a busy replica at most a tenth of the limit.
const slotsPerIdleReplica = 10

// divide works out this replica's plan. Every replica does the same for itself, from its own demand and
// the others' reports. Reports can be stale, so the plans may add up to more than the limit, but the
// store never grants more.
//
// Each quota is divided separately:
//
//  1. What the other replicas have reserved is set aside.
//  2. From the highest priority down, each is allotted its demand across the fleet, until the running
//     total reaches that priority's ceiling. The replicas share an allotment in proportion to their demand.
//  3. What is left is split evenly. A draining replica takes none of it.
//  4. The result is raised to a minimum: the idle slot, or room for a claimed waiter.
//     The amount of that rise is what this replica reports as reserved.
//
// For example, two replicas share 60 slots, and have critical demand for 30 and 10.
// Step 2 allots them 30 and 10, and step 3 adds 10 to each.
func (v *fleetView) divide(thresholds ledger.Thresholds, demand *ledger.Demand, draining bool) plan {
	p := plan{total: toQuotas(v.limit, thresholds.Ceilings(v.limit)), claim: noClaim}
	// An idle replica keeps one slot and its part of the bytes, so that its next request need not wait.
	idleShare := ledger.Amount{}
	if !draining && slotsPerIdleReplica*(v.replicas-1) <= v.limit.Requests {
		idleShare = ledger.Amount{Requests: 1, Bytes: v.limit.Bytes / v.limit.Requests}
	}
	for r := range ledger.NumResources {
		limit, ceilings := p.total[r*quotasPerResource], p.total[r*quotasPerResource+1:]
		for priority, d := range demand.Wanted {
			p.demand[r][priority] = min(amountOf(d, r), limit)
		}
		for level := range quotasPerResource {
			// Level 0 is the limit itself. It applies to every priority, so it goes with the highest.
			i, quotaPriority := r*quotasPerResource+level, ledger.Priority(max(level-1, 0))
			if level > 0 && !v.hasRoomFor(r, quotaPriority, &p) {
				continue
			}
			room := float64(p.total[i] - v.others.reserved[i])
			var allotted, myPart, myDemand float64
			for priority, own := range p.demand[r] {
				if fleetDemand := float64(own + v.others.demand[r][priority]); fleetDemand > 0 {
					allotment := max(min(fleetDemand, min(float64(ceilings[priority]), room)-allotted), 0)
					allotted += allotment
					myPart += allotment * float64(own) / fleetDemand
					myDemand += float64(own)
				}
			}
			if !draining {
				myPart += max(room-allotted, 0) / float64(v.replicas)
			}

			var minimum int64
			if p.total[i] == limit { // a ceiling below the limit gets no idle slot
				minimum = amountOf(idleShare, r)
			}
			// A ceiling is capped by those above it. So the first waiter needs room
			// in the limit, in its own priority's ceiling and in every higher one.
			need := min(amountOf(demand.Need, r), p.total[i])
			if quotaPriority <= demand.First && float64(need) > myPart && v.hasRoomFor(r, demand.First, &p) {
				p.claim = int(demand.First)
				if v.hasClaim {
					minimum = max(minimum, need)
				}
			}
			p.reserved[i] = max(minimum-int64(myPart), 0)
			p.entitled[i] = max(int64(myPart), minimum)
			p.want[i] = p.entitled[i]
			if myDemand > float64(p.entitled[i]) {
				p.want[i] = max(int64(math.Ceil(myPart)), minimum)
			}
		}
	}
	return p
}

// hasRoomFor reports whether the fleet's demand at higher priorities leaves any room under this priority's ceiling.
func (v *fleetView) hasRoomFor(resource int, priority ledger.Priority, p *plan) bool {
	ceilings, above := p.total[resource*quotasPerResource+1:], int64(0)
	for higher := range priority {
		above = min(above+p.demand[resource][higher]+v.others.demand[resource][higher], max(ceilings[higher], above))
	}
	return above < ceilings[priority]
}
