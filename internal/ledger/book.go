package ledger

import (
	"container/list"
	"context"
	"time"

	"plimsoll/internal/ledger/capacity"
)

// Book is a pool's accounts. Times are measured from any fixed moment. It is not
// safe for concurrent use.
type Book struct {
	// These collect the results of each call. The caller acts on them and empties them.
	Decided []*Entry // their waits have ended
	Evicted []*Entry // stalled, and in another's way
	Sheds   []Shed

	settings Settings
	account
	anonymous             tenant
	tenants               map[string]*tenant
	stalled               list.List     // of *Entry
	evicting              Amount        // what evicted entries are about to give back
	overtaken             int64         // bytes held by bodies that passed a larger one
	guessed               int64         // bytes held for bodies whose size is not known yet
	now                   time.Duration // of the event being handled
	holders               int           // entries that hold bytes
	arrivals              uint64
	draining, drainingAll bool
	queue                 queue
	meanHold              mean // how long recent requests that ended well held their slots
	times                 responseTimes
	abandoned             abandonedSet
	attention             attention
	// finishing has, for each priority, the one growing body that may pass its threshold.
	finishing [NumPriorities]*Entry
	observer  Observer
}

// NewBook opens empty accounts.
func NewBook(s Settings, o Observer) *Book {
	b := &Book{tenants: map[string]*tenant{}, observer: o}
	b.queue.init()
	b.Configure(s, 0)
	return b
}

// Configure changes the settings. It evicts nobody: a lower limit takes effect as
// requests finish.
func (b *Book) Configure(s Settings, now time.Duration) {
	s.Max = Amount{max(s.Max.Requests, 1), max(s.Max.Bytes, 1)}
	was := b.settings
	b.settings, b.now = s, now
	b.observer.Configured(&b.settings, now)
	if s.Limit != was.Limit || s.TenantCap != was.TenantCap || s.Shadow != was.Shadow {
		b.refreshTenant(&b.anonymous)
		for _, t := range b.tenants {
			b.refreshTenant(t)
		}
	}
	if s.Shadow && !was.Shadow || s.Max.Bytes < was.Max.Bytes {
		for _, w := range b.queue.waiters() {
			if s.Shadow {
				b.decide(w, nil)
				b.grantInShadow(w, now)
			} else if w.entry.held.Bytes+w.need.Bytes > s.Max.Bytes {
				b.shed(w, TooLarge)
			}
		}
	}
	if s.Linger != was.Linger {
		b.expireAbandoned(now)
	}
	b.dispatch(now)
}

// Admit asks for a slot and e's bytes.
func (b *Book) Admit(e *Entry, now time.Duration) {
	if e.Oversized && b.Refuse(e, ErrTooLarge) {
		e.Err = ErrTooLarge
		return
	}
	b.arrivals++
	e.arrival, e.arrived, e.tenant = b.arrivals, now, b.tenantFor(e.Tenant)
	w := waiter{entry: e, need: Amount{1, b.clamp(e.Bytes)}}
	if w.need.Bytes > 0 {
		w.kind = slotAndBytes
	}
	b.observer.Arrived(e.Priority, !e.tenant.slotsCapped && b.lacksSlot(&w))
	b.ask(w, now)
}

// Resize changes the bytes that e holds. Only growth can wait or fail, and a failure
// leaves e holding what it held.
func (b *Book) Resize(e *Entry, bytes int64, now time.Duration) {
	e.Err = nil
	if e.held.Requests == 0 || e.Waiting() {
		e.Err = context.Canceled
		return
	}
	bytes = max(bytes, 0)
	// Growth is refused instead of clamped, since a clamp would leave real bytes uncounted. What e
	// already holds is always allowed, as the limit may have been lowered since its admission.
	if bytes > max(e.held.Bytes, b.settings.Max.Bytes) && b.Refuse(e, ErrTooLarge) {
		e.Err = ErrTooLarge
		return
	}
	b.endGuess(e)
	more := Amount{Bytes: bytes - e.held.Bytes}
	if more.Bytes <= 0 {
		b.endGrowth(e)
		b.charge(e, more)
		b.dispatch(now)
		return
	}
	// A request that holds no bytes brings new work, such as a stream's next message, so it queues like a new request.
	w := waiter{entry: e, need: more, kind: firstBytes}
	if e.held.Bytes > 0 {
		w.kind = topUp
	}
	b.unstall(e)
	b.ask(w, now)
}

// endGrowth lets another body of e's priority be the one that may pass its threshold.
func (b *Book) endGrowth(e *Entry) {
	if b.finishing[e.Priority] == e {
		b.finishing[e.Priority] = nil
	}
}

// Patience is how long e may wait from now, and the reason for its refusal after that.
func (b *Book) Patience(e *Entry, now time.Duration) (time.Duration, Reason) {
	since := e.waiter.since
	if deadline := e.waiter.deadline; deadline != 0 && deadline < since+b.settings.QueueWait {
		return deadline - now, Deadline
	}
	return since + b.settings.QueueWait - now, Timeout
}

// Expire sheds e, if it is still waiting, for having run out of patience.
func (b *Book) Expire(e *Entry, now time.Duration) {
	if !e.Waiting() {
		return
	}
	b.now = now
	_, reason := b.Patience(e, now)
	if reason == Timeout && e.waiter.kind != topUp {
		b.checkStanding(&b.queue.levels[e.Priority], now)
	}
	b.shed(e.waiter, reason)
	b.dispatch(now)
}

