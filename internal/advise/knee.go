package advise

import (
	"math"

	"plimsoll/internal/ledger"
)

// knee is where throughput stopped rising with concurrency.
type knee struct {
	concurrency, throughput float64
}

type step ledger.Step

func (s step) plus(t step) step {
	return step{s.Count + t.Count, s.Load + t.Load, s.Seconds + t.Seconds}
}
func (s step) load() float64 { return s.Load / s.Count }
func (s step) hold() float64 { return s.Seconds / s.Count }

// throughput is by Little's law.
func (s step) throughput() float64 { return s.Load / s.Seconds }

// findKnee looks for loads at which requests took longer in step with their number.
// A service that was only slower for a while shows longer times too, but times that
// do not go on rising with the load.
func findKnee(curve []ledger.Step) (k knee, found bool) {
	var easy, group step // the requests that did not queue
	var queued []step
	for _, s := range curve {
		// Under overload the low loads are passed through only once.
		if group = group.plus(step(s)); group.Count < 30 && (easy.Count > 0 || group.Count < 8) {
			continue
		}
		noise := 1 + 1/math.Sqrt(max(easy.Count, 1))
		switch {
		case easy.Count == 0 || queued == nil && group.hold() < 1.1*noise*easy.hold():
			easy = easy.plus(group)
		// Far past the knee clients give up, which passes for answers.
		case group.hold() > 1.25*easy.hold() && (queued == nil || group.load() < 4*queued[0].load()):
			queued = append(queued, group)
		}
		group = step{}
	}
	if len(queued) < 2 {
		return k, false
	}
	lower, upper := halves(queued)
	if upper.load() < 1.15*lower.load() || rises(lower, upper, 0.35) {
		return k, false
	}
	// The first loads of a slow spell are mixed with quick requests from before it.
	if len(queued) >= 4 {
		if a, b := halves(queued[len(queued)/2:]); rises(a, b, 0.8) {
			return k, false
		}
	}
	// No fewer than were seen to be served without a queue.
	return knee{max(lower.throughput()*easy.hold(), easy.load()), lower.throughput()}, true
}

func halves(steps []step) (lower, upper step) {
	for i, s := range steps {
		if i < len(steps)/2 {
			lower = lower.plus(s)
		} else {
			upper = upper.plus(s)
		}
	}
	return lower, upper
}

// rises reports that throughput grows at least that fraction as fast as the load.
func rises(from, to step, fraction float64) bool {
	return math.Log(to.throughput()/from.throughput()) > fraction*math.Log(to.load()/from.load())
}
