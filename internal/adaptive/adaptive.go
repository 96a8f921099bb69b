// Package adaptive moves a pool's limit on slots to a little above the service's knee: the
// least load that gets its full throughput. Package capacity has the model, and does the measuring.
//
// The limit starts wide open. When the load rises and requests slow, it stops the load from
// rising much further. If they go on slowing, or are lost, it falls to the knee and a [search] takes over.
// That keeps requests about a quarter slower than usual: it raises the limit when they are
// quicker than that, and lowers it when they are slower. A slower service would look the same as
// a queue, so now and then it dips under the knee to measure the usual times afresh.
// At first a [review] also raises a limit that cannot show that it is needed, in case the trouble has passed.
// Once the limit has held nobody back for a while, it opens again.
//
// Each limit that is tried gets a trial: a sample of the requests admitted while it held others back.
//
// Parked requests, such as streams, get slots on top of the limit.
package adaptive

import (
	"cmp"
	"math"
	"time"

	"plimsoll/internal/ledger"
)

// Interval is how often Step should be called.
const Interval = 20 * time.Millisecond

// Limiter follows one pool. It has no clock or goroutine, and is not safe for concurrent use.
type Limiter struct {
	minLimit, maxLimit float64
	// target is the limit that is wanted, and current is the one in force. It rises to the target at once, and falls
	// to it gradually.
	target, current float64
	// ceiling, if not 0, caps the slots of every priority while the limit is open.
	ceiling float64
	search  *search // nil while the limit is open
	review  review

	trial      uint32
	trialBegan time.Duration
	moving     bool // the next trial begins when current reaches the target

	ended, blocked uint64 // the Reading's counts, as of the last step
	blockedAt      time.Duration
}

// New makes a Limiter that starts open, at maxLimit.
func New(minLimit, maxLimit int64) *Limiter {
	l := &Limiter{moving: true}
	l.SetRange(minLimit, maxLimit)
	return l
}

// SetRange changes the bounds, and keeps what has been learnt within them.
func (l *Limiter) SetRange(minLimit, maxLimit int64) {
	l.minLimit, l.maxLimit = float64(minLimit), float64(maxLimit)
	if l.search == nil {
		l.target, l.current = l.maxLimit, l.maxLimit
	}
	if target := l.clamp(l.target); target != l.target {
		l.moveTo(target)
	}
	l.current = l.clamp(l.current)
}

func (l *Limiter) clamp(limit float64) float64 { return min(max(limit, l.minLimit), l.maxLimit) }

func (l *Limiter) moveTo(target float64) { l.target, l.moving = l.clamp(target), true }

const (
	// reopenAfter is how long a limit is kept while it holds nobody back.
	reopenAfter = 10 * time.Second
	// shortestTrial is the least time for a trial. It gives a quick service a large sample, and hardly delays the
	// search.
	shortestTrial = 150 * time.Millisecond
	// firstHeadroom multiplies the knee to give the first limit. It is generous because that knee is only a rough
	// estimate.
	firstHeadroom = 1.5
	// notReplaced is the share of finished requests whose slots are taken away while the limit falls. The other slots
	// are filled again, so that important work is admitted throughout.
	notReplaced = 0.75
)

// Step takes a reading of the pool, and returns its next settings. settingsFor gives the policy's settings for a
// limit on slots.
func (l *Limiter) Step(r *ledger.Reading, now time.Duration, settingsFor func(requests int64) ledger.Settings) ledger.Settings {
	if r.Blocked > l.blocked {
		l.blocked, l.blockedAt = r.Blocked, now
	}
	open := settingsFor(int64(l.maxLimit))
	switch {
	case open.Shadow:
		// The limit holds nobody back, so a search would learn nothing.
		l.search, l.ceiling, l.target = nil, 0, l.maxLimit
	case l.search == nil:
		l.whileOpen(r, l.maxLimit/float64(open.Ceilings[r.Commonest].Requests), now)
	case now-l.blockedAt > reopenAfter:
		l.search = nil
		l.moveTo(l.maxLimit)
	default:
		l.whileSearching(r, now)
	}
	l.approachTarget(r, now)
	return l.settings(r.Parked, settingsFor(int64(math.Round(l.current))), &open)
}

// whileOpen follows the Reading's ceiling, and starts a search if the load does harm, or if the present limit has
// held enough requests back. The commonest priority may use only its threshold's share of the limit, so a load is
// multiplied by limitPerLoad to give the limit that allows it.
func (l *Limiter) whileOpen(r *ledger.Reading, limitPerLoad float64, now time.Duration) {
	limit := cmp.Or(l.ceiling*limitPerLoad, l.maxLimit)
	switch {
	case r.Harmful || r.Queueing && l.blockedAt == now:
		limit = min(limit, firstHeadroom*r.Knee*limitPerLoad)
	case r.Ceiling != l.ceiling:
		l.ceiling, l.moving = r.Ceiling, true
		return
	case l.moving || !largeEnough(&r.Trial):
		return
	}
	l.search, l.ceiling, l.blockedAt = &search{usual: r.Usual}, 0, now
	l.review = newReview(&r.Reading, limitPerLoad, now)
	if r.Harmful && !r.Queueing {
		l.search.rises = risesAfterStall
	}
	l.moveTo(limit)
}

func (l *Limiter) whileSearching(r *ledger.Reading, now time.Duration) {
	if next, raised := l.review.next(&r.Reading, l.target, now); raised {
		l.moveTo(l.search.interrupt(next))
	} else if !l.moving && now-l.trialBegan >= shortestTrial {
		if next, decided := l.search.next(&r.Trial, l.target, l.target <= l.minLimit); decided {
			l.moveTo(next)
		}
	}
}

// approachTarget moves the current limit toward the target, and begins a trial when it gets there.
func (l *Limiter) approachTarget(r *ledger.Reading, now time.Duration) {
	// Slots that are not in use go at once, and the rest go as requests finish.
	if l.current > l.target {
		l.current = min(l.current, max(float64(r.Used-r.Parked), l.target)+1) - notReplaced*float64(r.Ended-l.ended)
	}
	l.current = max(l.current, l.target)
	l.ended = r.Ended
	if l.moving && l.current == l.target {
		l.trial, l.trialBegan, l.moving = l.trial+1, now, false
	}
}

// settings applies the ceiling, and adds a slot for each parked request. One parked request uses up
// a slot under every priority's threshold, so each threshold gets the whole number and not its share.
func (l *Limiter) settings(parked int64, s ledger.Settings, open *ledger.Settings) ledger.Settings {
	ceiling := int64(l.clamp(cmp.Or(l.ceiling, l.maxLimit)))
	adjust := func(a *ledger.Amount, most ledger.Amount) {
		a.Requests = min(min(a.Requests, ceiling)+parked, most.Requests)
	}
	adjust(&s.Limit, open.Limit)
	adjust(&s.TenantCap, open.TenantCap)
	for p := range s.Ceilings {
		adjust(&s.Ceilings[p], open.Ceilings[p])
	}
	s.Trial = l.trial
	return s
}
