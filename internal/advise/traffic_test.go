package advise_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
	"plimsoll/test/sim"
)

const ms, s = time.Millisecond, time.Second

var inShadow = "mode: shadow\n" + sim.Policy("requests: 2")

// adviseOn plays the case under a policy, and takes advice at its end.
func adviseOn(t *testing.T, c *sim.Case, text string) (*policy.Pool, string) {
	t.Helper()
	current, err := policy.Parse("current", []byte(text))
	require.NoError(t, err)
	run := c.Start(current.Pools[0])
	run.Until(c.Length)
	p, text := advised(t, text, 0, run.Observation().Pools)
	return p.Pools[0], text
}

func route(path string, rate sim.Rate, mean time.Duration, spread sim.Spread) sim.Route {
	return sim.Route{Path: path, Priority: ledger.Normal, Rate: rate, Time: mean, Spread: spread}
}

func bursts(at time.Duration) float64 { return 200 + sim.During(0, 100*ms, 1800)(at%(600*ms)) }

func TestKneeIsFoundWhereThereIsOne(t *testing.T) {
	for name, r := range map[string]sim.Route{
		"overload":        route("/", sim.Level(1500), 20*ms, sim.Even),
		"mild overload":   route("/", sim.Level(830), 20*ms, sim.Even),
		"uneven overload": route("/", sim.Level(1500), 20*ms, sim.Exponential),
		"bursts":          route("/", bursts, 20*ms, sim.Even),
		"uneven bursts":   route("/", bursts, 20*ms, sim.Exponential),
	} {
		for seed := range uint64(10) {
			c := &sim.Case{Seed: seed, Length: 15 * s, Deadline: s, Service: sim.Service{Workers: 16}, Routes: []sim.Route{r}}
			pool, text := adviseOn(t, c, inShadow)
			assert.Contains(t, text, "the knee", "%s, seed %d", name, seed)
			assert.True(t, 16 <= pool.Limit.Requests && pool.Limit.Requests <= 3*16, "%s, seed %d: %s", name, seed, text)
			assert.Contains(t, text, "order: adaptive")
		}
	}
}

func TestAdviceShedsNothingThatARoomyServiceServed(t *testing.T) {
	quick := route("/", sim.Level(300), 10*ms, sim.Mild)
	joins := func(path string, rate sim.Rate) []sim.Route {
		return []sim.Route{quick, route(path, rate, 3*s, sim.Even)}
	}
	ramp := func(at time.Duration) float64 { return sim.During(5*s, 15*s, 20*(at.Seconds()-5))(at) }
	for name, c := range map[string]sim.Case{
		"steady":                         {Routes: []sim.Route{route("/", sim.Level(500), 20*ms, sim.HeavyTailed)}},
		"sparse":                         {Routes: []sim.Route{route("/", sim.Level(20), 20*ms, sim.Exponential)}},
		"bursts":                         {Routes: []sim.Route{route("/", bursts, 20*ms, sim.Exponential)}},
		"a slow spell":                   {Routes: []sim.Route{quick}, Faults: []sim.Fault{{From: 5 * s, To: 10 * s, Slower: 20}}},
		"a pause":                        {Routes: []sim.Route{quick}, Faults: []sim.Fault{{From: 5 * s, To: 7 * s, Paused: true}}},
		"a slow route joins":             {Routes: joins("/export", sim.During(5*s, 12*s, 30))},
		"it joins on the same path":      {Routes: joins("/", sim.During(5*s, 12*s, 30))},
		"it is most of the traffic":      {Routes: joins("/", sim.During(5*s, 12*s, 400))},
		"it grows":                       {Routes: joins("/export/1234", ramp)},
		"it grows, and on the same path": {Routes: joins("/", ramp)},
	} {
		for c.Seed = range uint64(10) {
			c.Length = 20 * s
			pool, text := adviseOn(t, &c, inShadow)
			assert.NotContains(t, text, "the knee", "%s, seed %d", name, c.Seed)
			assert.Zero(t, c.Run(pool).Shed(), "%s, seed %d: %s", name, c.Seed, text)
		}
	}
}

func TestAdviceLeavesRoomForWorkWhoseClientsHaveLeft(t *testing.T) {
	// One request in ten of this service outlasts its client.
	c := sim.Generate(4_000_292).Case
	c.Faults = nil
	pool, text := adviseOn(t, &c, "mode: shadow")
	assert.Contains(t, text, "whose clients had left")
	assert.Greater(t, c.Run(pool).Served(), 0.98*c.Run(sim.Pool(sim.Unlimited)).Served())
}

func TestKneeDoesNotCutOffASlowRouteThatWasServedWell(t *testing.T) {
	polls := route("/poll", sim.During(2*s, 8*s, 30), 3*s, sim.Even)
	polls.NoWorker = true
	pages := route("/", func(at time.Duration) float64 { return 300 + sim.During(15*s, 17*s, 1000)(at) }, 20*ms, sim.Even)
	c := &sim.Case{Length: 20 * s, Service: sim.Service{Workers: 16}, Routes: []sim.Route{pages, polls}}
	pool, text := adviseOn(t, c, inShadow)
	assert.Contains(t, text, "usual speed")
	assert.Zero(t, c.Run(pool).Between(0, 15*s).Shed())
	assert.Less(t, pool.Limit.Requests, int64(200))
}

