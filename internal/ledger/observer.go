package ledger

import (
	"time"

	"plimsoll/internal/ledger/capacity"
)

// An Observer hears what a Book does, and has no say in it.
type Observer interface {
	Configured(s *Settings, now time.Duration)
	// Arrived is for each request that asks for a slot.
	Arrived(p Priority, lacksSlot bool)
	// Lacked is for each Admit or Resize that cannot be granted at once, outside shadow mode.
	Lacked(r Resource)
	Admitted(e *Entry, waited, now time.Duration)
	// Finished is for the end of an admitted request, while it still holds its room.
	Finished(e *Entry, now time.Duration)
	Cancelled(e *Entry)
	// Refused is for each refusal. Unmet is what e needed, if it was given no chance to wait for that.
	Refused(e *Entry, why ShedError, shadow bool, unmet Amount)
	// Demanded is a change in what a priority holds and waits for.
	Demanded(p Priority, change Amount)
	// Used is the use of the pool, and of the tenant concerned, after a change. Counted differs
	// from total only in shadow mode, where total leaves out abandoned work.
	Used(total, counted, tenant Amount)
}

// Stats is the Observer that keeps figures for the metrics, the adaptive limit, the fleet and advise.
type Stats struct {
	used, peak Amount // the peak is since it was last taken
	counts     Counts
	observed   Observed
	demand     demand
	commonest  majority
	// enforced is the configured limit, or nothing in shadow mode.
	enforced Amount
	trial    uint32
	meter    *capacity.Meter // nil until the first request, as it is large
}

// Configured implements Observer, as the methods that follow it do.
func (s *Stats) Configured(settings *Settings, now time.Duration) {
	s.enforced = settings.Max
	if settings.Shadow {
		s.enforced = Amount{}
	}
	if settings.Trial != s.trial && s.meter != nil {
		s.meter.StartTrial(now)
	}
	s.trial = settings.Trial
}

// Arrived counts an arrival.
func (s *Stats) Arrived(p Priority, lacksSlot bool) {
	s.commonest.vote(p)
	if s.meter == nil {
		s.meter = capacity.NewMeter()
	}
	s.meter.Arrive(lacksSlot)
}

// Lacked records that the limit has held a request back.
func (s *Stats) Lacked(r Resource) { s.observed.recordShortage(r, s.enforced) }

// Admitted counts e, and starts to measure it.
func (s *Stats) Admitted(e *Entry, waited, now time.Duration) {
	s.counts.Admitted[e.Priority]++
	if e.Undecoded {
		s.counts.Undecoded++
	}
	s.counts.Wait.observe(&TimeBounds, int64(waited))
	s.observed.recordAdmission(now)
	e.ticket = s.meter.Start(&capacity.Request{Rule: e.Rule, Verb: e.Verb, Path: e.Path, Bytes: e.Bytes}, now)
}

// Finished records how long e was held.
func (s *Stats) Finished(e *Entry, now time.Duration) {
	hold := now - e.since
	s.counts.Hold.observe(&TimeBounds, int64(hold))
	s.counts.Weight.observe(&SizeBounds, e.held.Bytes)
	if e.outcome == capacity.Abandoned {
		s.counts.Unanswered[e.Priority]++
	}
	s.observed.recordEnd(e)
	s.meter.End(e.ticket, e.outcome, e.since, now)
}

// Cancelled counts a waiter that has left.
func (s *Stats) Cancelled(e *Entry) { s.counts.Cancelled[e.Priority]++ }

// Refused counts a refusal.
func (s *Stats) Refused(e *Entry, why ShedError, shadow bool, unmet Amount) {
	if shadow {
		s.counts.Shadowed[e.Priority][why.Reason][why.Resource]++
		return
	}
	s.counts.Shed[e.Priority][why.Reason][why.Resource]++
	if e.held.Requests > 0 {
		s.counts.Revoked[e.Priority]++
	}
	s.demand.refused[e.Priority] = s.demand.refused[e.Priority].Plus(unmet)
}

// Demanded follows the demand and its peaks.
func (s *Stats) Demanded(p Priority, change Amount) { s.demand.change(p, change) }

// Used follows the use and its peaks.
func (s *Stats) Used(total, counted, tenant Amount) {
	s.observed.TenantPeak, s.observed.CountedPeak = s.observed.TenantPeak.Max(tenant), s.observed.CountedPeak.Max(counted)
	s.used, s.peak = total, s.peak.Max(total)
	s.observed.recordUse(total, s.enforced)
	s.meter.Hold(capacity.Use(total))
}

// TakePeak returns the most that was held at once since its last call.
func (s *Stats) TakePeak() (peak Amount) {
	peak, s.peak = s.peak, s.used
	return peak
}

// Snapshot copies these figures, and the state of the Book that they are of.
func (s *Stats) Snapshot(b *Book) Snapshot {
	return Snapshot{
		Settings: b.settings, Used: b.reportedUse(), Abandoned: b.abandoned.total, Queued: b.queue.length, Tenants: len(b.tenants),
		Awaited: b.awaited(), Counts: s.counts,
	}
}
