package capacity

import "math"

// A detector looks for a queue in the service, by how requests slow as the load rises. It is in one of three
// states:
//
//   - Calm. Batches that are as quick as the usual become part of it.
//   - A slowdown: the load has risen clearly, and requests are clearly slower. It sets a ceiling, and raises that
//     for as long as more load makes requests no slower still.
//   - Queueing: within a slowdown, more load has made them slower still.
//
// A slowdown ends when the load or the times come back down, or when it has lasted so long that it is the new
// usual.
//
// Time is counted in turnovers. One has passed when as many requests have been admitted as are in flight.
type detector struct {
	usual  Sample // the batches at the lowest loads, and any others that were as quick
	recent Sample // the latest batches above that load, while their own load stays level
	// highestKnee is the highest estimate of the knee from recent batches. It decays by kneeKept.
	highestKnee float64

	// The other fields describe a slowdown. There is one while the ceiling is not 0.
	ceiling       float64
	slowdownStart Sample // what later samples are compared with
	// queueing is set if more load has made requests slower still, and onlySlower if it has not. Neither is set until
	// the load has risen.
	queueing, onlySlower bool
	harmful              bool    // answers are being lost, and the load may be to blame
	turnovers            float64 // since the load became level
}

// An assessment is what a detector makes of one batch.
type assessment struct {
	detector *detector
	// sample has the batch, with any before it at the same load.
	sample *Sample
	// furtherLoss is the loss since a slowdown began, and loadRise is the logarithm of how far the load has risen in
	// that time. Both are 0 if there is nothing to compare.
	furtherLoss Loss
	loadRise    float64
}

const (
	// lightLoad is the load up to which every batch counts toward the usual. With so few in flight, a batch has a low
	// load because its own requests were quick, so taking only the lowest would make the service look quicker than it
	// is.
	lightLoad = 4
	// clearRise is a factor in load or in time that is more than chance.
	clearRise = 1.5
	// sameLoad is a factor within which two loads count as one.
	sameLoad = 1.3
	// negligibleLoss is a loss, of about a fifth, that counts as none.
	negligibleLoss = 0.2
	// kneeKept is how much of an old estimate of the knee is left after each batch.
	kneeKept = 0.98
	// outweighs is how many times larger than the usual a sample must be, for a small loss to be put down to a lucky usual.
	outweighs = 4
	// turnoversToRise is how long a load must have been level, for it to be taken to have stopped rising.
	turnoversToRise = 0.5
	// turnoversToSettle is how long a slowdown must last at a level load, to be taken for the new usual.
	turnoversToSettle = 30
)

// add takes a batch, and the number of requests that are now active.
func (d *detector) add(s *Sample, active float64) assessment {
	if d.usual.count < fewestInBatch || s.Load() <= max(d.usual.Load(), lightLoad) {
		if !s.Unanswered() {
			d.usual.Absorb(s)
			d.endSlowdown()
		} else if d.slowerAtHigherLoad(s) {
			d.beginSlowdown(max(active, s.Load()))
			d.harmful = true
		}
		return assessment{detector: d, sample: s}
	}
	r := &d.recent
	if s.Load() > sameLoad*r.Load() || r.Load() > sameLoad*s.Load() {
		*r, d.turnovers = Sample{}, 0
	}
	r.Absorb(s)
	a := assessment{detector: d, sample: r}
	if r.count < fewestInBatch {
		return a
	}
	d.harmful = false
	if r.Load() < clearRise*d.usual.Load() {
		d.endSlowdown()
		return a
	}
	loss, alike := r.Loss(&d.usual)
	if alike {
		d.highestKnee = max(kneeKept*d.highestKnee, r.Load()*math.Exp(-max(loss.Value, 0)))
	}
	// A small sample may be quick by luck, and must not become the usual.
	surelyQuick := loss.Value < negligibleLoss && (loss.Error < negligibleLoss/Sure || 2*r.count >= d.usual.count)
	switch {
	case d.slowerAtHigherLoad(r):
		d.beginSlowdown(max(active, r.Load()))
		d.turnovers += s.count / s.Load()
		a.furtherLoss, a.loadRise = d.followSlowdown(active)
	case !alike:
		d.usual = *r
	case surelyQuick || r.count > outweighs*d.usual.count:
		d.usual.Absorb(r)
		d.recent, a.sample = Sample{}, s
		d.endSlowdown()
	case loss.Value < negligibleLoss:
		d.endSlowdown()
	}
	return a
}

// slowerAtHigherLoad reports that a load clearly above the usual has come with clearly slower answers, or none.
func (d *detector) slowerAtHigherLoad(s *Sample) bool {
	if s.count < fewestInBatch || s.Load() < clearRise*d.usual.Load() {
		return false
	}
	// Like for like must agree by itself, since a change of mix can make up the rest of a loss.
	like, alike := s.likeForLike(&d.usual)
	loss, _ := s.Loss(&d.usual)
	return s.Unanswered() && s.MostlyLost(&d.usual) || alike && loss.LowerBound(Sure) >= math.Log(clearRise) && like.LowerBound(Sure) > negligibleLoss
}

// beginSlowdown sets the ceiling, unless a slowdown has already begun.
func (d *detector) beginSlowdown(load float64) {
	if d.ceiling == 0 {
		d.ceiling, d.turnovers = RoomAbove(load), 0
	}
}

// RoomAbove is a limit that lets a load rise clearly, with room for chance on top. With random arrivals, a load's
// standard deviation is about its square root.
func RoomAbove(load float64) float64 { return clearRise*load + Sure*math.Sqrt(load) }

// followSlowdown tells a queue from a slower service, by whether requests go on slowing as the load rises.
func (d *detector) followSlowdown(active float64) (furtherLoss Loss, loadRise float64) {
	r := &d.recent
	wasteful := r.Wasteful(&d.usual)
	switch loss, alike := r.Loss(&d.slowdownStart); {
	case r.MostlyLost(&d.usual):
		d.harmful = true
	case d.turnovers > turnoversToSettle && !wasteful:
		d.usual = *r
		d.endSlowdown()
	case !alike || r.Load() < sameLoad*d.slowdownStart.Load():
		d.slowdownStart, d.queueing = *r, false
	case r.MixHasChanged(&d.usual) || !wasteful && d.slowdownStart.MixHasChanged(&d.usual):
		d.slowdownStart, d.ceiling = *r, max(d.ceiling, RoomAbove(active))
	default:
		// A queue would make the further loss equal to the rise, and a slower service would make it 0.
		furtherLoss, loadRise = loss, math.Log(r.Load()/d.slowdownStart.Load())
		if furtherLoss.Value < loadRise/2 {
			d.queueing, d.onlySlower, d.ceiling = false, true, max(d.ceiling, RoomAbove(active))
		} else if furtherLoss.LowerBound(Likely) > loadRise/2 {
			d.queueing, d.onlySlower = true, false
		}
	}
	// A load that stays level cannot show the cause. So once it has had time to rise and has not, lost answers alone count as harm.
	if d.ceiling > 0 && wasteful && (d.queueing || !d.onlySlower && d.turnovers > turnoversToRise) {
		d.harmful = true
	}
	return furtherLoss, loadRise
}

func (d *detector) endSlowdown() {
	if d.ceiling > 0 {
		d.ceiling, d.slowdownStart, d.queueing, d.onlySlower, d.harmful = 0, Sample{}, false, false, false
	}
}

func (d *detector) knee() float64 { return max(d.highestKnee, d.usual.Load()) }
