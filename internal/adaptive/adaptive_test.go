package adaptive_test

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
	"plimsoll/test/sim"
)

const (
	ms, s = time.Millisecond, time.Second
	// level has the queue's order alone protect important work.
	level = ", thresholds: {critical: 100, high: 100, normal: 100, low: 100, best-effort: 100}"
	// critical is that route's place in traffic.
	critical = 0
)

var pool = sim.Pool(sim.Adaptive + level)

func eachSeed(t *testing.T, test func(t *testing.T, seed uint64)) {
	t.Parallel()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { test(t, seed) })
	}
}

// traffic is a rate, of which a fortieth is critical.
func traffic(rate float64, mean time.Duration, spread sim.Spread) []sim.Route {
	return []sim.Route{
		{Priority: ledger.Critical, Rate: sim.Level(rate / 40), Time: mean, Spread: spread},
		{Priority: ledger.Normal, Rate: sim.Level(rate * 39 / 40), Time: mean, Spread: spread},
	}
}

// overloaded can serve 800 a second.
func overloaded(seed uint64, rate float64, length time.Duration) *sim.Case {
	return &sim.Case{Seed: seed, Length: length, Service: sim.Service{Workers: 16}, Routes: traffic(rate, 20*ms, sim.Even)}
}

func meanLimit(r sim.Result) float64 {
	_, mean, _ := r.Limits()
	return mean
}

func TestFollowsASlowdownAndTheRecovery(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		c := overloaded(seed, 1540, 23*s)
		c.Deadline, c.Faults = s, []sim.Fault{{From: 5 * s, To: 18 * s, Slower: 4}}
		r := c.Run(pool)
		assert.Greater(t, r.Between(2*s, 5*s).Goodput(), 0.9*800, "from a cold start")
		slow := r.Between(8*s, 18*s)
		assert.Greater(t, slow.Goodput(), 0.9*200)
		assert.Greater(t, r.Between(8*s, 11*s).Goodput(), 0.9*200)
		assert.Greater(t, slow.Route(critical).Served(), 0.99)
		assert.Less(t, slow.Route(critical).Median(), 160*ms)
		assert.Greater(t, r.Between(21*s, 23*s).Goodput(), 0.9*800)
	})
}

func TestFollowsWorkersEitherWay(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		c := overloaded(seed, 5000, 27*s)
		c.Faults = []sim.Fault{{From: 0, To: 9 * s, Workers: 16}, {From: 9 * s, To: 18 * s, Workers: 64}, {From: 18 * s, To: 27 * s, Workers: 8}}
		r := c.Run(pool)
		for _, f := range c.Faults {
			after := r.Between(f.From+6*s, f.To)
			assert.Greater(t, after.Goodput(), 0.9*50*float64(f.Workers), f.Workers)
			assert.Less(t, meanLimit(after), 1.4*float64(f.Workers), f.Workers)
		}
	})
}

func TestFindsTheKneeOfManyServices(t *testing.T) {
	for name, c := range map[string]struct {
		sim.Service
		mean   time.Duration
		spread sim.Spread
	}{
		"2 ms":         {sim.Service{Workers: 16}, 2 * ms, sim.Even},
		"2 s":          {sim.Service{Workers: 16}, 2 * s, sim.Even},
		"4 workers":    {sim.Service{Workers: 4}, 20 * ms, sim.Even},
		"400 workers":  {sim.Service{Workers: 400}, 200 * ms, sim.Even},
		"exponential":  {sim.Service{Workers: 16}, 20 * ms, sim.Exponential},
		"heavy-tailed": {sim.Service{Workers: 16}, 20 * ms, sim.HeavyTailed},
		"two-humped":   {sim.Service{Workers: 16}, 20 * ms, sim.TwoHumped},
		"thrashing":    {sim.Service{Workers: 16, Pace: func(held int) float64 { return math.Sqrt(max(float64(held)/16, 1)) }}, 20 * ms, sim.Even},
		"sharing":      {sim.Service{Workers: 16, Shares: true}, 20 * ms, sim.Exponential},
	} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				capacity := float64(c.Workers) / c.mean.Seconds()
				span := max(time.Duration(15_000/capacity*float64(s)), 40*c.mean)
				run := sim.Case{Seed: seed, Length: 2 * span, Service: c.Service, Routes: traffic(2.5*capacity, c.mean, c.spread)}
				settled := run.Run(pool).Between(span, 2*span)
				assert.Greater(t, settled.Goodput(), 0.88*capacity)
				assert.Less(t, meanLimit(settled), 1.6*float64(c.Workers))
				assert.Greater(t, settled.Route(critical).Served(), 0.98, "a measurement must not starve anyone")
			})
		})
	}
}

