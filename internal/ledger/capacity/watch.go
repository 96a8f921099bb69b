package capacity

import "math"

// A watch looks for a queue in the load's own rise. It is in one of three states:
//
//   - Calm. Batches that are as quick as the usual become part of it.
//   - A slow spell: the load has risen clearly, and requests are clearly slower. It sets a ceiling,
//     and raises that for as long as more load makes requests no slower still.
//   - Queueing: within a spell, more load has made them slower still.
//
// A spell ends when the load or the times come back down, or when it has lasted so long that it is the new usual.
type watch struct {
	usual  Sample // the batches at the lowest loads, and any others that were as quick
	recent Sample // the latest batches above that load, while their own load stays level
	// highestKnee is of those that recent batches have given.
	highestKnee float64

	// The rest is of a slow spell. There is one while the ceiling is not 0.
	ceiling float64
	slowed  Sample // the start of it
	// queueing and onlySlower are the two causes that more load may have shown.
	queueing, onlySlower bool
	harmful              bool    // answers are being lost, and the load may be to blame
	turnovers            float64 // of the load, while it has been slow and level
}

// A finding is what a watch makes of one batch.
type finding struct {
	watch *watch
	// sample has the batch, with any before it at the same load.
	sample *Sample
	// further is the loss since a slow spell began, and rise is the logarithm of how far
	// the load has risen in that time. Both are 0 if there is nothing to compare.
	further Loss
	rise    float64
}

const (
	// lightLoad always counts toward the usual. At such loads a low batch is one whose own
	// requests were quick, so taking only the lowest would flatter the service.
	lightLoad = 4
	// clearRise is a factor in load or in time that is more than chance.
	clearRise = 1.5
	// sameLoad is a factor within which two loads count as one.
	sameLoad = 1.3
	// asQuick is a loss, of about a fifth, that counts as none.
	asQuick = 0.2
	// kneeKept is how much of an old estimate of the knee is left after each batch.
	kneeKept = 0.98
	// outweighs is how many times larger than the usual a sample must be, for a small loss to be put down to a lucky usual.
	outweighs = 4
	// turnoversToRise is how long a load must have been level, for it to be taken to have stopped rising.
	turnoversToRise = 0.5
	// turnoversToSettle is how long a slow spell must last at a level load, to be taken for the new usual.
	turnoversToSettle = 30
)

// add takes a batch, and the requests that are now at work.
func (w *watch) add(s *Sample, atWork float64) finding {
	if w.usual.count < fewestInBatch || s.Load() <= max(w.usual.Load(), lightLoad) {
		if !s.Unanswered() {
			w.usual.Absorb(s)
			w.endSpell()
		} else if w.slowerAtHigherLoad(s) {
			w.beginSpell(max(atWork, s.Load()))
			w.harmful = true
		}
		return finding{watch: w, sample: s}
	}
	r := &w.recent
	if s.Load() > sameLoad*r.Load() || r.Load() > sameLoad*s.Load() {
		*r, w.turnovers = Sample{}, 0
	}
	r.Absorb(s)
	f := finding{watch: w, sample: r}
	if r.count < fewestInBatch {
		return f
	}
	w.harmful = false
	if r.Load() < clearRise*w.usual.Load() {
		w.endSpell()
		return f
	}
	loss, alike := r.Loss(&w.usual)
	if alike {
		w.highestKnee = max(kneeKept*w.highestKnee, r.Load()*math.Exp(-max(loss.Value, 0)))
	}
	// A small sample may be quick by luck, and must not become the usual.
	surelyQuick := loss.Value < asQuick && (loss.Error < asQuick/Sure || 2*r.count >= w.usual.count)
	switch {
	case w.slowerAtHigherLoad(r):
		w.beginSpell(max(atWork, r.Load()))
		w.turnovers += s.count / s.Load()
		f.further, f.rise = w.followSpell(atWork)
	case !alike:
		w.usual = *r
	case surelyQuick || r.count > outweighs*w.usual.count:
		w.usual.Absorb(r)
		w.recent, f.sample = Sample{}, s
		w.endSpell()
	case loss.Value < asQuick:
		w.endSpell()
	}
	return f
}

// slowerAtHigherLoad reports that a load clearly above the usual has come with clearly slower answers, or none.
func (w *watch) slowerAtHigherLoad(s *Sample) bool {
	if s.count < fewestInBatch || s.Load() < clearRise*w.usual.Load() {
		return false
	}
	// Like for like must agree by itself, since a change of mix can make up the rest of a loss.
	like, alike := s.likeForLike(&w.usual)
	loss, _ := s.Loss(&w.usual)
	return s.Unanswered() && s.MostlyLost(&w.usual) || alike && loss.Least(Sure) >= math.Log(clearRise) && like.Least(Sure) > asQuick
}

// beginSpell does nothing if there is one already.
func (w *watch) beginSpell(load float64) {
	if w.ceiling == 0 {
		w.ceiling, w.turnovers = RoomAbove(load), 0
	}
}

// RoomAbove lets a load rise clearly, and by chance as well.
func RoomAbove(load float64) float64 { return clearRise*load + Sure*math.Sqrt(load) }

// followSpell tells a queue from a slower service, by whether requests go on slowing as the load rises.
func (w *watch) followSpell(atWork float64) (further Loss, rise float64) {
	r := &w.recent
	wasteful := r.Wasteful(&w.usual)
	switch loss, alike := r.Loss(&w.slowed); {
	case r.MostlyLost(&w.usual):
		w.harmful = true
	case w.turnovers > turnoversToSettle && !wasteful:
		w.usual = *r
		w.endSpell()
	case !alike || r.Load() < sameLoad*w.slowed.Load():
		w.slowed, w.queueing = *r, false
	case r.MixHasChanged(&w.usual) || !wasteful && w.slowed.MixHasChanged(&w.usual):
		w.slowed, w.ceiling = *r, max(w.ceiling, RoomAbove(atWork))
	default:
		// A queue would make the further loss equal to the rise, and a slower service would make it 0.
		further, rise = loss, math.Log(r.Load()/w.slowed.Load())
		if further.Value < rise/2 {
			w.queueing, w.onlySlower, w.ceiling = false, true, max(w.ceiling, RoomAbove(atWork))
		} else if further.Least(1) > rise/2 {
			w.queueing, w.onlySlower = true, false
		}
	}
	// If the load stays level there is no telling the cause, so lost answers are enough once it has had time to rise.
	if w.ceiling > 0 && wasteful && (w.queueing || !w.onlySlower && w.turnovers > turnoversToRise) {
		w.harmful = true
	}
	return further, rise
}

func (w *watch) endSpell() {
	if w.ceiling > 0 {
		w.ceiling, w.slowed, w.queueing, w.onlySlower, w.harmful = 0, Sample{}, false, false, false
	}
}

func (w *watch) knee() float64 { return max(w.highestKnee, w.usual.Load()) }
