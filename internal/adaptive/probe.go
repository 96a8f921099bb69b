package adaptive

import (
	"math"
	"time"

	"plimsoll/internal/ledger"
)

// probe measures goodput at two limits by turns. It comes to rest with the lower
// just under the knee, so a measurement costs a few percent at most.
type probe struct {
	running   bool
	low, high float64
	ratio     float64 // high over low: wider while the knee is far, for a clearer answer
	heading   int     // the last move: -1, 0 or 1

	onHigh  bool
	phase   phase
	cohort  watched
	arms    [2]sample // low and high, since the last decision
	recent  [2]sample
	goodput float64 // at the last decision
	latest  [2]sample
	spread  float64       // as seen between repeats, which includes noise that a sample cannot show
	settled time.Duration // how long the last cohort took to finish
}

type phase uint8

const (
	gliding phase = iota
	measuring
	finishing
)

const (
	narrowest = 1.35
	widest    = 2.0
	// restingGain is the gain between the two levels at which they stay put.
	restingGain = 0.2
	// memory is in requests, for each unit of spread.
	memory = 250
)

func (l *Limiter) startProbe(now time.Duration) {
	l.probe = probe{running: true, ratio: max(l.probe.ratio, narrowest), heading: l.probe.heading, spread: l.probe.spread}
	l.setLevels(l.target / l.probe.ratio)
	l.takeTurn(true, now)
}

func (l *Limiter) setLevels(low float64) {
	p := &l.probe
	p.high = l.bound(max(max(low, l.least)*p.ratio, math.Round(low)+1))
	p.low = l.bound(min(low, p.high/narrowest))
	p.arms, p.recent = [2]sample{}, [2]sample{}
}

func (l *Limiter) takeTurn(high bool, now time.Duration) {
	p := &l.probe
	if p.onHigh, p.phase, l.target = high, gliding, p.low; high {
		l.target = p.high
	}
	l.fall = 0.5
	l.nextCohort(now)
}

func (l *Limiter) stepProbe(s *ledger.Snapshot, now time.Duration) {
	p := &l.probe
	switch c := cohortOf(s, l.label); p.phase {
	case gliding:
		if l.level <= l.target {
			l.nextCohort(now)
			p.phase = measuring
		}
	case measuring:
		if c.Started >= minSamples && 4*c.Finished >= c.Started && now-l.opened >= p.settled {
			p.cohort, p.phase = l.nextCohort(now), finishing
		}
	case finishing:
		// The limit stays meanwhile, so that the whole cohort meets the same load.
		if sample, ready := p.cohort.read(s, now); ready {
			p.settled = now - p.cohort.closed
			l.endTurn(sample, pressed(cohortOf(s, p.cohort.label)), now)
		}
	}
}

func (l *Limiter) endTurn(s sample, pressed bool, now time.Duration) {
	p := &l.probe
	if !pressed && !p.onHigh {
		l.target, l.pressedSince, l.surge = p.high, 0, surge{}
		l.probe = probe{spread: p.spread}
		return
	}
	if s.count > 0 {
		p.record(s)
	}
	if m, ok := p.decide(); ok {
		p.ratio, p.heading, p.goodput = m.ratio, m.heading, p.arms[1].goodput()
		l.setLevels(m.low)
	}
	l.takeTurn(!p.onHigh, now)
}

func (p *probe) record(s sample) {
	arm := 0
	if p.onHigh {
		arm = 1
	}
	if last := p.latest[arm]; last.count > 0 && math.Abs(math.Log(s.concurrency()/last.concurrency())) < 0.1 {
		change := math.Log(s.goodput() / last.goodput())
		seen, usual := change*change/(1/s.count+1/last.count), max(p.spread, s.spread(), last.spread())
		p.spread += (min(seen, 4*usual+0.01) - p.spread) / 8
	}
	p.latest[arm], p.arms[arm] = s, p.arms[arm].plus(1, s)
	// Old evidence fades once there is enough to see a clear gain, so that it cannot drown a new one.
	p.recent[arm] = p.recent[arm].plus(min(1, memory*max(p.spread, s.spread())/max(p.recent[arm].count+s.count, 1)), s)
}

// move is the next lower level and ratio.
type move struct {
	low, ratio float64
	heading    int
}

// decide returns a move once the evidence is enough.
func (p *probe) decide() (m move, ok bool) {
	below, above := p.arms[0], p.arms[1]
	if below.count == 0 || above.count == 0 {
		return m, false
	}
	// With no good answers and nobody kept waiting, or no more load, there is nothing to learn.
	if below.good+below.gone < 1 || above.concurrency() < 1.05*below.concurrency() {
		return move{p.high / narrowest, narrowest, 0}, true
	}
	wide := p.ratio > narrowest
	g, stderr := gain(p.recent[0], p.recent[1], p.spread)
	goodput := max(p.recent[0].goodput(), p.recent[1].goodput())
	roomy := unqueued(p.recent[0], p.recent[1])
	if g > 0.85 && g-2*stderr > restingGain+0.1 || roomy && g > 0.6 && g-stderr > restingGain {
		switch {
		case p.heading < 0:
			return move{p.high / math.Pow(narrowest, restingGain), narrowest, 0}, true
		case p.heading > 0 || wide:
			return move{p.high, widest, 1}, true
		}
		return move{p.high / 1.1, narrowest, 1}, true
	}
	// A hint of gain is followed up with a higher limit, which costs only latency.
	if !wide && (roomy || g-stderr > 0.5) {
		return move{p.low, widest, 0}, true
	}
	// Either the service is slower or it has fewer workers, and only a wide step can say.
	if !wide && math.Log(p.goodput/goodput) > 0.25+3*stderr*math.Log(narrowest) {
		return move{p.high / widest, widest, -1}, true
	}

	g, stderr = gain(below, above, p.spread)
	doubt := stderr * math.Log(p.ratio)
	switch flat := g < 0.1 && g+2*stderr < restingGain+0.2 && stderr < 0.25 && (!roomy || stderr < 0.1); {
	case flat && p.heading > 0:
		return move{p.low / 1.1, narrowest, 0}, true
	case flat && wide && p.heading < 0:
		return move{p.low / widest, widest, -1}, true
	case flat && p.heading < 0:
		return move{p.low / 1.2, 1.6, -1}, true
	case flat:
		return move{p.low / 1.07, narrowest, -1}, true
	// Too high a limit costs less than too low a one, so a rise takes less evidence.
	case doubt > 0.045 && (doubt > 0.1 || g-stderr < restingGain):
		return m, false
	}
	// Below the knee goodput is in proportion to load, which says where it is.
	return move{p.low * math.Pow(p.high/p.low, min(g, 1)) * (1 + doubt) / math.Pow(narrowest, restingGain), narrowest, 0}, true
}
