package adaptive

import (
	"math"
	"time"

	"plimsoll/internal/ledger/capacity"
)

// A review assumes that the trouble which began a search was a passing fault. Every few seconds it raises the
// limit, unless there is evidence that the limit is needed. The search alone would recover too slowly where
// requests are few or their times vary widely. In a lasting overload these rises are mistakes, so they stop after a
// while.
type review struct {
	// usual is the service with no queue, as it was known when the search began.
	usual        capacity.Sample
	limitPerLoad float64
	stalled      bool

	lastAt, endsAt time.Duration
	last           capacity.Arrivals
	hasRaised      bool
}

// Reviews are 2 s apart, for 30 s. For a slow service, each period is instead that multiple of its mean time, if that is longer.
const (
	reviewEvery, reviewEveryTimes = 2 * time.Second, 1.5
	reviewFor, reviewForTimes     = 30 * time.Second, 60
)

const (
	// fewShed is the largest share of arrivals whose shedding is put down to chance. The square root of their number
	// is another bound.
	fewShed = 0.15
	// passingQueue is the most loss that a chance queue explains. It is the logarithm of 2.
	passingQueue = 0.7
	// smallRise and largeRise multiply the limit.
	smallRise, largeRise = 1.5, 2.5
	// pastRetries is a growth in arrivals that is more than clients' retries account for.
	pastRetries = 4
	// fewestJustEnded is the fewest requests that would have shown a deep queue, if there were one.
	fewestJustEnded = 5
)

func newReview(r *capacity.Reading, limitPerLoad float64, now time.Duration) review {
	v := review{usual: r.Usual, limitPerLoad: limitPerLoad, stalled: r.Stalled, lastAt: now, last: r.Arrivals}
	v.endsAt = now + v.longerOf(reviewFor, reviewForTimes)
	return v
}

func (v *review) longerOf(least time.Duration, meanTimes float64) time.Duration {
	return max(least, time.Duration(meanTimes*float64(v.usual.MeanTime())))
}

// next returns a higher limit, if one is due. That may be during one of the search's dips, which in a
// slow service can last for a minute.
func (v *review) next(r *capacity.Reading, limit float64, now time.Duration) (_ float64, raised bool) {
	since, last := now-v.lastAt, v.last
	if now >= v.endsAt || since < v.longerOf(reviewEvery, reviewEveryTimes) {
		return 0, false
	}
	v.lastAt, v.last = now, r.Arrivals
	// A fault may last for any length of time, so until the first rise the reviews wait for it to pass.
	if loss, _ := r.JustEnded.Loss(&v.usual); !v.hasRaised && loss.LowerBound(capacity.Sure) >= passingQueue {
		v.endsAt = now + v.longerOf(reviewFor, reviewForTimes)
	}
	if r.JustEnded.Wasteful(&v.usual) {
		return 0, false
	}
	if r.Blocked == last.Blocked {
		return 0, false // the limit held nobody back, so nothing was learnt about it
	}
	next := v.raise(&r.JustEnded, limit, float64(r.Arrived-last.Arrived), float64(r.Admitted-last.Admitted), since)
	v.hasRaised = v.hasRaised || next > limit
	return next, next > limit
}

// raise proposes a limit from the traffic since the last review. The caller ignores one that is no higher.
func (v *review) raise(justEnded *capacity.Sample, limit, arrived, admitted float64, since time.Duration) float64 {
	loss, alike := justEnded.Loss(&v.usual)
	// If next to nothing is shed, the service is keeping up with its traffic.
	if arrived-admitted <= min(math.Sqrt(arrived), fewShed*arrived) {
		if alike && loss.LowerBound(capacity.Likely) >= passingQueue {
			return limit
		}
		return smallRise * limit
	}
	if !alike || justEnded.Count() < fewestJustEnded || loss.LowerBound(capacity.Sure) >= targetLoss {
		return limit
	}
	// There is no sure queue, so the limit heads back to the load that was served before.
	room := v.limitPerLoad * capacity.RoomAbove(v.usual.Load())
	switch growth := arrived / since.Seconds() / v.usual.Rate(); {
	case v.stalled && growth > pastRetries:
		room *= growth // a stall is no sign that the new traffic is too much
	case admitted >= ampleSample && loss.UpperBound(capacity.Sure) >= targetLoss:
		// There may still be a queue. The search has plenty to go by, and needs only a nudge if it is stuck under that load.
		return min(v.limitPerLoad*v.usual.Load(), smallRise*limit)
	}
	return min(room, largeRise*limit)
}
