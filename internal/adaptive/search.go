package adaptive

import (
	"math"

	"plimsoll/internal/ledger/capacity"
)

// A search chooses each limit from a trial of the one before, so as to keep the loss near targetLoss. Now and then
// it dips: it lowers the limit to under the knee, to measure the usual afresh.
type search struct {
	// usual is the service under its knee.
	usual capacity.Sample
	// rises is the trials in a row that showed no loss.
	rises int
	// dipped is the requests in all dips so far, and sinceDip those in the trials since the last.
	dipped, sinceDip float64

	// During a dip, these hold the trial that led to it and the limit of that trial.
	dipping        bool
	trialBeforeDip capacity.Sample
	limitBeforeDip float64
}

const (
	// targetLoss is the loss that the search aims for. It is the logarithm of 1.26, so the limit settles at 1.26 times
	// the knee.
	targetLoss = 0.23
	// lossTolerance is a loss that is too small to act on.
	lossTolerance = 0.08
	// dipDepth divides the limit for a dip. It is more than 1.26, to get under the knee.
	dipDepth = 1.4
	// widestRise is the most that the limit is multiplied by at once.
	widestRise = 4
	// risesAfterStall makes the next rise a wide one, since a stall is no sign of a knee.
	risesAfterStall = 3
	// widestBlindFall is the most that the limit is divided by after a trial with few answers, which cannot say how
	// far to go.
	widestBlindFall = 2
	// clearOfUsual is how far the knee must be above the load of the usual, for that to have had no queue in it.
	clearOfUsual = 1.05

	// shortestSample is the fewest requests that make a trial or a dip.
	shortestSample = 30
	// earlyRiseDivisor lets a third of that many decide on a rise, if they are clearly quick.
	earlyRiseDivisor = 3
	// ampleSample is enough for a rise, however much their times vary.
	ampleSample = 100
	// longestDip is in requests. Dips grow to it, and come less often, as a search goes on.
	longestDip = 200
	// dipEvery is how many times more requests are served between two dips than in one.
	dipEvery = 6
)

// largeEnough reports that a trial has enough requests to judge: shortestSample, and at least half as many as are
// in flight.
func largeEnough(trial *capacity.Sample) bool {
	return trial.Count() >= max(shortestSample, trial.Load()/2)
}

// next returns a new limit, once the trial of this one says enough. Lowest is true if the limit can go no lower.
func (s *search) next(trial *capacity.Sample, limit float64, lowest bool) (_ float64, decided bool) {
	switch {
	case !largeEnough(trial) && !s.clearlyUnderKnee(trial):
		return 0, false
	case trial.MostlyLost(&s.usual):
		// The service may be deeply overloaded, or only stalled. A load that it has served before is safe in both cases.
		s.dipping, s.rises = false, risesAfterStall
		return min(max(s.limitAtUsual(trial, limit), limit/widestBlindFall), limit), true
	case !s.dipping:
		return s.judge(trial, limit)
	case trial.Count() < min(s.sinceDip/dipEvery, longestDip):
		return 0, false
	}
	return s.endDip(trial, limit, lowest), true
}

// clearlyUnderKnee reports that even a small trial shows room to rise. It lets a slow service with even times rise
// on a few requests.
func (s *search) clearlyUnderKnee(trial *capacity.Sample) bool {
	loss, alike := trial.Loss(&s.usual)
	return !s.dipping && alike && earlyRiseDivisor*trial.Count() >= shortestSample && loss.UpperBound(capacity.Sure) < targetLoss-lossTolerance
}

// limitAtUsual is the limit that would bring the load to where the usual was measured.
func (s *search) limitAtUsual(trial *capacity.Sample, limit float64) float64 {
	return limit * s.usual.Load() / trial.Load()
}

