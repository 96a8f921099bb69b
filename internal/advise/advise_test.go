package advise_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/internal/advise"
	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
)

// pools is what one replica has seen.
type pools = map[string]advise.Seen

func advised(t *testing.T, text string, memory policy.Size, seen ...pools) (*policy.Policy, string) {
	t.Helper()
	var replicas []advise.Observation
	for _, s := range seen {
		replicas = append(replicas, advise.Observation{Pools: s})
	}
	current, err := policy.Parse("current", []byte(text))
	require.NoError(t, err)
	out, err := advise.Advise(current, replicas, advise.Memory{Size: memory, PerByte: 1})
	require.NoError(t, err)
	p, err := policy.Parse("advised", out)
	require.NoError(t, err)
	return p, string(out)
}

func peaked(priority ledger.Priority, requests, bytes int64) advise.Seen {
	s := advise.Seen{Peak: ledger.Amount{Requests: requests, Bytes: bytes}, Largest: bytes / requests, Heaviest: bytes / requests, Replicas: 1}
	s.Requests[priority] = 100
	return s
}

func TestLowestPrioritySeenFitsWithAtMostTwiceTheRoom(t *testing.T) {
	for _, priority := range ledger.Priorities {
		for _, peak := range []int64{1, 2, 3, 7, 100, 12345} {
			p, _ := advised(t, "priority: {header: p}", 0, pools{"default": peaked(priority, peak, 1000*peak)})
			room := p.Pools[0].Limit.Percent(p.Pools[0].Thresholds[priority])
			assert.True(t, peak < room.Requests && room.Requests <= 2*peak, "%v: %d slots for %d", priority, room.Requests, peak)
			assert.True(t, 1000*peak < room.Bytes && room.Bytes <= 2000*peak, "%v: %d bytes for %d", priority, room.Bytes, 1000*peak)
		}
	}
}

func TestTheRestOfThePolicyIsKept(t *testing.T) {
	p, text := advised(t, `---
mode: shadow
pools:
  default: &base {requests: 9, queue: {wait: 3s}}
  merged: {<<: *base, linger: 1s}
  same: *base
  bare:
rules:
  # Probes must get through.
  - {match: {path: /healthz}, exempt: true}
`, 0, pools{"default": peaked(ledger.Normal, 100, 0), "merged": peaked(ledger.Normal, 10, 0)})
	assert.False(t, p.Shadow)
	assert.Contains(t, text, "# Probes must get through.")
	assert.Contains(t, text, "requests: 140 # 100 at once at the most: this is demand, not capacity")
	got := map[string]string{}
	for _, pool := range p.Pools {
		got[pool.Name] = fmt.Sprint(pool.Limit.Requests, " ", pool.QueueWait)
	}
	assert.Equal(t, map[string]string{"default": "140 3s", "merged": "23 3s", "same": "9 3s", "bare": "512 1s"}, got)
}

func TestMemoryCapsAllThePoolsTogether(t *testing.T) {
	p, _ := advised(t, `{"pools": {"b": {}}}`, 100<<20, pools{"default": peaked(ledger.Normal, 1, 1<<30)})
	assert.InDelta(t, 95<<20, p.Pools[0].Limit.Bytes+p.Pools[1].Limit.Bytes, 5<<20)
}

func TestPoolWithoutBodiesTakesNoMemoryFromOneThatNeedsIt(t *testing.T) {
	seen := pools{"default": peaked(ledger.Normal, 10, 0), "uploads": peaked(ledger.Normal, 10, 100<<20)}
	p, _ := advised(t, "pools: {uploads: {}}", 256<<20, seen)
	assert.Greater(t, p.Pools[1].Limit.Bytes, int64(100<<20))
	assert.LessOrEqual(t, p.Pools[0].Limit.Bytes+p.Pools[1].Limit.Bytes, int64(256<<20))
}

func TestMemoryForEachByteDividesTheBudget(t *testing.T) {
	advice := func(memory policy.Size) string {
		replicas := []advise.Observation{{Pools: pools{"default": peaked(ledger.Normal, 64, 128<<20)}}}
		text, err := advise.Advise(policy.Default(), replicas, advise.Memory{Size: memory, PerByte: 20})
		require.NoError(t, err)
		return string(text)
	}
	assert.Regexp(t, `bytes: 10MiB .*at 20 bytes of memory`, advice(200<<20))
	assert.NotContains(t, advice(200<<20), "413")
	assert.Contains(t, advice(20<<20), "a body that weighs 2.0MiB, which does not fit")
}

func TestNoTrafficIsAnError(t *testing.T) {
	_, err := advise.Advise(policy.Default(), nil, advise.Memory{})
	require.ErrorContains(t, err, "no traffic")
}

func TestSentAndScaledSizesAreKeptApart(t *testing.T) {
	const mib = 1 << 20
	heavy := peaked(ledger.Normal, 2, 800*mib)
	heavy.Largest, heavy.Oversized = 4*mib, 1
	p, text := advised(t, "{pools: {default: {max_body: 1MiB}}, rules: [{scale: 100}]}", 0, pools{"default": heavy})
	assert.EqualValues(t, 5*mib, p.Pools[0].MaxBody)
	assert.Contains(t, text, "4.0MiB as sent")

	light := peaked(ledger.Normal, 2, 2*mib)
	light.Largest = 20 * mib
	p, _ = advised(t, "rules: [{scale: 0.05}]", 0, pools{"default": light})
	assert.GreaterOrEqual(t, p.Pools[0].MaxBody, light.Largest, "a body that was served is not refused")
}

func TestBytesHoldARuleThatSawNoTraffic(t *testing.T) {
	p, _ := advised(t, "rules: [{match: {path: /big}, body: 8MiB}]", 0, pools{"default": peaked(ledger.Normal, 2, 1000)})
	assert.EqualValues(t, 8<<20, p.Pools[0].Limit.Bytes)
}

func TestFullPoolIsNotGivenMoreBytes(t *testing.T) {
	full := peaked(ledger.Normal, 10, 1_000_000)
	full.FullAt.Bytes = 1_000_000
	p, _ := advised(t, "pools: {default: {bytes: 1000000}}", 0, pools{"default": full})
	assert.EqualValues(t, 1_000_000, p.Pools[0].Limit.Bytes)
}

func TestReplicasAreSizedByTheBusiestOrTogether(t *testing.T) {
	const text = "{fleet: {url: 'redis://store'}, pools: {all: {shared: true}}, rules: [{match: {path: /a}, pool: all}]}"
	replica := func(peak, fleet int64) pools {
		shared := peaked(ledger.Normal, peak, 0)
		shared.Replicas = fleet
		return pools{"default": peaked(ledger.Normal, peak, 0), "all": shared}
	}
	for fleet, want := range map[int64]int64{2: 14 + 70, 4: 2 * (14 + 70)} {
		p, _ := advised(t, text, 0, replica(10, fleet), replica(50, fleet))
		assert.EqualValues(t, 70, p.Pools[0].Limit.Requests)
		assert.Equal(t, want, p.Pools[1].Limit.Requests)
	}
}

func TestPoolLeavesItsOwnShadowModeOnceItHasSeenTraffic(t *testing.T) {
	p, _ := advised(t, "pools: {tried: {mode: shadow}, untried: {mode: shadow}}", 0, pools{"tried": peaked(ledger.Normal, 5, 0)})
	assert.False(t, p.Pools[1].Shadow)
	assert.True(t, p.Pools[2].Shadow)
}