func TestFollowsAServiceWithManyEvenRoutes(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		c := sim.Case{Seed: seed, Length: 20 * s, Service: sim.Service{Workers: 8}, Faults: []sim.Fault{{From: 10 * s, To: time.Hour, Workers: 32}}}
		for i := range 16 {
			c.Routes = append(c.Routes, mild(fmt.Sprintf("/%c", 'a'+i), sim.Level(200), 20*ms))
		}
		r := c.Run(pool)
		assert.Less(t, meanLimit(r.Between(5*s, 10*s)), 3.0*8)
		assert.Greater(t, r.Between(15*s, 20*s).Goodput(), 0.88*32*50)
	})
}

func TestIsNotFooled(t *testing.T) {
	for name, trouble := range map[string]sim.Route{
		"slow uploads":   {Priority: ledger.High, Rate: sim.Level(30), Time: 20 * ms, Upload: 3 * s},
		"long streams":   {Priority: ledger.High, Rate: sim.Level(20), Time: 20 * ms, Stream: 10 * s},
		"long polls":     {Priority: ledger.High, Rate: sim.Level(20), Time: 10 * s, NoWorker: true},
		"fast failures":  {Priority: ledger.Normal, Rate: sim.Level(1500), Fails: true},
		"abandoned work": {},
	} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				c := overloaded(seed, 2000, 28*s)
				if c.Routes = append(c.Routes, trouble); trouble.Rate == nil {
					c.Deadline = 100 * ms
				}
				settled := c.Run(pool).Between(8*s, 28*s)
				assert.Greater(t, settled.Goodput(), 0.85*800)
				assert.Less(t, settled.Route(critical).Median(), 35*ms)
			})
		})
	}
}

func TestRoomyServiceThatSlowsIsNotLimited(t *testing.T) {
	for _, spread := range []sim.Spread{sim.Even, sim.Exponential, sim.HeavyTailed} {
		t.Run(spread.String(), func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				c := sim.Case{Seed: seed, Length: 15 * s, Routes: traffic(1000, 20*ms, spread), Faults: []sim.Fault{{From: 5 * s, To: 15 * s, Slower: 5}}}
				assert.Zero(t, c.Run(pool).Shed())
			})
		})
	}
}

func TestBurstsBelowCapacityAreNeverShedInAnHour(t *testing.T) {
	t.Parallel()
	// Each cycle averages 70% of capacity: a spell at half as much again, a lull, and a clump.
	route := sim.Route{Priority: ledger.Normal, Time: 20 * ms, Rate: func(at time.Duration) float64 { return 300 + sim.During(0, 400*ms, 900)(at%(2*s)) }}
	for at := 1300 * ms; at < time.Hour; at += 2 * s {
		route.Clumps = append(route.Clumps, slices.Repeat([]time.Duration{at}, 160)...)
	}
	c := sim.Case{Seed: 1, Length: time.Hour, Service: sim.Service{Workers: 16}, Routes: []sim.Route{route}}
	hour := c.Run(pool)
	assert.Zero(t, hour.Shed())
	assert.InEpsilon(t, 0.7*800, hour.Goodput(), 0.02)
}

func TestAnHourOfMildOverloadDoesNotMoveTheLimit(t *testing.T) {
	t.Parallel()
	c := sim.Case{Seed: 1, Length: 62 * time.Minute, Service: sim.Service{Workers: 50}, Routes: traffic(550, 100*ms, sim.Exponential)}
	r := c.Run(pool)
	for from := 2 * time.Minute; from < c.Length; from += 10 * time.Minute {
		period := r.Between(from, from+10*time.Minute)
		assert.InDelta(t, 57, meanLimit(period), 7)
		assert.Greater(t, period.Goodput(), 0.93*500)
	}
}

