package ledger

import (
	"time"

	"plimsoll/internal/ledger/capacity"
)

// A Reading is what the adaptive limit needs to know of a pool.
type Reading struct {
	capacity.Reading
	Used  int64  // slots
	Ended uint64 // admitted requests, since the start
	// Commonest is the priority of most recent arrivals.
	Commonest Priority
}

// Read takes a Reading.
func (s *Stats) Read(now time.Duration) Reading {
	r := Reading{Used: s.used.Requests, Ended: s.counts.Hold.Count(), Commonest: s.commonest.priority}
	if s.meter != nil {
		r.Reading = s.meter.Read(now)
	}
	return r
}

// majority finds the commonest of recent priorities, by the Boyer-Moore majority vote.
type majority struct {
	priority Priority
	lead     int
}

// longestLead caps the lead, so that a change is noticed within about this many arrivals.
const longestLead = 32

func (m *majority) vote(p Priority) {
	switch {
	case p == m.priority:
		m.lead = min(m.lead+1, longestLead)
	case m.lead > 0:
		m.lead--
	default:
		m.priority = p
	}
}
