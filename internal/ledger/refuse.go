package ledger

import "time"

// Refuse records a refusal of e, which keeps what it holds until its release. In
// shadow mode it reports false, and e should carry on.
func (b *Book) Refuse(e *Entry, why ShedError) (enforced bool) {
	bound := NoBound
	if why.Reason == TooLarge {
		bound = PoolLimit
		if e.MaxBody > 0 {
			bound = BodyCap
		}
	}
	return b.refuse(e, why, bound, Amount{})
}

func (b *Book) refuse(e *Entry, why ShedError, bound Bound, unmet Amount) (enforced bool) {
	shadow := b.settings.Shadow
	if shadow && e.Shadowed != nil {
		return false // enforcement would have ended it at the first refusal
	}
	b.observer.Refused(e, why, shadow, unmet)
	if shadow {
		e.Shadowed = new(why)
		if e.tenant != nil {
			b.excess, e.tenant.excess = b.excess.Plus(e.held), e.tenant.excess.Plus(e.held)
			b.refreshTenant(e.tenant)
		}
	}
	about := e.Request
	about.Waker = nil // so that whoever keeps a Shed does not keep the exchange
	b.Sheds = append(b.Sheds, Shed{why, about, bound, b.reportedUse(), b.settings.Limit, b.Utilization(), shadow})
	return !shadow
}

// Drain sheds the newcomers that wait, now and from now on. With all, it does the same
// to requests in flight that wait for bytes.
func (b *Book) Drain(all bool, now time.Duration) {
	b.draining, b.drainingAll, b.now = true, b.drainingAll || all, now
	for _, w := range b.queue.waiters() {
		if b.drains(w) {
			b.shed(w, Draining)
		}
	}
	b.dispatch(now)
}

// StopWaiting sheds e, if it is still waiting.
func (b *Book) StopWaiting(e *Entry, now time.Duration) {
	b.now = now
	if e.Waiting() {
		b.shed(e.waiter, NoRoom)
		b.dispatch(now)
	}
}

func (b *Book) drains(w *waiter) bool { return b.drainingAll || b.draining && w.need.Requests > 0 }

func (b *Book) shed(w *waiter, reason Reason) {
	o := b.obstacleTo(w)
	why, bound, unmet := ShedError{reason, o.resource}, o.bound, Amount{}
	switch reason {
	case TooLarge:
		why, bound = ErrTooLarge, PoolLimit
	case QueueFull, NoRoom:
		unmet = w.need
	}
	b.refuse(w.entry, why, bound, unmet)
	b.decide(w, why)
}

// grantInShadow grants w at once, and records a refusal if it does not fit.
func (b *Book) grantInShadow(w *waiter, now time.Duration) {
	if b.lacksSlot(w) || b.lacksBytes(w) {
		o := b.obstacleNow(w)
		b.refuse(w.entry, ShedError{NoRoom, o.resource}, o.bound, Amount{})
	}
	b.grant(w, now)
	if w.entry.Shadowed != nil {
		b.endGrowth(w.entry) // enforcement would have ended it, and let another body finish
	}
}