func TestRangeCanChange(t *testing.T) {
	c := overloaded(1, 0, 21*s)
	c.Routes[1].Rate = sim.During(s, c.Length, 2000)
	run := c.Start(pool)
	run.Follow(sim.Pool("requests: 2000, adaptive: {min: 30}" + level))
	lowest, _, _ := run.Until(s).Between(100*ms, s).Limits()
	assert.EqualValues(t, 2000, lowest, "with nothing learnt, it is wide open")
	lowest, _, _ = run.Until(11 * s).Limits()
	assert.EqualValues(t, 30, lowest)
	run.Follow(sim.Pool("requests: 8, adaptive: {min: 2}" + level))
	_, _, highest := run.Until(21*s).Between(11100*ms, 21*s).Limits()
	assert.EqualValues(t, 8, highest)
}

func TestRequestsThatNeverEndLockNobodyOut(t *testing.T) {
	for name, hog := range map[string]sim.Route{"streams": {Time: 20 * ms, Stream: time.Hour}, "long polls": {Time: time.Hour, NoWorker: true}} {
		hog.Priority, hog.Clumps = ledger.Normal, slices.Repeat([]time.Duration{12 * s}, 60)
		c := sim.Case{Seed: 1, Length: 37 * s, Service: sim.Service{Workers: 16}, Routes: []sim.Route{
			{Priority: ledger.Normal, Rate: sim.During(0, 10*s, 2000), Time: 20 * ms},
			{Priority: ledger.Normal, Rate: sim.During(12*s, time.Hour, 300), Time: 20 * ms},
			hog,
		}}
		r := c.Run(sim.Pool(sim.Adaptive + ", thresholds: {normal: 60}"))
		assert.Greater(t, r.Between(22*s, 37*s).Goodput(), 280.0, name)
	}
}

func TestColdStartOnAServiceThatThrashes(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		c := overloaded(seed, 1600, 8*s)
		c.Deadline, c.Service.Pace = s, func(held int) float64 { return min(max(float64(held)/32, 1), 8) }
		assert.Greater(t, c.Run(pool).Between(4*s, 8*s).Goodput(), 0.9*800)
	})
}

func TestServiceThatIsBuriedFromTheStartIsDugOut(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		c := sim.Case{Seed: seed, Length: time.Minute, Deadline: 600 * ms, Routes: traffic(650, 100*ms, sim.Even)}
		c.Service = sim.Service{Workers: 20, Shares: true, Thrash: 0.6}
		assert.Greater(t, c.Run(pool).Between(50*s, c.Length).Goodput(), 0.8*200)
	})
}

func TestHangLeavesNoLimitBehind(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		c := sim.Hang(seed)
		well := c.Faults[0].To + 10*s
		assert.Zero(t, c.Run(pool).Between(well, c.Length).Shed())
	})
}

func TestSlowRouteThatJoinsCrowdsNobodyOut(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		for _, path := range []string{"/export", "/"} {
			assert.Zero(t, sim.SlowRouteJoins(seed, path).Run(pool).Between(5*s, time.Hour).Shed(), path)
		}
	})
}

func mild(path string, rate sim.Rate, mean time.Duration) sim.Route {
	return sim.Route{Path: path, Priority: ledger.Normal, Rate: rate, Time: mean, Spread: sim.Mild}
}

func TestRoomyServiceRecoversFromASpellOfTimeouts(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		c := sim.Case{Seed: seed, Length: 60 * s, Deadline: s, Routes: []sim.Route{mild("/", sim.Level(200), 300*ms)}}
		c.Faults = []sim.Fault{{From: 10 * s, To: 40 * s, Slower: 4}}
		ours, open := c.Run(pool), c.Run(sim.Pool("requests: 1000"))
		assert.Greater(t, ours.Between(50*s, 60*s).Served(), 0.98*open.Between(50*s, 60*s).Served())
		assert.Greater(t, ours.Goodput(), 0.85*open.Goodput())
	})
}

func TestRouteThatIsNeverAnsweredGetsNoOtherShed(t *testing.T) {
	t.Parallel()
	for seed := range uint64(10) {
		for _, rate := range []float64{15, 30, 100} {
			c := sim.Case{Seed: seed, Length: 40 * s, Deadline: 5 * s, Routes: []sim.Route{
				mild("/", sim.Level(50), 50*ms), mild("/dead", sim.During(10*s, time.Hour, rate), time.Hour),
			}}
			assert.Greater(t, c.Run(sim.Pool("requests: 2000, adaptive: {}")).Route(0).Served(), 0.98, rate)
		}
	}
}

