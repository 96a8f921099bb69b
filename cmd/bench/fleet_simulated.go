package main

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"plimsoll/internal/fleet"
	"plimsoll/internal/ledger"
	"plimsoll/test/rig"
)

const simulatedReplicas, simulatedSlots = 500, 10000

// A simulation is real ledgers and members, each with its own connection to a real store, and no Envoy.
type simulation struct {
	pools   []*ledger.Pool
	members []*fleet.Member

	mu         sync.Mutex
	used, peak int
}

func fleetSimulated(out table) error {
	server, err := rig.StartValkey("")
	if err != nil {
		return err
	}
	defer server.Stop()
	thresholds := ledger.Thresholds{100, 100, 100, 100, 100}
	config := fleet.Config{Settings: ledger.Fixed(ledger.Amount{Requests: simulatedSlots, Bytes: 1 << 30}, thresholds), Thresholds: thresholds}
	config.Settings.QueueSize, config.Settings.QueueWait = 2*simulatedSlots, time.Second
	s, began := &simulation{}, time.Now()
	for range simulatedReplicas {
		store := &fleet.Store{URL: server.URL(), Name: "bench", Replicas: simulatedReplicas}
		defer store.Close()
		pool := ledger.NewPool(ledger.Settings{}, ledger.NewClock())
		member := fleet.Join(store, "default", pool, config, false, slog.New(slog.DiscardHandler))
		defer member.Leave()
		s.pools, s.members = append(s.pools, pool), append(s.members, member)
	}

	out.rowf("\tconverged in\tcalls/s\tstore's CPU")
	for _, phase := range []struct {
		name    string
		pools   []*ledger.Pool
		clients int
	}{
		{"all start at once, idle", s.pools, 0},
		{"overload on one", s.pools[:1], 1.5 * simulatedSlots},
		{"it moves to ten others", s.pools[1:11], 1.5 * simulatedSlots},
		{"it spreads to all", s.pools, 1.5 * simulatedSlots},
	} {
		ctx, cancel := context.WithTimeout(context.Background(), 2*rig.Patience)
		defer cancel()
		for i := range phase.clients {
			go s.client(ctx, phase.pools[i%len(phase.pools)])
		}
		if err := rig.Poll(func() error { return converged(phase.pools) }); err != nil {
			return fmt.Errorf("%s: %w", phase.name, err)
		}
		took := time.Since(began)
		got, err := rates(s.calls, func() (float64, error) {
			spent, err := cpuTime(server.Pid())
			return spent.Seconds(), err
		})
		if err != nil {
			return err
		}
		out.rowf("%s\t%.1f s\t%.0f\t%.0f%% of a core", phase.name, took.Seconds(), got[0], 100*got[1])
		cancel()
		began = time.Now()
	}
	out.rowf("peak\t%d of %d", s.addUse(0), simulatedSlots)
	return nil
}

// converged wants 90% of the limit with these pools, and at least half of an even part with each.
func converged(pools []*ledger.Pool) error {
	sum, least := int64(0), int64(simulatedSlots)
	for _, pool := range pools {
		share := pool.Snapshot().Settings.Limit.Requests
		sum, least = sum+share, min(least, share)
	}
	if sum < simulatedSlots*9/10 || least < simulatedSlots/int64(2*len(pools)) {
		return fmt.Errorf("the shares come to %d, and the least is %d", sum, least)
	}
	return nil
}

// client makes one request after another, of half a second on average.
func (s *simulation) client(ctx context.Context, pool *ledger.Pool) {
	for ctx.Err() == nil {
		if reservation, err := pool.Admit(ctx, ledger.Request{Priority: ledger.Normal}); err == nil {
			s.addUse(1)
			time.Sleep(rand.N(time.Second))
			s.addUse(-1)
			reservation.Done()
		}
	}
}

// addUse changes the number of slots in use, and returns the most that there have been.
func (s *simulation) addUse(change int) (peak int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.used += change
	s.peak = max(s.peak, s.used)
	return s.peak
}

func (s *simulation) calls() (sum float64, _ error) {
	for _, m := range s.members {
		sum += float64(m.Status().Calls)
	}
	return sum, nil
}
