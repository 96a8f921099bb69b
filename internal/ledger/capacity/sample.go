package capacity

import (
	"math"
	"time"
)

// A Sample is what the service did at one load.
type Sample struct {
	// These are of the requests that were admitted at that load.
	count float64
	loads float64 // the sum of the load that each met
	kinds [mostKinds]kindTimes

	// These are of the time that was spent at that load.
	seconds, slotSeconds float64
	answers              moments // the seconds taken by the requests that ended well in it
}

// kindTimes is how the requests of one kind ended.
type kindTimes struct {
	kind       Kind
	unanswered float64 // those that failed or were abandoned
	moments            // of the logarithms of the seconds that the others took
}

func (k *kindTimes) sent() float64 { return k.count + k.unanswered }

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

// Load is the mean number of active requests as each of these began. It is 0 if there are none.
func (s *Sample) Load() float64 { return s.loads / max(s.count, 1) }

// Rate is the requests admitted a second.
func (s *Sample) Rate() float64 { return s.count / max(s.seconds, shortestBatch.Seconds()) }

// MeanTime is the slot time that a good answer cost.
func (s *Sample) MeanTime() time.Duration {
	return time.Duration(s.slotSeconds / max(s.answers.count, 1) * float64(time.Second))
}

// requestsRemembered is about how many requests a running Sample stands for.
const requestsRemembered = 200

// Absorb takes in t, and lets the oldest part of s fade.
func (s *Sample) Absorb(t *Sample) {
	s.merge(min(max(requestsRemembered-t.count, t.count)/max(s.count, 1), 1), t)
}

// merge adds t to the share of s that is kept.
func (s *Sample) merge(kept float64, t *Sample) {
	s.count, s.loads = kept*s.count+t.count, kept*s.loads+t.loads
	s.seconds, s.slotSeconds = kept*s.seconds+t.seconds, kept*s.slotSeconds+t.slotSeconds
	s.answers.merge(kept, t.answers)
	for place := range s.kinds {
		if k, from := &s.kinds[place], &t.kinds[place]; from.sent() > 0 && from.kind != k.kind {
			*k = *from // a new kind has taken that place
		} else {
			k.merge(kept, from.moments)
			k.unanswered = kept*k.unanswered + from.unanswered
		}
	}
}

// hardlyAny is a share of good answers too small to say how long the service takes.
const hardlyAny = 0.1

// Unanswered reports that nearly all of the requests failed or were abandoned.
func (s *Sample) Unanswered() bool {
	var unanswered float64
	for place := range s.kinds {
		unanswered += s.kinds[place].unanswered
	}
	return unanswered > (1-hardlyAny)*s.count
}

// answerRatio is the good answers in s over those that the same kinds of request usually get, and
// the variance of its logarithm. So a route that is never answered says nothing against the rest.
func (s *Sample) answerRatio(usual *Sample) (ratio, variance float64) {
	var got, expected, sent, was, sentBefore float64
	for place := range s.kinds {
		if before, now := &usual.kinds[place], &s.kinds[place]; before.kind == now.kind && before.count > 0 {
			n, m := now.sent(), before.sent()
			got, sent, expected = got+now.count, sent+n, expected+n*before.count/m
			was, sentBefore = was+before.count, sentBefore+m
		}
	}
	if got == sent && was == sentBefore || sent == 0 {
		return 1, 0
	}
	// The logarithm of a proportion k/n has a variance of about 1/k - 1/n. The floor keeps that finite.
	got = max(got, hardlyAny)
	return got / expected, 1/got - 1/max(sent, got) + 1/was - 1/sentBefore
}

const (
	// commonShare is the share of requests, among those of known kinds, that makes a kind common.
	commonShare = 0.15
	// farFewer is the share of the usual good answers below which requests count as mostly lost.
	farFewer = 0.35
)

// MostlyLost reports far fewer good answers than usual, both in all and for every common kind of request.
// That is how both a stall and a deep queue look.
func (s *Sample) MostlyLost(usual *Sample) bool {
	var known float64
	for place := range s.kinds {
		if before, now := &usual.kinds[place], &s.kinds[place]; before.kind == now.kind && before.count > 0 {
			known += now.sent()
		}
	}
	for place := range s.kinds {
		before, now := &usual.kinds[place], &s.kinds[place]
		if before.kind == now.kind && before.count > 0 && now.sent() > commonShare*known && now.count/now.sent() >= farFewer*before.count/before.sent() {
			return false
		}
	}
	ratio, _ := s.answerRatio(usual)
	// Where other kinds are known to be answered, a run of new ones that are not says nothing of the service.
	return ratio < farFewer || known == 0 && s.Unanswered() && (usual.count < fewestInBatch || usual.Unanswered())
}

// harmfulShare is the share of the usual good answers below which a sample is wasteful.
const harmfulShare = 0.8

// Wasteful reports that clearly more of the requests failed or were abandoned than is usual for their kinds.
func (s *Sample) Wasteful(usual *Sample) bool {
	ratio, _ := s.answerRatio(usual)
	return ratio < harmfulShare || s.Unanswered()
}

// throughput is good answers a second. By Little's law, that is the load over the slot time for each answer.
func (s *Sample) throughput() float64 {
	if s.slotSeconds == 0 {
		return 0
	}
	return s.Load() * s.answers.count / s.slotSeconds
}

// hiddenVariance is how far the variance of like requests' log times must exceed twice its usual value, to be more
// than chance.
const hiddenVariance = 0.25

// MixHasChanged reports that some requests have turned slower while others like them have not, and that no harm has
// come of it. A queue would slow them all. So the slow ones must be of a kind that cannot be told apart, such as
// one that differs in its query.
func (s *Sample) MixHasChanged(usual *Sample) bool {
	variance := s.varianceWithinKinds()
	loss, _ := s.likeForLike(usual)
	return variance > 2*usual.varianceWithinKinds()+hiddenVariance && loss.Value < Sure*math.Sqrt(variance) && !s.Wasteful(usual)
}

func (s *Sample) varianceWithinKinds() float64 {
	var scatter, count float64
	for place := range s.kinds {
		if k := &s.kinds[place]; k.count > 0 {
			scatter, count = scatter+k.scatter(), count+k.count
		}
	}
	return scatter / max(count, 1)
}