// Cancel ends e's wait, if it is still waiting.
func (b *Book) Cancel(e *Entry, now time.Duration) {
	if !e.Waiting() {
		return
	}
	if e.held.Requests == 0 {
		b.observer.Cancelled(e)
		b.recordWaiterEnd(e, true, now)
	}
	b.now = now
	b.decide(e.waiter, context.Canceled)
	b.dispatch(now)
}

// Release gives back all that e holds. A second call does nothing.
func (b *Book) Release(e *Entry, now time.Duration) {
	b.Cancel(e, now)
	if e.held.Requests == 0 {
		return
	}
	b.finish(e, now)
	b.charge(e, Amount{}.Minus(e.held))
	b.forgetIfIdle(e.tenant)
	b.dispatch(now)
}

// longestHoldInWaits caps each time that goes into meanHold, as a multiple of Settings.QueueWait. Otherwise one
// long stream would make the whole queue look too slow to serve.
const longestHoldInWaits = 2

// finish records the end of an admitted request. It leaves the caller to free or keep its room.
func (b *Book) finish(e *Entry, now time.Duration) {
	b.observer.Finished(e, now)
	if e.outcome == capacity.Good {
		b.meanHold.add(min(now-e.since, longestHoldInWaits*b.settings.QueueWait))
	}
	if e.waited {
		b.recordWaiterEnd(e, e.outcome == capacity.Abandoned, now)
	}
	b.unstall(e)
	b.endGuess(e)
	b.endGrowth(e)
}

// Utilization is the percentage in use of the fuller resource.
func (b *Book) Utilization() float64 { return 100 * b.reportedUse().shareOf(b.settings.Limit) }

func (b *Book) clamp(bytes int64) int64 {
	if b.settings.Shadow {
		return max(bytes, 0) // shadow mode reports the true demand
	}
	return min(max(bytes, 0), b.settings.Max.Bytes)
}

// ask grants, queues or sheds a request for room. It takes the waiter by value, so that one that is granted at once
// costs no allocation.
func (b *Book) ask(asked waiter, now time.Duration) {
	asked.since = now
	if b.settings.Shadow {
		b.grantInShadow(&asked, now)
		return
	}
	if b.queue.empty() && !b.lacksSlot(&asked) && !b.lacksBytes(&asked) {
		b.grant(&asked, now)
		return
	}
	w := new(asked)
	w.onJoining = b.obstacleNow(w)
	// There is no use in admitting it with less than its usual time left. The least is 1 ns, since 0 means no deadline.
	if e := w.entry; e.Deadline != 0 && !e.hadBytes {
		w.deadline = max(e.arrived+e.Deadline-b.times.typical(e), 1)
	}
	b.arrivals++
	w.arrival, w.entry.waiter = b.arrivals, w
	b.now = now
	if w.kind != topUp {
		b.beforeEnqueue(&b.queue.levels[w.entry.Priority], now)
	}
	b.queue.add(w)
	b.observer.Demanded(w.entry.Priority, w.need)
	b.dispatch(now)
	if !w.entry.Waiting() {
		return
	}
	b.observer.Lacked(b.obstacleTo(w).resource)
	switch {
	case b.drains(w):
		b.shed(w, Draining)
	case w.kind != topUp && b.queue.length > b.settings.QueueSize:
		last := b.queue.nextToShed()
		b.checkStanding(&b.queue.levels[last.entry.Priority], now)
		b.shed(last, QueueFull)
	default:
		return
	}
	b.dispatch(now)
}

func (b *Book) grant(w *waiter, now time.Duration) {
	e := w.entry
	if w.kind == topUp && b.pastThreshold(w) && b.finishing[e.Priority] == nil {
		b.finishing[e.Priority] = e
	}
	b.charge(e, w.need)
	if w.overtaking {
		e.overtook = w.need.Bytes
		b.overtaken += e.overtook
	}
	if w.need.Requests > 0 {
		b.reserveGuess(e)
		e.since, e.delivered, e.waited = now, now, now > w.since
		e.attention, e.bytesShort = b.attentionFor(e, now), e.MayGrowTo > 0 && b.bytesShort(e)
		b.observer.Admitted(e, now-w.since, now)
	}
}

// charge changes what a live request holds, and its priority's demand with it. Abandoned work is not demand, so it
// calls changeUse directly.
func (b *Book) charge(e *Entry, change Amount) {
	b.observer.Demanded(e.Priority, change)
	b.changeUse(e, change)
}

// changeUse is the one place where the use changes.
func (b *Book) changeUse(e *Entry, change Amount) {
	if e.held.Bytes > 0 {
		b.holders--
	}
	e.held = e.held.Plus(change)
	b.account.charge(change, e.Shadowed != nil)
	e.tenant.charge(change, e.Shadowed != nil)
	b.observer.Used(b.reportedUse(), b.used, e.tenant.used.Minus(e.tenant.abandoned))
	b.refreshTenant(e.tenant)
	if freed := e.overtook - e.held.Bytes; freed > 0 {
		e.overtook, b.overtaken = e.held.Bytes, b.overtaken-freed
	}
	if e.held.Bytes > 0 {
		b.holders++
		e.hadBytes = true
	}
}

// decide takes w out of the queue and reports the outcome. If that is nil, the caller must grant w.
func (b *Book) decide(w *waiter, outcome error) {
	b.queue.remove(w)
	b.abandoned.lastWait = b.now
	b.observer.Demanded(w.entry.Priority, Amount{}.Minus(w.need))
	if l := &b.queue.levels[w.entry.Priority]; w.kind != topUp && l.all.Len() == 0 {
		l.emptied = b.now
	}
	w.entry.waiter, w.entry.Err = nil, outcome
	b.Decided = append(b.Decided, w.entry)
	if outcome != nil {
		b.forgetIfIdle(w.entry.tenant)
	}
}
