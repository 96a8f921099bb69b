package capacity

// A Sample is what the service did at one load.
type Sample struct {
	// These are of the requests that were admitted at that load.
	count float64
	loads float64 // the sum of the load that each met
	lost  float64 // those that failed or were abandoned
	kinds [mostKinds]kindTimes

	// These are of the time that was spent at that load.
	slotSeconds float64
	answers     moments // the seconds taken by the requests that ended well in it
}

// kindTimes has the logarithms of the seconds that one kind's good requests took.
type kindTimes struct {
	kind Kind
	moments
}

// moments is enough to give the mean and the variance of some values.
type moments struct{ count, sum, squares float64 }

func (m *moments) add(count, value float64) {
	m.count, m.sum, m.squares = m.count+count, m.sum+count*value, m.squares+count*value*value
}

// merge adds n to the share of m that is kept.
func (m *moments) merge(kept float64, n moments) {
	m.count, m.sum, m.squares = kept*m.count+n.count, kept*m.sum+n.sum, kept*m.squares+n.squares
}

func (m *moments) mean() float64 { return m.sum / m.count }

// scatter is the sum of the squared deviations from the mean.
func (m *moments) scatter() float64 { return max(m.squares-m.sum*m.mean(), 0) }

// Count is the number of requests.
func (s *Sample) Count() float64 { return s.count }

// Load is the mean number of requests at work as each of these began. It is 0 if there are none.
func (s *Sample) Load() float64 { return s.loads / max(s.count, 1) }

// memory is about how many requests a running Sample stands for.
const memory = 200

// Absorb takes in t, and lets the oldest part of s fade.
func (s *Sample) Absorb(t *Sample) { s.merge(min(max(memory-t.count, t.count)/max(s.count, 1), 1), t) }

// merge adds t to the share of s that is kept.
func (s *Sample) merge(kept float64, t *Sample) {
	s.count, s.loads, s.lost = kept*s.count+t.count, kept*s.loads+t.loads, kept*s.lost+t.lost
	s.slotSeconds = kept*s.slotSeconds + t.slotSeconds
	s.answers.merge(kept, t.answers)
	for place := range s.kinds {
		if k, from := &s.kinds[place], &t.kinds[place]; from.count > 0 && from.kind != k.kind {
			*k = *from // a new kind has taken that place
		} else {
			k.merge(kept, from.moments)
		}
	}
}

// answered is the share of the requests that ended well.
func (s *Sample) answered() float64 { return 1 - s.lost/max(s.count, 1) }

const (
	// hardlyAny is a share of good answers too small to say how long the service takes.
	hardlyAny = 0.1
	// wasteful is a share of good answers, over the usual share, that shows harm.
	wasteful = 0.8
)

// Unanswered reports that nearly all of the requests failed or were abandoned.
func (s *Sample) Unanswered() bool { return s.answered() < hardlyAny }

// Wasteful reports that clearly more of the requests failed or were abandoned than is usual.
func (s *Sample) Wasteful(usual *Sample) bool {
	return s.Unanswered() || s.answered() < wasteful*usual.answered()
}

// hiddenScatter is a variance in the logarithms of like requests' times, over twice the usual, that shows a hidden kind.
const hiddenScatter = 1

// hidesAKind reports that like requests have become far less alike. A queue does not do that, since it slows them all.
// So some of them must be of a slower kind that cannot be told apart, such as one that differs in its query.
func (s *Sample) hidesAKind(usual *Sample) bool {
	variance := func(s *Sample) float64 {
		var scatter, count float64
		for place := range s.kinds {
			if k := &s.kinds[place]; k.count > 0 {
				scatter, count = scatter+k.scatter(), count+k.count
			}
		}
		return scatter / max(count, 1)
	}
	return variance(s) > 2*variance(usual)+hiddenScatter
}
