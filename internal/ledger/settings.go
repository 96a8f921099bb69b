package ledger

import "time"

// Amount is a quantity of each resource.
type Amount struct {
	Requests int64 `json:"requests"`
	Bytes    int64 `json:"bytes"`
}

// Percent is that percentage of a, rounded up so that no share is empty.
func (a Amount) Percent(percent int) Amount {
	of := func(n int64) int64 { return (n*int64(percent) + 99) / 100 }
	return Amount{of(a.Requests), of(a.Bytes)}
}

// Plus adds b to a.
func (a Amount) Plus(b Amount) Amount { return Amount{a.Requests + b.Requests, a.Bytes + b.Bytes} }

// Minus takes b from a.
func (a Amount) Minus(b Amount) Amount { return Amount{a.Requests - b.Requests, a.Bytes - b.Bytes} }

// Max is the larger of each.
func (a Amount) Max(b Amount) Amount {
	return Amount{max(a.Requests, b.Requests), max(a.Bytes, b.Bytes)}
}

// shareOf is the larger of a's two fractions of limit.
func (a Amount) shareOf(limit Amount) float64 {
	return max(float64(a.Requests)/float64(max(limit.Requests, 1)), float64(a.Bytes)/float64(max(limit.Bytes, 1)))
}

// Resource names one of the two things that a pool limits.
type Resource uint8

// The resources, and their number.
const (
	Requests Resource = iota
	Bytes

	NumResources = iota
)

func (r Resource) String() string { return [NumResources]string{"requests", "bytes"}[r] }

// Settings is all that a pool's owner tells it.
type Settings struct {
	// Max is the configured limit, taken as at least 1. A weight is clamped to it.
	Max Amount
	// Limit is the limit in force, from zero to Max.
	Limit Amount
	// Ceilings is, for each priority, the use at which it is no longer admitted.
	// They must not rise as priority falls.
	Ceilings [NumPriorities]Amount
	// Lowest is the lowest priority that the policy can give a request.
	Lowest Priority
	// QueueSize is the most waiters. With 0 a request is admitted or shed at once.
	QueueSize int
	// QueueWait is the longest that anything waits.
	QueueWait time.Duration
	// ShedEarly cuts the wait short for a priority whose queue has stopped draining.
	ShedEarly bool
	// Overtake lets small bodies pass one that waits for bytes, within a bound.
	Overtake bool
	// Linger is the longest that abandoned work stays counted while nobody lacks room. With 0 it does not stay.
	Linger time.Duration
	// TenantCap is the use at which a tenant is no longer admitted. 0 is no cap.
	TenantCap Amount
	// Shadow admits everything at once, and counts what would not have been.
	Shadow bool
	// Trial numbers the limits that the adaptive limit tries. A change starts a new sample of
	// the requests admitted, which is [capacity.Reading.Trial].
	Trial uint32
}

// Fixed gives the settings of a pool whose limit does not move, with no queue.
func Fixed(limit Amount, thresholds Thresholds) Settings {
	limit = Amount{max(limit.Requests, 1), max(limit.Bytes, 1)}
	return Settings{Max: limit, Limit: limit, Ceilings: thresholds.Ceilings(limit)}
}