func TestOverloadNeverRaisesTheAdvice(t *testing.T) {
	for _, workers := range []int{16, 80, 0} {
		for _, keys := range []string{"", ", adaptive: {}", ", queue: {size: 0}"} {
			c := &sim.Case{Length: 10 * s, Deadline: s, Service: sim.Service{Workers: workers}, Routes: []sim.Route{route("/", sim.Level(3000), 50*ms, sim.Mild)}}
			pool, text := adviseOn(t, c, sim.Policy("requests: 80"+keys))
			assert.LessOrEqual(t, pool.Limit.Requests, int64(80), text)
			assert.GreaterOrEqual(t, pool.Limit.Requests, int64(min(workers+1, 80)), text)
		}
	}
}

func TestOverloadInShadowModeDoesNotRaiseAnAdaptiveOrASharedPool(t *testing.T) {
	spell := func(at time.Duration) float64 { return 300 + sim.During(10*s, 15*s, 1200)(at) }
	c := &sim.Case{Length: 25 * s, Deadline: 10 * s, Service: sim.Service{Workers: 16}, Routes: []sim.Route{route("/", spell, 20*ms, sim.Mild)}}
	for _, key := range []string{"adaptive: {}", "shared: true"} {
		pool, text := adviseOn(t, c, "mode: shadow\nfleet: {url: 'redis://store'}\n"+sim.Policy("requests: 80, "+key))
		assert.True(t, 16 <= pool.Limit.Requests && pool.Limit.Requests <= 80, text)
	}
}

func TestAdviceLeavesTheBusiestTenantRoomUnderItsCap(t *testing.T) {
	c := &sim.Case{Length: 10 * s, Routes: []sim.Route{route("/", sim.Level(500), 100*ms, sim.Mild)}}
	pool, text := adviseOn(t, c, "mode: shadow\ntenant: {header: t}\n"+sim.Policy("tenant_max: 25"))
	assert.Zero(t, c.Run(pool).Shed(), text)
}

func TestOldKneeGivesWayToAServiceThatHasGrown(t *testing.T) {
	rate := func(at time.Duration) float64 {
		return 300 + sim.During(5*s, 6*s, 1200)(at) + sim.During(20*s, time.Hour, 1700)(at)
	}
	c := &sim.Case{Length: 30 * s, Deadline: 2 * s, Service: sim.Service{Workers: 16}, Routes: []sim.Route{route("/", rate, 20*ms, sim.Mild)}}
	c.Faults = []sim.Fault{{From: 20 * s, To: time.Hour, Workers: 400, Slower: 2}}
	pool, text := adviseOn(t, c, inShadow)
	assert.Zero(t, c.Run(pool).Between(21*s, c.Length).Shed(), text)
}

func TestSmallBurstsAtTheUsualSpeedKeepTheirHeadroom(t *testing.T) {
	r := route("/", nil, 20*ms, sim.Even)
	for at := range 200 {
		r.Clumps = append(r.Clumps, time.Duration(at/10)*s)
	}
	pool, text := adviseOn(t, &sim.Case{Length: 21 * s, Routes: []sim.Route{r}}, inShadow)
	assert.EqualValues(t, 14, pool.Limit.Requests, text)
}

func TestHangInShadowModeDoesNotRaiseTheAdvice(t *testing.T) {
	c := sim.Hang(1)
	c.Length = c.Faults[0].To - s
	pool, text := adviseOn(t, c, "mode: shadow\n"+sim.Policy("requests: 160"))
	assert.EqualValues(t, 160, pool.Limit.Requests, text)
	assert.Contains(t, text, "too thin")
}

func TestSuggestedRulesAreValidAndMatchTheirRoutes(t *testing.T) {
	c := sim.MixedPool(1)
	c.Routes[0].Rate = sim.Level(50)
	c.Routes[1].Path = "/v2/reports/8f3a21/a\"b: c"
	c.Routes[1].Rate, c.Service.Workers = sim.Level(3), 0
	c.Routes = append(c.Routes, route("/healthz", sim.Level(1), ms, sim.Even))
	_, text := adviseOn(t, c, inShadow)
	rules := regexp.MustCompile(`(?m)^#   (- .*)$`).FindAllStringSubmatch(text, -1)
	require.Len(t, rules, 3, text)
	assert.NotContains(t, text, "order: adaptive")

	var written strings.Builder
	for _, rule := range rules {
		fmt.Fprintln(&written, rule[1])
	}
	p, err := policy.Parse("suggested", []byte("pools: {default-slow: {}}\nrules:\n"+written.String()))
	require.NoError(t, err)
	class := func(path string) policy.Class { return p.Classify(&policy.Request{Method: "GET", Path: path}) }
	assert.True(t, class("/healthz").Rule.Exempt)
	assert.Equal(t, "default-slow", class("/events").Pool.Name)
	assert.Equal(t, "default-slow", class("/v2/reports/77/a\"b: c").Pool.Name, text)
	assert.Equal(t, "default", class("/page").Pool.Name)
}
