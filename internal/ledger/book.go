package ledger

import (
	"context"
	"time"
)

// Request is what a caller asks a pool for.
type Request struct {
	Priority Priority
	Bytes    int64
	// Caller, if set, is told when the request has to wait.
	Caller Caller
}

// Entry is one request's line in a Book, from its arrival to its release.
type Entry struct {
	Request
	// Err is the outcome of the last Admit or Resize, once it is no longer waiting.
	Err error

	held     Amount
	hadBytes bool
	arrival  uint64
	since    time.Duration // when it was admitted
	waiter   *waiter
	wake     chan struct{} // the Pool's
}

// Waiting reports whether the last Admit or Resize is still undecided.
func (e *Entry) Waiting() bool { return e.waiter != nil }

// Book is a pool's accounts. Times are measured from any fixed moment. It is not
// safe for concurrent use.
type Book struct {
	// Decided and Sheds gather the waits that have ended and the refusals, until
	// the Book's user empties them.
	Decided []*Entry
	Sheds   []Shed

	settings Settings
	used     Amount
	holders  int // entries that hold bytes
	arrivals uint64
	draining bool
	queue    queue
	counts   Counts
}

// NewBook opens empty accounts.
func NewBook(s Settings) *Book {
	b := &Book{}
	b.queue.init()
	b.Configure(s, 0)
	return b
}

// Configure changes the settings. It evicts nobody: a lower limit takes effect as
// requests finish.
func (b *Book) Configure(s Settings, now time.Duration) {
	s.Max = Amount{max(s.Max.Requests, 1), max(s.Max.Bytes, 1)}
	shrank := s.Max.Bytes < b.settings.Max.Bytes
	b.settings = s
	if shrank {
		for _, w := range b.queue.waiters() {
			if w.entry.held.Bytes+w.need.Bytes > s.Max.Bytes {
				b.shed(w, TooLarge)
			}
		}
	}
	b.dispatch(now)
}

// Admit asks for a slot and e's bytes.
func (b *Book) Admit(e *Entry, now time.Duration) {
	b.arrivals++
	e.arrival = b.arrivals
	w := waiter{entry: e, need: Amount{1, b.clamp(e.Bytes)}}
	if w.need.Bytes > 0 {
		w.lane = slotAndBytes
	}
	b.ask(w, now)
}

// Resize changes the bytes that e holds. Only growth can wait or fail, and a failure
// leaves e holding what it held.
func (b *Book) Resize(e *Entry, bytes int64, now time.Duration) {
	if e.Err = nil; e.held.Requests == 0 || e.Waiting() {
		e.Err = context.Canceled
		return
	}
	bytes = max(bytes, 0)
	if bytes > e.held.Bytes {
		bytes = max(b.clamp(bytes), e.held.Bytes)
	}
	more := Amount{Bytes: bytes - e.held.Bytes}
	switch {
	case more.Bytes <= 0:
		b.charge(e, more)
		b.dispatch(now)
	case e.hadBytes:
		b.ask(waiter{entry: e, need: more, lane: topUp}, now)
	default:
		b.ask(waiter{entry: e, need: more, lane: firstBytes}, now)
	}
}

// Expire sheds e, if it is still waiting, for having waited too long.
func (b *Book) Expire(e *Entry, now time.Duration) {
	if e.Waiting() {
		b.shed(e.waiter, Timeout)
		b.dispatch(now)
	}
}

// Cancel ends e's wait, if it is still waiting.
func (b *Book) Cancel(e *Entry, now time.Duration) {
	if !e.Waiting() {
		return
	}
	if e.held.Requests == 0 {
		b.counts.Cancelled[e.Priority]++
	}
	b.decide(e.waiter, context.Canceled)
	b.dispatch(now)
}

// Release gives back all that e holds. A second call does nothing.
func (b *Book) Release(e *Entry, now time.Duration) {
	b.Cancel(e, now)
	if e.held.Requests == 0 {
		return
	}
	b.counts.Hold.observe(&TimeBounds, int64(now-e.since))
	b.counts.Weight.observe(&SizeBounds, e.held.Bytes)
	b.charge(e, Amount{}.Minus(e.held))
	b.dispatch(now)
}

// Refuse records a refusal of e, which keeps what it holds until its release.
func (b *Book) Refuse(e *Entry, why ShedError) {
	b.counts.Shed[e.Priority][why.Reason][why.Resource]++
	if e.held.Requests > 0 {
		b.counts.Revoked[e.Priority]++
	}
	b.Sheds = append(b.Sheds, Shed{why, e.Priority, b.Utilization()})
}

// Drain sheds every waiter, and from now on whatever does not fit at once.
func (b *Book) Drain() {
	b.draining = true
	for _, w := range b.queue.waiters() {
		b.shed(w, Draining)
	}
}

// Utilization is the percentage in use of the fuller resource.
func (b *Book) Utilization() float64 { return 100 * b.used.shareOf(b.settings.Limit) }

// Snapshot copies the state.
func (b *Book) Snapshot() Snapshot {
	return Snapshot{Settings: b.settings, Used: b.used, Queued: b.queue.length, Counts: b.counts}
}

func (b *Book) clamp(bytes int64) int64 { return min(max(bytes, 0), b.settings.Max.Bytes) }

// ask takes the wish by value so that one met at once costs no allocation.
func (b *Book) ask(wish waiter, now time.Duration) {
	wish.since = now
	if b.queue.empty() && !b.lacksSlot(&wish) && !b.lacksBytes(&wish) {
		b.grant(&wish, now)
		return
	}
	w := new(wish)
	b.arrivals++
	w.arrival, w.entry.waiter = b.arrivals, w
	b.queue.add(w)
	b.dispatch(now)
	switch {
	case !w.entry.Waiting():
		return
	case b.draining:
		b.shed(w, Draining)
	case w.lane != topUp && b.queue.length > b.settings.QueueSize:
		b.shed(b.queue.last(), QueueFull)
	default:
		return
	}
	b.dispatch(now)
}

func (b *Book) grant(w *waiter, now time.Duration) {
	e := w.entry
	b.charge(e, w.need)
	if w.need.Requests > 0 {
		e.since = now
		b.counts.Admitted[e.Priority]++
		b.counts.Wait.observe(&TimeBounds, int64(now-w.since))
	}
}

// charge is the one place where the use changes.
func (b *Book) charge(e *Entry, change Amount) {
	if e.held.Bytes > 0 {
		b.holders--
	}
	e.held, b.used = e.held.Plus(change), b.used.Plus(change)
	if e.held.Bytes > 0 {
		b.holders++
		e.hadBytes = true
	}
}

func (b *Book) shed(w *waiter, reason Reason) {
	why := ShedError{reason, Bytes}
	if reason != TooLarge && b.lacksSlot(w) {
		why.Resource = Requests
	}
	b.Refuse(w.entry, why)
	b.decide(w, why)
}

func (b *Book) decide(w *waiter, outcome error) {
	b.queue.remove(w)
	w.entry.waiter, w.entry.Err = nil, outcome
	b.Decided = append(b.Decided, w.entry)
}
