package adaptive

import (
	"math"
	"time"

	"plimsoll/internal/ledger/capacity"
)

// A review asks by the clock whether a limit is still called for. A search goes by trials, and those
// are slow to come when the limit holds few requests back, or lets few in.
type review struct {
	// calm is the service before the search began, and calmLimit has room for the load that it had then.
	calm      capacity.Sample
	calmLimit float64

	lastAt time.Duration
	last   capacity.Arrivals
}

type verdict uint8

const (
	stands verdict = iota
	// needless is a limit that lets in as good as everything, so the service has room for its traffic.
	needless
	// unproven is a limit under calmLimit that has too few requests to go by, and no queue to show.
	unproven
)

const (
	// Reviews are this far apart: in time, or in usual times if that is longer.
	shortestReview = 2 * time.Second
	timesToReview  = 1.5
	// fewShed is the largest share of the arrivals that is put down to chance, however few they are.
	fewShed = 0.15
	// riseIfNeedless multiplies a needless limit. It does not open at once, since the lull may be between two bursts.
	riseIfNeedless = 1.5
)

func newReview(r *capacity.Reading, perLoad float64, now time.Duration) review {
	return review{r.Usual, perLoad * capacity.RoomAbove(r.Usual.Load()), now, r.Arrivals}
}

// judge lets the limit stand between reviews, and whenever answers are being lost.
func (v *review) judge(r *capacity.Reading, limit float64, now time.Duration) verdict {
	if since := now - v.lastAt; since < shortestReview || since.Seconds() < timesToReview*v.calm.MeanTime().Seconds() {
		return stands
	}
	arrived, admitted := float64(r.Arrived-v.last.Arrived), float64(r.Admitted-v.last.Admitted)
	v.lastAt, v.last = now, r.Arrivals
	loss, alike := r.Trial.Loss(&v.calm)
	switch {
	case r.Trial.Wasteful(&v.calm):
	case arrived-admitted <= min(math.Sqrt(arrived), fewShed*arrived):
		return needless
	case limit < v.calmLimit && admitted < ampleSample && (!alike || loss.Least(capacity.Sure) < 0):
		return unproven
	}
	return stands
}
