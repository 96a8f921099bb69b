package capacity

import "math"

// A Loss is a loss of speed: how much more slot time a good answer cost in one Sample than in another,
// as the logarithm of the factor. Error is its standard error.
type Loss struct{ Value, Error float64 }

// Bounds on a Loss are given in standard errors.
const (
	// Sure makes a bound that is seldom wrong, and can be acted on by itself.
	Sure = 2
	// Likely makes a looser bound, for decisions that ask for less evidence.
	Likely = 1
)

// LowerBound is the value less that many standard errors.
func (l Loss) LowerBound(errors float64) float64 { return l.Value - errors*l.Error }

// UpperBound is the value plus that many standard errors.
func (l Loss) UpperBound(errors float64) float64 { return l.Value + errors*l.Error }

// Knee is the load that would have given as many answers as this one, with no queue. It errs
// high when the loss is unsure, since a limit that is too high costs less than one too low.
func (l Loss) Knee(load float64) float64 { return load * math.Exp(-max(l.LowerBound(Likely), 0)) }

const (
	// priorScatter is added to each sum of squared deviations, since a few requests may be alike by chance. It assumes
	// that times may vary by about their own size.
	priorScatter = 1
	// likeBias is the relative error of likeForLike, where times vary by their own size.
	likeBias = 0.4
	// mostHidden is the most that cached answers are taken to hide a loss from likeForLike, as a factor.
	mostHidden = 2
	// widestSpread is the spread of times past which likeBias grows no more.
	widestSpread = 2
	// edgeShare is the part of the load that may be counted on the wrong side of a sample's edge.
	edgeShare = 0.15
)

// Loss compares s with the usual. It reports false if they have no answered kind of request in common.
//
// It averages two measures, each weighted by the inverse of its variance. Like for like is precise, and unaffected
// by the mix of kinds. But where times vary it overstates a queue, which adds the same wait to short requests as to
// long ones. Throughput is what matters in the end, but it is noisy, and the mix moves it.
func (s *Sample) Loss(usual *Sample) (_ Loss, alike bool) {
	like, alike := s.likeForLike(usual)
	if !alike || s.throughput() == 0 || usual.throughput() == 0 || s.answers.count < 1 || usual.answers.count < 1 {
		return like, alike
	}
	direct, spread := s.byThroughput(usual)
	likeVariance := square(like.Error) + square(likeBias*like.Value)*min(spread, widestSpread)
	directVariance := square(direct.Error)
	blend := (like.Value*directVariance + direct.Value*likeVariance) / (likeVariance + directVariance)
	// A change of mix can move throughput by any amount. So it may correct like for like only as
	// far as that can be wrong: too high by the spread of the times, or too low for cached answers.
	lowest := min(like.Value, like.Value/(1+spread)) - like.Error
	highest := max(like.Value, like.Value*min(1+spread, mostHidden))
	// Both are of the same requests, so together they are no surer than the surer one.
	return Loss{min(max(blend, lowest), highest), math.Sqrt(min(likeVariance, directVariance))}, true
}

// likeForLike compares each kind's mean log time with its usual one, and averages the differences. Each is weighted
// by n*m/(n+m), the inverse of its variance for samples of n and m. Missing answers add to the loss, since their
// slot time bought nothing.
func (s *Sample) likeForLike(usual *Sample) (_ Loss, alike bool) {
	var weights, slower, variance float64
	for place := range s.kinds {
		was, is := &usual.kinds[place], &s.kinds[place]
		// A few requests in the shared place may be the first of quite different kinds.
		if fewest := min(was.count, is.count); was.kind != is.kind || fewest < 1 || place == 0 && fewest < fewestInBatch/2 {
			continue
		}
		weight := was.count * is.count / (was.count + is.count)
		weights += weight
		slower += weight * (is.mean() - was.mean())
		variance += weight * (was.scatter() + is.scatter() + priorScatter) / (was.count + is.count - 1)
	}
	if weights == 0 || usual.Unanswered() {
		return Loss{}, false
	}
	answered, answeredVariance := s.answerRatio(usual)
	return Loss{slower/weights - math.Log(answered), math.Sqrt(variance/square(weights) + answeredVariance)}, true
}

// ownError is the standard error that a comparison with another sample as large as s would have.
func (s *Sample) ownError() float64 {
	loss, _ := s.likeForLike(s)
	return loss.Error
}

// byThroughput compares slot time for each good answer. Spread is the variance of the times over their mean squared.
func (s *Sample) byThroughput(usual *Sample) (_ Loss, spread float64) {
	was, is := &usual.answers, &s.answers
	spread = (was.scatter()/square(was.mean()) + is.scatter()/square(is.mean()) + priorScatter) / (was.count + is.count - 1)
	_, variance := s.answerRatio(usual)
	for _, each := range [...]*Sample{s, usual} {
		variance += spread/each.answers.count + square(edgeShare*each.Load()/each.count)
	}
	return Loss{math.Log(s.slotSeconds / is.count / (usual.slotSeconds / was.count)), math.Sqrt(variance)}, spread
}

func square(x float64) float64 { return x * x }
