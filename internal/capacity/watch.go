package capacity

import "math"

// A watch looks for a queue in the load's own rise.
type watch struct {
	usual  Sample // the batches at the lowest loads, and any others that were as quick
	recent Sample // the latest batches above that load, while their own load stays level
	// work is the highest knee that recent batches have given.
	work float64

	// The rest is of a spell in which requests are slow.
	ceiling            float64
	slowed             Sample // the start of it
	queueing, wasteful bool
	turnovers          float64 // of the load, while it has been slow and level
}

// A finding is what a watch makes of one batch.
type finding struct {
	watch *watch
	// sample has the batch, with any before it at the same load.
	sample *Sample
	// again is how much further requests have slowed since a slow spell began, and rise is the
	// logarithm of how far the load has risen in that time. Both are 0 outside such a spell.
	again Loss
	rise  float64
}

const (
	// clearRise is a factor in load or in time that is more than chance.
	clearRise = 1.5
	// sameLoad is a factor within which two loads count as one.
	sameLoad = 1.3
	// asQuick is a loss, of about a fifth, that counts as none.
	asQuick = 0.2
	// workKept is how much of an old estimate of the knee is left after each batch.
	workKept = 0.98
	// outweighs is how many times larger a sample must be, for a loss that is not clear to be put down to the other.
	outweighs = 4
	// settled is the turnovers of a level load after which a slow spell is taken to be the new usual.
	settled = 30
)

// add takes a batch, and the requests that are now at work.
func (w *watch) add(s *Sample, atWork float64) finding {
	if w.usual.count < fewestInBatch || s.Load() <= w.usual.Load() {
		if !s.Unanswered() {
			w.usual.Absorb(s)
			w.endSpell()
		}
		w.doubt(s, atWork)
		return finding{watch: w, sample: s}
	}
	r := &w.recent
	if s.Load() > sameLoad*r.Load() || r.Load() > sameLoad*s.Load() {
		*r, w.turnovers = Sample{}, 0
	}
	f := finding{watch: w, sample: r}
	if r.Absorb(s); r.count < fewestInBatch {
		return f
	}
	if w.wasteful = false; r.Load() < clearRise*w.usual.Load() {
		w.endSpell()
		return f
	}
	loss, alike := r.Loss(&w.usual)
	if alike {
		w.work = max(workKept*w.work, r.Load()*math.Exp(-max(loss.Value, 0)))
	}
	switch {
	case w.doubt(r, atWork):
		w.turnovers += s.count / s.Load()
		f.again, f.rise = w.followSpell(atWork)
	case !alike:
		w.usual = *r
	case loss.Value < asQuick && (loss.Error < asQuick/Sure || 2*r.count >= w.usual.count), r.count > outweighs*w.usual.count:
		// The first needs a sample large enough that it is not luck. In the second, the luck may be the usual's.
		w.usual.Absorb(r)
		w.recent, f.sample = Sample{}, s
		w.endSpell()
	case loss.Value < asQuick:
		w.endSpell()
	}
	return f
}

// doubt reports whether a higher load has come with slower answers, or none. It then sets a ceiling.
func (w *watch) doubt(s *Sample, atWork float64) bool {
	if s.count < fewestInBatch || s.Load() < clearRise*w.usual.Load() {
		return false
	}
	if loss, alike := s.Loss(&w.usual); !s.Unanswered() && (!alike || loss.Least(Sure) < math.Log(clearRise)) {
		return false
	}
	if w.ceiling == 0 {
		w.ceiling, w.turnovers = roomAbove(max(atWork, s.Load())), 0
	}
	return true
}

// roomAbove lets a load rise clearly, and by chance as well.
func roomAbove(load float64) float64 { return clearRise*load + Sure*math.Sqrt(load) }

// followSpell tells a queue from a slower service, by whether requests go on slowing as the load rises.
func (w *watch) followSpell(atWork float64) (again Loss, rise float64) {
	r := &w.recent
	w.wasteful = r.Wasteful(&w.usual)
	switch loss, alike := r.Loss(&w.slowed); {
	case r.Unanswered():
	case w.turnovers > settled && !w.wasteful:
		w.usual = *r
		w.endSpell()
	case !alike || r.Load() < sameLoad*w.slowed.Load():
		w.slowed, w.queueing = *r, false
	case r.hidesAKind(&w.usual) || w.slowed.hidesAKind(&w.usual):
		w.slowed, w.ceiling = *r, max(w.ceiling, roomAbove(atWork))
	default:
		// A queue would make the loss equal to the rise, and a slower service would make it 0.
		if again, rise = loss, math.Log(r.Load()/w.slowed.Load()); again.Value < rise/2 {
			w.queueing, w.ceiling = false, max(w.ceiling, roomAbove(atWork))
		} else if again.Least(1) > rise/2 {
			w.queueing = true
		}
	}
	return again, rise
}

func (w *watch) endSpell() {
	if w.ceiling > 0 {
		w.ceiling, w.slowed, w.queueing, w.wasteful = 0, Sample{}, false, false
	}
}

func (w *watch) knee() float64 { return max(w.work, w.usual.Load()) }
