package fleet

import (
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/internal/ledger"
	"plimsoll/test/rig"
)

func startStore(t *testing.T) (*Store, *rig.Valkey) {
	t.Parallel()
	server, err := rig.StartValkey("")
	rig.Check(t, err)
	t.Cleanup(server.Stop)
	store := &Store{URL: server.URL(), Name: "test", Replicas: 3}
	t.Cleanup(store.Close)
	return store, server
}

func every(n int64) quotas { return quotas{}.atLeast(ledger.Amount{Requests: n, Bytes: n}) }

// A fakeReplica asks for whatever the test says.
type fakeReplica struct {
	t     *testing.T
	store *Store
	id    string
	limit int64
	calls int64
}

func (l *fakeReplica) request(held, entitled, want quotas) *leaseRequest {
	l.calls++
	return &leaseRequest{
		Call: l.calls, Limits: [2]int64{l.limit, l.limit}, Total: every(l.limit),
		Held: held, Entitled: entitled, Want: want, Report: slices.Concat(new(report).parts()...), Claim: noClaim,
	}
}

func (l *fakeReplica) renew(held, entitled, want quotas) (grant quotas, view fleetView) {
	require.NoError(l.t, rig.Poll(func() (err error) {
		grant, view, err = l.store.renew("pool", l.id, l.request(held, entitled, want))
		return err
	}))
	return grant, view
}

// acquire waits out the store's relearning.
func (l *fakeReplica) acquire(n int64) {
	require.NoError(l.t, rig.Poll(func() error {
		if grant, _ := l.renew(quotas{}, every(n), every(n)); grant != every(n) {
			return assert.AnError
		}
		return nil
	}))
}

func TestStoreNeverGrantsWhatMayBeInUse(t *testing.T) {
	store, server := startStore(t)
	const limit = 20
	random := rand.New(rand.NewPCG(3, 4))
	upTo := func(most quotas) (l quotas) {
		for i := range l {
			l[i] = random.Int64N(most[i] + 1)
		}
		return l
	}
	var replicas [4]fakeReplica
	var shares, used [len(replicas)]quotas
	for i := range replicas {
		replicas[i] = fakeReplica{t: t, store: store, id: strconv.Itoa(i), limit: limit}
	}
	replicas[0].acquire(1)
	var most int64
	for step := range 2000 {
		if step == 1800 {
			_, err := server.Do("FLUSHALL")
			require.NoError(t, err)
		}
		i := random.IntN(len(replicas))
		held, want := shares[i], upTo(every(limit))
		for quota := range held {
			held[quota] = max(held[quota], used[i][quota])
		}
		grant, _ := replicas[i].renew(held, upTo(want), want)
		require.Equal(t, grant, grant.within(want))
		// Requests come and go during the call, and its answer may be lost.
		if used[i] = upTo(held); random.IntN(10) > 0 {
			shares[i] = grant
		}
		for quota := range numQuotas {
			var sum int64
			for j := range replicas {
				sum += max(shares[j][quota], used[j][quota])
			}
			most = max(most, sum)
		}
	}
	assert.EqualValues(t, limit, most)
}

func TestStoreRefusesACallThatWasOvertaken(t *testing.T) {
	store, _ := startStore(t)
	l := fakeReplica{t: t, store: store, id: "a", limit: 10}
	late := l.request(quotas{}, quotas{}, quotas{})
	l.acquire(10)
	_, _, err := store.renew("pool", l.id, late)
	assert.ErrorContains(t, err, "overtaken")
}

func TestStoreGrantsNothingToAPlanForAHigherLimit(t *testing.T) {
	store, _ := startStore(t)
	low, high := fakeReplica{t: t, store: store, id: "low", limit: 10}, fakeReplica{t: t, store: store, id: "high", limit: 100}
	low.acquire(10)
	grant, view := high.renew(quotas{}, every(25), every(25))
	assert.Zero(t, grant)
	assert.EqualValues(t, 10, view.limit.Requests)
}

func TestFirstReplicaAtAnEmptyStoreDoesNotTakeItselfToBeAlone(t *testing.T) {
	store, _ := startStore(t)
	config := Config{ledger.Fixed(ledger.Amount{Requests: 30, Bytes: 30}, noThresholds), noThresholds}
	m := Join(store, "pool", ledger.NewPool(ledger.Settings{}, ledger.NewClock()), config, false, slog.New(slog.DiscardHandler))
	defer func() { <-m.Leave() }()
	var first Status
	require.NoError(t, rig.Poll(func() error {
		if first = m.Status(); first.Calls == first.Errors {
			return assert.AnError
		}
		return nil
	}))
	assert.EqualValues(t, 3, first.Replicas)
}

func TestOneFailedCallAtTheStartIsNoReasonToTakeAShare(t *testing.T) {
	store, server := startStore(t)
	server.Stop()
	config := Config{ledger.Fixed(ledger.Amount{Requests: 30, Bytes: 30}, noThresholds), noThresholds}
	m := &Member{
		store: store, pool: ledger.NewPool(ledger.Settings{}, ledger.NewClock()), log: slog.New(slog.DiscardHandler),
		config: config, view: fleetView{replicas: 3, limit: config.Settings.Max},
	}
	unsettled, _ := m.renew(1)
	require.True(t, unsettled)
	require.Zero(t, m.share.limit())
	unsettled, _ = m.renew(2)
	require.False(t, unsettled)
	require.Equal(t, ledger.Amount{Requests: 10, Bytes: 10}, m.share.limit())
}
