package ledger

import (
	"cmp"
	"errors"
	"slices"
)

// settle makes every decision that is due.
func (m *model) settle() {
	m.shedOverloaded()
	for {
		switch next, short := m.next(); {
		case next != nil:
			m.grant(next)
		case m.deadlocked(short):
			growers := m.growers()
			m.shed(growers[len(growers)-1], Deadlock)
		case !m.probe():
			m.evictFor(short)
			m.evictFor(m.firstForSlot(short))
			return
		}
	}
}

// lack says which resources a request cannot have.
type lack struct{ slot, bytes bool }

func (l lack) any() bool      { return l.slot || l.bytes }
func (l lack) or(o lack) lack { return lack{l.slot || o.slot, l.bytes || o.bytes} }

func (m *model) lacks(r *modelRequest) lack { return m.noRoom(r, m.used()).or(m.capped(r)) }

// noRoom judges r against the given use of the pool. A growing body's threshold is left to capped.
func (m *model) noRoom(r *modelRequest, used Amount) lack {
	ceiling, with := m.Ceilings[r.Priority], used.Plus(r.need)
	return lack{
		r.need.Requests > 0 && (used.Requests >= ceiling.Requests || with.Requests > m.Limit.Requests),
		r.need.Bytes > 0 && (used.Bytes >= ceiling.Bytes && !r.growing() || with.Bytes > m.Limit.Bytes),
	}
}

// capped is what r may not have for now. Such a waiter holds up nobody else.
func (m *model) capped(r *modelRequest) lack {
	if r.growing() {
		finishing := m.finishing[r.Priority]
		return lack{bytes: finishing != nil && finishing != r && m.pastThreshold(r)}
	}
	return m.atCap(r, m.usedBy(r.Tenant))
}

func (m *model) atCap(r *modelRequest, used Amount) lack {
	on := m.TenantCap != Amount{}
	return lack{
		on && r.need.Requests > 0 && used.Requests >= m.TenantCap.Requests,
		on && r.need.Bytes > 0 && used.Bytes-r.held.Bytes >= m.TenantCap.Bytes,
	}
}

// pastThreshold judges a growing body by what the others hold.
func (m *model) pastThreshold(r *modelRequest) bool {
	return m.used().Bytes-r.held.Bytes >= m.Ceilings[r.Priority].Bytes || m.atCap(r, m.usedBy(r.Tenant)).bytes
}

// growers is by priority, and then by age.
func (m *model) growers() []*modelRequest {
	growers := m.where((*modelRequest).growing)
	slices.SortStableFunc(growers, func(a, b *modelRequest) int { return cmp.Compare(a.Priority, b.Priority) })
	return growers
}

// queue is the other waiters, by priority and then by how long they have waited.
func (m *model) queue() []*modelRequest {
	queue := m.where((*modelRequest).queued)
	slices.SortFunc(queue, func(a, b *modelRequest) int {
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), a.askedTurn-b.askedTurn)
	})
	return queue
}

// forgetHeads drops a pinned head that no longer waits, or whose tenant has reached its cap.
func (m *model) forgetHeads() {
	for p, r := range m.pinnedHead {
		if r != nil && (!r.queued() || m.capped(r).any()) {
			m.pinnedHead[p] = nil
		}
	}
}

// order is how the waiters stand, without those that are capped.
func (m *model) order() []*modelRequest {
	capped := func(r *modelRequest) bool { return m.capped(r).any() }
	order := slices.DeleteFunc(m.queue(), capped)
	m.forgetHeads()
	rank := func(r *modelRequest) float64 {
		if m.pinnedHead[r.Priority] == r {
			return -1
		}
		return m.usedBy(r.Tenant).shareOf(m.Limit) / r.Tenant.Weight
	}
	slices.SortStableFunc(order, func(a, b *modelRequest) int {
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(rank(a), rank(b)))
	})
	return append(slices.DeleteFunc(m.growers(), capped), order...)
}

