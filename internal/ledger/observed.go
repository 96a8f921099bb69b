package ledger

import (
	"cmp"
	"time"

	"plimsoll/internal/ledger/capacity"
)

// Observed is what a pool has seen since its start, in a fixed space, for sizing it.
type Observed struct {
	capacity.Record
	// Peak is the most of each resource that was ever held at once.
	Peak Amount `json:"peak"`
	// CountedPeak includes abandoned work even in shadow mode, as a limit will once it is enforced.
	CountedPeak Amount `json:"counted_peak"`
	// TenantPeak is the Peak of any one tenant.
	TenantPeak Amount `json:"tenant_peak"`
	// FullAt is the limit on each resource under which requests have lacked it, or 0. That
	// limit has kept the Peak down, so the Peak does not show how much is needed.
	FullAt Amount `json:"full_at"`
	// Largest is the size of the largest body or message before any scale. Heaviest is the most that one request weighed at its end.
	Largest  int64 `json:"largest"`
	Heaviest int64 `json:"heaviest"`
	// First and Last are when the first and the latest requests were admitted.
	First time.Duration `json:"first"`
	Last  time.Duration `json:"last"`
}

func (o *Observed) recordAdmission(now time.Duration) { o.First, o.Last = cmp.Or(o.First, now), now }

func (o *Observed) recordEnd(e *Entry) {
	o.Largest, o.Heaviest = max(o.Largest, e.size), max(o.Heaviest, e.held.Bytes)
}

// recordUse takes what is held, and the limit that is enforced on it. A new peak under another limit was not kept
// down by the old one, so it clears FullAt.
func (o *Observed) recordUse(held, enforced Amount) {
	if held.Requests > o.Peak.Requests && o.FullAt.Requests != enforced.Requests {
		o.FullAt.Requests = 0
	}
	if held.Bytes > o.Peak.Bytes && o.FullAt.Bytes != enforced.Bytes {
		o.FullAt.Bytes = 0
	}
	o.Peak = o.Peak.Max(held)
}

// recordShortage sets FullAt for a request that has had to wait. It does not if the peak is above the limit, since
// that peak comes from a time when this limit was not in force.
func (o *Observed) recordShortage(r Resource, enforced Amount) {
	switch {
	case r == Requests && o.Peak.Requests <= enforced.Requests:
		o.FullAt.Requests = max(o.FullAt.Requests, enforced.Requests)
	case r == Bytes && o.Peak.Bytes <= enforced.Bytes:
		o.FullAt.Bytes = max(o.FullAt.Bytes, enforced.Bytes)
	}
}

// Observed copies what has been seen.
func (s *Stats) Observed(now time.Duration) Observed {
	o := s.observed
	if s.meter != nil {
		o.Record = s.meter.Record(now)
	}
	return o
}
