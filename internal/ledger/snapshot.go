package ledger

import "time"

// Snapshot is a pool at one moment. Its counts run from the pool's start.
type Snapshot struct {
	Settings Settings
	Used     Amount
	// Abandoned is held for requests whose clients have left. It is part of Used, except in shadow mode.
	Abandoned Amount
	Queued    int
	Awaited   [NumResources]bool // the resources that waiters lack
	Tenants   int                // named ones with work in flight or waiting
	Counts
}

// Counts is what has happened in a pool. Each request is admitted, shed or
// cancelled, once; one that is refused after its admission is also revoked.
type Counts struct {
	Admitted   [NumPriorities]uint64
	Shed       Refusals
	Shadowed   Refusals // admitted only because of shadow mode
	Cancelled  [NumPriorities]uint64
	Revoked    [NumPriorities]uint64
	Unanswered [NumPriorities]uint64 // admitted, and seen to be abandoned
	Undecoded  uint64                // admitted

	Wait   Histogram // of the admitted, over TimeBounds
	Hold   Histogram // over TimeBounds
	Weight Histogram // held at the end, over SizeBounds
}

// Refusals counts by priority, reason and resource.
type Refusals [NumPriorities][NumReasons][NumResources]uint64

const numBounds = 14

// Bounds are the inclusive upper ends of a histogram's buckets.
type Bounds [numBounds]int64

const ms = int64(time.Millisecond)

var (
	// TimeBounds are in nanoseconds.
	TimeBounds = Bounds{0, ms, 5 * ms, 10 * ms, 25 * ms, 50 * ms, 100 * ms, 250 * ms, 500 * ms, 1000 * ms, 2500 * ms, 10_000 * ms, 30_000 * ms, 120_000 * ms}
	// SizeBounds are in bytes.
	SizeBounds = Bounds{0, 1 << 8, 1 << 10, 1 << 12, 1 << 14, 1 << 16, 1 << 18, 1 << 20, 1 << 22, 1 << 24, 1 << 26, 1 << 28, 1 << 30, 1 << 32}
)

// Histogram counts values by bucket. The last bucket has no upper end.
type Histogram struct {
	Buckets [numBounds + 1]uint64
	Sum     float64
}

func (h *Histogram) observe(bounds *Bounds, value int64) {
	i := 0
	for i < numBounds && value > bounds[i] {
		i++
	}
	h.Buckets[i]++
	h.Sum += float64(value)
}

// Count is the number of values.
func (h *Histogram) Count() (n uint64) {
	for _, inBucket := range h.Buckets {
		n += inBucket
	}
	return n
}

// Sum counts the refusals for want of one resource.
func (r *Refusals) Sum(resource Resource) (n uint64) {
	for p := range r {
		for reason := range r[p] {
			n += r[p][reason][resource]
		}
	}
	return n
}

// Because counts the refusals for one reason.
func (r *Refusals) Because(reason Reason) (n uint64) {
	for p := range r {
		n += r[p][reason][Requests] + r[p][reason][Bytes]
	}
	return n
}

// Total counts the refusals for want of either resource.
func (r *Refusals) Total() uint64 { return r.Sum(Requests) + r.Sum(Bytes) }