// next is the first waiter that may go, and short the first that lacks bytes.
func (m *model) next() (next, short *modelRequest) {
	order := m.order()
	if len(order) > 0 && order[0].growing() {
		if short = order[0]; !m.lacks(short).bytes {
			return short, nil
		}
	}
	for _, p := range Priorities {
		var bodyAhead, firstBytesAhead bool
		for _, r := range order {
			// Of the newcomers with a body only the first has a say, and so too of those that ask for their first bytes.
			body, firstBytes := r.need.Requests > 0 && r.need.Bytes > 0, r.need.Requests == 0
			if r.growing() || r.Priority != p || body && bodyAhead || firstBytes && firstBytesAhead || r.need.Bytes > 0 && short != nil {
				continue
			}
			if lacks := m.lacks(r); !lacks.any() {
				next = cmp.Or(next, r)
			} else if lacks.bytes {
				if short = r; !bodyAhead && !firstBytesAhead {
					m.pinnedHead[p] = r
				}
			}
			bodyAhead, firstBytesAhead = bodyAhead || body, firstBytesAhead || firstBytes
		}
		if r := m.overtaker(p, short); r != nil && (next == nil || slices.Index(order, r) <= slices.Index(order, next)) {
			next, r.overtook = r, r.need.Bytes
			m.reached["overtaking"]++
		}
		if next != nil {
			break
		}
	}
	return next, short
}

// overtaker is the smallest body of a priority, if it may pass head.
//
// Two rules here are stricter than the manual. A body takes at most half of the allowance that
// is left. One that is found at its tenant's cap loses the right to pass for the rest of its wait.
func (m *model) overtaker(p Priority, head *modelRequest) *modelRequest {
	if !m.Overtake || head == nil || head.growing() {
		return nil
	}
	allowance := min(m.Limit.Bytes/8, m.Limit.Bytes-head.need.Bytes, m.Ceilings[head.Priority].Bytes-1)
	for _, r := range m.requests {
		allowance -= min(r.overtook, r.held.Bytes)
	}
	bodies := slices.DeleteFunc(m.queue(), func(r *modelRequest) bool { return r.Priority != p || r.need.Bytes == 0 || r.mayNotPass })
	slices.SortStableFunc(bodies, func(a, b *modelRequest) int { return cmp.Compare(a.need.Bytes, b.need.Bytes) })
	for _, r := range bodies {
		if r.mayNotPass = m.capped(r).any(); r.mayNotPass {
			continue
		}
		if r.need.Bytes < head.need.Bytes && 2*r.need.Bytes <= allowance && !m.lacks(r).any() {
			return r
		}
		break
	}
	return nil
}

// deadlocked reports that every holder of bytes waits for more, and no higher limit can come to help.
func (m *model) deadlocked(short *modelRequest) bool {
	holders := m.where(func(r *modelRequest) bool { return r.held.Bytes > 0 })
	return short != nil && short.growing() && len(m.growers()) == len(holders) && m.used().Bytes+short.need.Bytes > m.Max.Bytes
}

// displaced is the newest waiter of the tenant with the most at the lowest priority.
func (m *model) displaced() (last *modelRequest) {
	queue, most := m.queue(), 0
	counts := map[Tenant]int{}
	for _, r := range queue {
		if r.Priority == queue[len(queue)-1].Priority {
			if counts[r.Tenant]++; counts[r.Tenant] >= most {
				last, most = r, counts[r.Tenant]
			}
		}
	}
	return last
}

// bookDecided is the first waiter that the Book has decided on and the model has not.
func (m *model) bookDecided() *modelRequest {
	for _, e := range m.book.Decided {
		if twins := m.where(func(r *modelRequest) bool { return r.entry == e && r.waiting() }); twins != nil {
			return twins[0]
		}
	}
	return nil
}

// shedOverloaded follows the Book on when a queue stands, which depends on running averages.
// It checks that this one could, and that the right waiter goes.
func (m *model) shedOverloaded() {
	for r := m.bookDecided(); r != nil && isShed(r.entry.Err, Overloaded); r = m.bookDecided() {
		m.forgetHeads()
		stale := slices.DeleteFunc(m.queue(), func(w *modelRequest) bool { return w.Priority != r.Priority || w == m.pinnedHead[w.Priority] })
		switch {
		case len(stale) == 0 || stale[0] != r || r.asked == m.now:
			m.failf("a standing queue shed %+v, which is not its oldest or keeps the whole wait", r)
		case !m.shedEarly && !m.gaveUp[r.Priority]:
			m.failf("a fifo queue of patient clients stands")
		case !m.shedEarly:
			m.reached["fifo queue standing"]++
		}
		m.shed(r, Overloaded)
	}
}

func isShed(err error, reason Reason) bool {
	why, ok := errors.AsType[ShedError](err)
	return ok && why.Reason == reason
}