func TestLowPriorityGetsBackInAfterAHang(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		c, minority := sim.Hang(seed), mild("/", sim.Level(60), 300*ms)
		c.Routes[0].Spread, minority.Priority = sim.Mild, ledger.BestEffort
		c.Routes = append(c.Routes, minority)
		r := c.Run(sim.Pool(sim.Adaptive+", thresholds: {normal: 60}")).Between(c.Faults[0].To+10*s, c.Length)
		assert.Greater(t, r.Served(), 0.96)
	})
}

func TestLimitStaysOpenInShadowMode(t *testing.T) {
	lowest, _, _ := overloaded(1, 2000, 5*s).Run(inShadow()).Limits()
	assert.EqualValues(t, sim.Most, lowest)
}

func inShadow() *policy.Pool {
	shadow := *pool
	shadow.Shadow = true
	return &shadow
}

func TestMixedPoolIsLimited(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		c := sim.MixedPool(seed)
		r := c.Run(pool).Between(12*s, c.Length) // from 10 s into the overload
		assert.Less(t, meanLimit(r), 30+3*8.0, seed)
		assert.Greater(t, r.Route(0).Served(), 0.2, seed)
	}
}

func TestTrafficThatGrewDuringAHangIsServedAfterIt(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		c := sim.Hang(seed)
		c.Deadline, c.Routes[0].Spread = 3*s, sim.Exponential
		c.Routes[0].Rate = func(at time.Duration) float64 { return 40 + sim.During(8*s, time.Hour, 560)(at) }
		served := func(keys string) float64 {
			return c.Run(sim.Pool(keys)).Between(c.Faults[0].To+10*s, c.Length).Served()
		}
		assert.Greater(t, served("requests: 2000, adaptive: {}"), 0.98*served("requests: 2000"), seed)
	}
}

// Each of these is a slow service, or one with widely varying times, so a search alone takes too long.
func TestGeneratedServicesRecover(t *testing.T) {
	t.Parallel()
	for _, seed := range []uint64{1063, 1701, 2787, 5213, 7410, 200237, 216767, 222085, 4002022, 4006389, 5000482, 5000827, 5003078} {
		g := sim.Generate(seed)
		assert.GreaterOrEqual(t, g.Recovery(), 0.98, g)
	}
}

func TestReviewsDoNotUndoALimitThatIsNeeded(t *testing.T) {
	t.Parallel()
	rises := func(from, to float64, at time.Duration) sim.Rate {
		return func(now time.Duration) float64 { return from + sim.During(at, time.Hour, to-from)(now) }
	}
	bursts := func(at time.Duration) float64 {
		if at < 10*s {
			return 40
		}
		return sim.During(0, 3*s, 300)(at % (12 * s))
	}
	for name, c := range map[string]struct {
		sim.Case
		goodput float64
	}{
		"a mild overload of few workers": {sim.Case{
			Length: 120 * s, Deadline: 1500 * ms, Service: sim.Service{Workers: 4}, Routes: []sim.Route{mild("/", rises(8, 17.3, 15*s), 300*ms)},
		}, 12.5},
		"a mild overload of a slow service that thrashes": {sim.Case{
			Length: 800 * s, Deadline: 10 * s, Service: sim.Service{Workers: 16, Shares: true, Thrash: 0.5}, Routes: []sim.Route{mild("/", rises(4.8, 8.8, 100*s), 2*s)},
		}, 6.5},
		"workers that are lost for good": {sim.Case{
			Length: 120 * s, Deadline: s, Service: sim.Service{Workers: 32}, Routes: []sim.Route{mild("/", sim.Level(120), 200*ms)},
			Faults: []sim.Fault{{From: 10 * s, To: time.Hour, Workers: 4}},
		}, 14},
		"bursts between lulls": {sim.Case{
			Length: 120 * s, Deadline: 500 * ms, Service: sim.Service{Workers: 8, Shares: true, Thrash: 0.3}, Routes: []sim.Route{mild("/", bursts, 100*ms)},
		}, 15},
	} {
		const seeds = 8
		var mean float64
		for c.Seed = range uint64(seeds) {
			mean += c.Run(sim.Pool(sim.Adaptive)).Between(c.Length*3/8, c.Length).Goodput() / seeds
		}
		assert.Greater(t, mean, c.goodput, name)
	}
}
