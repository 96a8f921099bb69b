package capacity

import (
	"math"
	"time"
)

// A Reading is what the adaptive limit needs to know.
type Reading struct {
	// Parked is the requests in flight that are left out of the load.
	Parked int64
	Arrivals
	// Usual is the service with no queue, as far as is known. Knee is a rough estimate from it.
	Usual Sample
	Knee  float64
	// Ceiling, if not 0, is a load to keep under while the service is slow and the cause is in doubt.
	Ceiling float64
	// Queueing is true once the load is seen to be that cause. Harmful is true while the load may be costing answers,
	// or none come at all.
	Queueing, Harmful bool
	// Stalled is true if good answers have all but stopped, and no queue has been proved. A sudden deep queue looks the same.
	Stalled bool
	// Trial is the batches since StartTrial in which the limit held requests back.
	Trial Sample
	// JustEnded is the requests that ended in the last second or so. It has their times and outcomes, but no load.
	JustEnded Sample
}

// Arrivals counts requests since the start. Those that found no slot are Blocked, and may be Admitted after a wait.
type Arrivals struct{ Arrived, Blocked, Admitted uint64 }

// Read brings the Meter up to date, and returns its state.
func (m *Meter) Read(now time.Duration) Reading {
	m.advance(now)
	if m.openBatch().unfinished > 0 && m.admissionsStopped() {
		m.closeBatch()
	}
	m.park()
	m.checkUnfinished()
	m.fadeJustEnded()
	d := &m.detector
	stalled := d.harmful && !d.queueing && d.recent.MostlyLost(&d.usual)
	return Reading{m.parked, m.arrivals, d.usual, d.knee(), d.ceiling, d.queueing, d.harmful, stalled, m.trial, m.justEnded}
}

// countJustEnded counts a request toward JustEnded, and gives the place for its outcome.
func (m *Meter) countJustEnded(t Ticket) *kindTimes {
	m.justEnded.count++
	k := &m.justEnded.kinds[t.place]
	if k.kind != t.kind {
		*k = kindTimes{kind: t.kind}
	}
	return k
}

// fewestJustEnded is how many requests stay in JustEnded however old they are, since a slow service may have no
// newer ones.
const fewestJustEnded = 6

// fadeJustEnded decays JustEnded exponentially, with a time constant of one second.
func (m *Meter) fadeJustEnded() {
	kept := max(math.Exp(-(m.now - m.justEndedFadedAt).Seconds()), min(fewestJustEnded/max(m.justEnded.count, 1), 1))
	m.justEnded.merge(kept, &Sample{})
	m.justEndedFadedAt = m.now
}

// checkUnfinished looks for a slowdown in the batches that are mostly unfinished. Requests are slow to leave a
// service that thrashes, so the ceiling would come too late if it waited for them. Their ages count only up to the
// last answer, since a service that has merely stalled needs no ceiling.
func (m *Meter) checkUnfinished() {
	for i := max(m.unreported-m.first, 0); i < len(m.batches)-1 && m.detector.ceiling == 0; i++ {
		b := &m.batches[i]
		if b.latest >= m.lastAnswer || 2*float64(b.unfinished) <= b.count {
			continue
		}
		if s := b.ifEnded(m.lastAnswer); m.detector.slowerAtHigherLoad(&s) {
			m.detector.beginSlowdown(max(float64(m.active), s.Load()))
		}
	}
}

// StartTrial empties the Trial, which then takes only requests that are admitted from now on.
func (m *Meter) StartTrial(now time.Duration) {
	m.advance(now)
	if m.openBatch().count > 0 {
		m.closeBatch()
	}
	m.trial, m.trialNext = Sample{}, m.first+len(m.batches)-1
}

// blockedShare is the part of a batch's arrivals that must have found no slot, for it to show what the limit does.
// It is small because the limit may be holding back only a low priority.
const blockedShare = 0.05

// extendTrial adds reported batches to the trial, in the order that they were admitted. The first to be reported
// are the quickest, so a short trial in that order would make the service look quicker than it is.
func (m *Meter) extendTrial() {
	for ; m.batches[m.trialNext-m.first].reported; m.trialNext++ {
		if b := &m.batches[m.trialNext-m.first]; float64(b.blocked) > blockedShare*float64(b.arrived) {
			m.trial.merge(1, new(b.sample(m.now)))
		}
	}
}
