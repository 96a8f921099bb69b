package ledger

import "slices"

func (m *model) setStalled(r *modelRequest, stalled bool) {
	if !stalled {
		r.stalledTurn, r.evicted = 0, Amount{}
	} else if r.stalledTurn == 0 && r.evicted == (Amount{}) && !r.waiting() {
		r.stalledTurn = m.turn()
	}
	m.settle()
}

// firstForSlot is the first waiter that a slot could let in. A body at or behind short is not one.
func (m *model) firstForSlot(short *modelRequest) *modelRequest {
	blocked := false
	for _, r := range m.order() {
		if blocked = blocked || r == short; r.need.Requests > 0 && (r.need.Bytes == 0 || !blocked) {
			return r
		}
	}
	return nil
}

// evictFor ends the longest stalled, no more than are needed, and none if that would not let w in.
func (m *model) evictFor(w *modelRequest) {
	if w == nil {
		return
	}
	with := m.used().Plus(w.need)
	full := w.need.Requests > 0 && with.Requests > m.Limit.Requests || w.need.Bytes > 0 && with.Bytes > m.Limit.Bytes
	victims := m.where(func(r *modelRequest) bool { return r.stalledTurn > 0 && (full || r.Priority >= w.Priority) })
	enough := func(victims []*modelRequest) bool {
		used := m.used()
		for _, r := range m.requests {
			if used = used.Minus(r.evicted); slices.Contains(victims, r) {
				used = used.Minus(r.held)
			}
		}
		return !m.noRoom(w, used).any()
	}
	if !enough(victims) {
		return
	}
	// Spare each one that the rest can do without, the latest to stall first.
	slices.SortFunc(victims, func(a, b *modelRequest) int { return a.stalledTurn - b.stalledTurn })
	for i := range slices.Backward(victims) {
		if rest := slices.Delete(slices.Clone(victims), i, i+1); enough(rest) {
			victims = rest
		}
	}
	for _, r := range victims {
		r.stalledTurn, r.evicted = 0, r.held
		m.reached["eviction"]++
	}
}