// judge decides on a trial that is not a dip. It may move the limit, begin a dip, or wait for more requests.
func (s *search) judge(trial *capacity.Sample, limit float64) (_ float64, decided bool) {
	loss, alike := trial.Loss(&s.usual)
	if !alike || trial.MixHasChanged(&s.usual) || loss.UpperBound(capacity.Sure) < -targetLoss {
		// The service has changed, and this trial is the best that is known of it.
		if s.usual.Count() > 0 {
			s.rises = 0
		}
		s.usual, loss = *trial, capacity.Loss{}
	}
	if s.usualInDoubt(trial, loss) {
		s.sinceDip = 0
		return min(s.dip(trial, limit), math.Exp(targetLoss)*s.limitAtUsual(trial, limit)), true
	}
	next, decided := s.adjust(trial, loss, limit)
	if !decided && s.sinceDip+trial.Count() >= dipEvery*min(max(s.dipped, shortestSample), longestDip) {
		next, decided = s.dip(trial, limit), true
	}
	if decided {
		s.sinceDip += trial.Count()
	}
	return next, decided
}

// usualInDoubt reports a loss that puts the knee no higher than the load of the usual. Either the usual
// had a queue in it or the service has since turned slower, and only a lower load can say which.
func (s *search) usualInDoubt(trial *capacity.Sample, loss capacity.Loss) bool {
	return loss.LowerBound(capacity.Sure) > 0 && loss.Knee(trial.Load()) < clearOfUsual*s.usual.Load()
}

// adjust moves the limit toward targetLoss, if the loss is far enough from that.
// A rise takes less evidence than a fall.
func (s *search) adjust(trial *capacity.Sample, loss capacity.Loss, limit float64) (_ float64, decided bool) {
	switch {
	case loss.LowerBound(capacity.Sure) > targetLoss:
		s.rises = 0
		return math.Exp(targetLoss) * loss.Knee(limit), true
	case loss.Value > targetLoss-lossTolerance || loss.UpperBound(capacity.Likely) > targetLoss-lossTolerance && trial.Count() < ampleSample:
		return 0, false
	case loss.Value > lossTolerance || loss.UpperBound(capacity.Likely) > targetLoss:
		s.rises = 0
		return max(limit*math.Exp(targetLoss-max(loss.Value, 0)), limit+1), true
	}
	// A trial with no loss cannot show how far off the knee is, so each such trial in a row squares the step.
	step := min(math.Exp(targetLoss*math.Exp2(float64(s.rises))), widestRise)
	s.rises++
	return max(limit*step, limit+1), true
}

// dip begins a dip, and returns its limit.
func (s *search) dip(trial *capacity.Sample, limit float64) float64 {
	s.dipping, s.rises, s.trialBeforeDip, s.limitBeforeDip = true, 0, *trial, limit
	return limit / dipDepth
}

// interrupt takes a higher limit from a review. That ends any dip, and must not leave the limit lower than before it.
func (s *search) interrupt(limit float64) float64 {
	if s.dipping {
		s.dipping, limit = false, max(limit, s.limitBeforeDip)
	}
	return limit
}

// endDip takes the usual from the dip, and judges the trial before it afresh.
func (s *search) endDip(dip *capacity.Sample, limit float64, lowest bool) float64 {
	if loss, alike := dip.Loss(&s.usual); alike && loss.LowerBound(capacity.Sure) < lossTolerance && loss.UpperBound(capacity.Sure) > -lossTolerance {
		s.usual.Absorb(dip)
	} else {
		s.usual = *dip
	}
	s.dipping, s.dipped, s.sinceDip = false, s.dipped+dip.Count(), 0

	loss, _ := s.trialBeforeDip.Loss(&s.usual)
	if s.usualInDoubt(&s.trialBeforeDip, loss) && !lowest {
		return s.dip(dip, limit) // even this may have been past the knee
	}
	if next, decided := s.adjust(&s.trialBeforeDip, loss, s.limitBeforeDip); decided {
		return next
	}
	return s.limitBeforeDip
}
