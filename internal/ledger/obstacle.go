package ledger

// An obstacle is what keeps a request out, for the metrics and the status page.
type obstacle struct {
	resource Resource
	bound    Bound
}

// obstacleTo says what to blame for a wait. A waiter can be shed in the moment after room has come free,
// when it lacks nothing. It is then blamed on what made it wait.
func (b *Book) obstacleTo(w *waiter) obstacle {
	if b.lacksSlot(w) || b.lacksBytes(w) {
		return b.obstacleNow(w)
	}
	return w.onJoining
}

// obstacleNow names the pool's own limit if that is reached, even if a threshold or a tenant's cap is too.
func (b *Book) obstacleNow(w *waiter) obstacle {
	s, t, used := &b.settings, w.entry.tenant, b.counted(b.settings.Shadow)
	resource, full, capped := Bytes, used.Bytes+w.need.Bytes > s.Limit.Bytes, t.bytesCapped
	if b.lacksSlot(w) {
		resource, full, capped = Requests, used.Requests >= s.Limit.Requests, t.slotsCapped
	} else if !b.lacksBytes(w) {
		return obstacle{Bytes, LargerBody}
	}
	switch {
	case full:
		return obstacle{resource, PoolLimit}
	case capped:
		return obstacle{resource, TenantCap}
	}
	return obstacle{resource, Threshold}
}

// awaited says which resources the pool is short of for its waiters. To stay cheap, it looks only at each
// priority's first waiter of each kind. New requests that wait for their tenant's cap are not among them.
// Any body that waits to grow counts as lacking bytes.
func (b *Book) awaited() (lacked [NumResources]bool) {
	lacked[Bytes] = len(b.queue.topUps) > 0
	for p := range b.queue.levels {
		for kind := range numQueuedKinds {
			if w := b.queue.levels[p].head(kind); w != nil {
				lacked[b.obstacleTo(w).resource] = true
			}
		}
	}
	return lacked
}
