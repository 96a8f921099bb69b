package ledger

import "time"

// A Waker is told to call Poll. Wake runs on any goroutine, outside the lock, and must not
// block. It may come when there is nothing new, or after the release.
type Waker interface{ Wake() }

// Reservation is one slot and some bytes, held until Release. It must not be copied, and
// only one of its methods may run at a time.
type Reservation struct {
	pool  *Pool
	entry Entry
}

// A Verdict is the state of the last Reserve or Resize: granted, refused or still waiting.
type Verdict struct {
	// Until, if not 0, is when the wait ends. Poll then, or when woken.
	Until time.Duration
	// Err is a ShedError if the room was refused, and nil if it was granted.
	Err error
	// Evicted asks for a stalled request to be ended, or else marked as not stalled.
	Evicted bool
	// EvictedFor is what the other request lacked.
	EvictedFor Resource
}

// Reserve asks for a slot and the request's bytes, in an unused r. A refusal holds nothing.
func (p *Pool) Reserve(r *Reservation, req Request, now time.Duration) Verdict {
	r.pool, r.entry.Request = p, req
	now = p.lock(now)
	defer p.unlock()
	p.book.Admit(&r.entry, now)
	return r.askedLocked(now)
}

// Resize changes the bytes held. Growth may wait or be refused, and the reservation must
// still be released after a refusal. Shrinking does neither.
func (r *Reservation) Resize(bytes int64, now time.Duration) Verdict {
	now = r.pool.lock(now)
	defer r.pool.unlock()
	r.pool.book.Resize(&r.entry, bytes, now)
	return r.askedLocked(now)
}

// Poll gives the present verdict on the last Reserve or Resize, and ends a wait that has run out.
func (r *Reservation) Poll(now time.Duration) Verdict {
	now = r.pool.lock(now)
	defer r.pool.unlock()
	if v := r.verdictLocked(now); v.Until == 0 || v.Until > now {
		return v
	}
	r.pool.book.Expire(&r.entry, now)
	return r.verdictLocked(now)
}

// StopWaiting is for a caller that cannot wait. It sheds the request, unless its room has just been granted.
func (r *Reservation) StopWaiting(now time.Duration) Verdict {
	now = r.pool.lock(now)
	defer r.pool.unlock()
	r.pool.book.StopWaiting(&r.entry, now)
	return r.verdictLocked(now)
}

// askedLocked gives the first verdict on a Reserve or Resize, and signals [Pool.Shortages] if room was lacking.
func (r *Reservation) askedLocked(now time.Duration) Verdict {
	if e := &r.entry; e.Err != nil || e.Waiting() || e.Shadowed != nil {
		select {
		case r.pool.shortages <- struct{}{}:
		default:
		}
	}
	return r.verdictLocked(now)
}

func (r *Reservation) verdictLocked(now time.Duration) Verdict {
	e := &r.entry
	e.asleep = e.Waiting()
	if !e.asleep {
		return Verdict{Err: e.Err, Evicted: e.evicting != Amount{}, EvictedFor: e.evictedFor}
	}
	left, _ := r.pool.book.Patience(e, now)
	return Verdict{Until: max(now+left, 1)}
}

// Release gives the reservation back, or ends its wait. It is safe to call twice.
func (r *Reservation) Release(now time.Duration) {
	now = r.pool.lock(now)
	defer r.pool.unlock()
	r.entry.asleep = false
	r.pool.book.Release(&r.entry, now)
}

// Abandon is Release for a request that has ended with no answer from the service. If its
// room stays reserved for now, it returns the AbandonedWork that holds it.
func (r *Reservation) Abandon(now time.Duration) *AbandonedWork {
	now = r.pool.lock(now)
	defer r.pool.unlock()
	r.entry.asleep = false
	return r.pool.book.Abandon(&r.entry, now)
}

// ReleaseAbandoned frees abandoned work whose request turns out to have been answered. It is safe to call late.
func (p *Pool) ReleaseAbandoned(work *AbandonedWork, now time.Duration) {
	now = p.lock(now)
	defer p.unlock()
	p.book.ReleaseAbandoned(work, now)
}

// SetProgress records a step of the request.
func (r *Reservation) SetProgress(step Progress, now time.Duration) {
	now = r.pool.lock(now)
	defer r.pool.unlock()
	r.pool.book.SetProgress(&r.entry, step, now)
}

// SetStalled says whether the body has stopped coming. If it has, and another request
// lacks room, this one is evicted.
func (r *Reservation) SetStalled(stalled bool, now time.Duration) {
	now = r.pool.lock(now)
	defer r.pool.unlock()
	r.pool.book.SetStalled(&r.entry, stalled, now)
}

// Refuse records that the caller refuses a request that holds nothing. In shadow mode it reports false.
func (p *Pool) Refuse(req Request, why ShedError) (enforced bool) {
	return (&Reservation{pool: p, entry: Entry{Request: req}}).Revoke(why)
}

// Revoke records that the caller refuses a request after its admission. In shadow
// mode it reports false, and the request should carry on.
func (r *Reservation) Revoke(why ShedError) (enforced bool) {
	r.pool.lock(0)
	defer r.pool.unlock()
	return r.pool.book.Refuse(&r.entry, why)
}

// RevokeAsTooLarge is Revoke for a body that has outgrown a limit. See [Request.MaxBody].
func (r *Reservation) RevokeAsTooLarge(maxBody int64) (enforced bool) {
	r.pool.lock(0)
	defer r.pool.unlock()
	r.entry.MaxBody = maxBody
	return r.pool.book.Refuse(&r.entry, ErrTooLarge)
}

// Shadowed is the refusal that the request would have had outside shadow mode, or nil. It must not be called during a wait.
func (r *Reservation) Shadowed() *ShedError { return r.entry.Shadowed }

// Guessed reports whether the admission reserved the request's Guess. It must not be called during a wait.
func (r *Reservation) Guessed() bool { return r.entry.guessed > 0 }

// Attention is how closely to follow the request. It must not be called during a wait.
func (r *Reservation) Attention() Attention { return r.entry.attention }

// BytesShort reports that the request's first growth may well have to wait. It must not be called during a wait.
func (r *Reservation) BytesShort() bool { return r.entry.bytesShort }

// RecordSize records the size of the body, or of one message, before any scale. It must not be called during a wait.
func (r *Reservation) RecordSize(bytes int64) { r.entry.size = max(r.entry.size, bytes) }
