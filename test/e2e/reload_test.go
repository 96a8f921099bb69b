package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"plimsoll/test/rig"
)

func slots(n int) rig.ServerOptions { return pool(fmt.Sprintf("requests: %d, queue: {size: 0}", n)) }

func overwrite(file, text string) error { return os.WriteFile(file, []byte(text), 0o644) }

// swapConfigMap does as the kubelet does: the file is a link through ..data, and only that link changes.
func swapConfigMap(file, text string) error {
	dir, name := filepath.Split(file)
	version, err := os.MkdirTemp(dir, "..version")
	if err != nil {
		return err
	}
	relink := func(link, target string) error {
		return errors.Join(os.Symlink(target, link+".next"), os.Rename(link+".next", link))
	}
	err = errors.Join(overwrite(filepath.Join(version, name), text), relink(filepath.Join(dir, "..data"), version))
	if _, notLink := os.Readlink(file); notLink != nil {
		err = errors.Join(err, relink(file, filepath.Join("..data", name)))
	}
	return err
}

func TestChangedFileIsTakenHoweverItIsWritten(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(s *rig.Server, text string) error{
		"SIGHUP":    (*rig.Server).Reload,
		"rename":    (*rig.Server).ReplacePolicy,
		"in place":  func(s *rig.Server, text string) error { return overwrite(s.PolicyFile, text) },
		"ConfigMap": func(s *rig.Server, text string) error { return swapConfigMap(s.PolicyFile, text) },
		"editor": func(s *rig.Server, text string) error {
			return errors.Join(os.Rename(s.PolicyFile, s.PolicyFile+"~"), overwrite(s.PolicyFile, text))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onLatestEnvoy(t, slots(1), func(t *testing.T, s *stack) {
				// More than once, since a watch on the file itself would see only the first.
				for n := 2; n <= 4; n++ {
					require.NoError(t, change(s.Server, slots(n).Policy))
					s.awaitMetric(slotLimit, n)
					assert.Equal(t, n, s.capacity(request{}))
				}
				assert.Contains(t, s.Server.Log(), "policy reloaded")
				assert.Zero(t, s.metric(reloads, "result=error"))
			})
		})
	}
}

func TestSIGHUPReloadsAnUnchangedFile(t *testing.T) {
	onLatestEnvoy(t, slots(2), func(t *testing.T, s *stack) {
		require.NoError(t, s.Server.Signal(syscall.SIGHUP))
		s.awaitMetric(reloads, 1, "result=ok")
		assert.Equal(t, 2, s.capacity(request{}))
	})
}

func TestBadFileLeavesTheOldPolicyInForce(t *testing.T) {
	const failed = "plimsoll_policy_reload_failed"
	onLatestEnvoy(t, slots(2), func(t *testing.T, s *stack) {
		for i, bad := range []string{"pools: {default: {requets: 9}}\n", "", "pools: {default: {requests: 9\n"} {
			require.NoError(t, s.Server.ReplacePolicy(bad))
			s.awaitMetric(reloads, i+1, "result=error")
			s.awaitMetric(failed, 1)
			assert.Equal(t, 2, s.capacity(request{}), "%q", bad)
		}
		await(t, "failures in the log", 3, func() int { return strings.Count(s.Server.Log(), "policy not reloaded") })
		assert.Contains(t, s.Server.Log(), "requets")

		require.NoError(t, s.Server.ReplacePolicy(slots(3).Policy))
		s.awaitMetric(failed, 0)
		assert.Equal(t, 3, s.capacity(request{}))
	})
}

func TestReservationsAndWaitersCarryOver(t *testing.T) {
	queueing := func(n int) rig.ServerOptions { return pool(fmt.Sprintf("requests: %d, queue: {wait: 10m}", n)) }
	onLatestEnvoy(t, queueing(1), func(t *testing.T, s *stack) {
		first := s.hold(1, request{body: payload(kib)})
		second, third := s.enqueue(1, request{}), s.enqueue(1, request{})

		s.reload(queueing(2))
		s.awaitArrivals(second.gate, 1)
		assert.Equal(t, kib, s.metric(bytesHeld))

		s.reload(queueing(1))
		s.finish(first)
		s.awaitMetric(inFlight, 1)
		assert.Equal(t, 1, s.metric(queued))
		s.finish(second, third)
		s.awaitEmpty()
		assert.Equal(t, 2, s.Service.Peak().Requests)
	})
}

var withSidePool = policy(
	"pools: {side: {requests: 2, queue: {wait: 10m}}}",
	"rules: [{match: {prefix: /side}, pool: side}]",
)

func TestRemovedPoolDrainsAndThenGoes(t *testing.T) {
	onLatestEnvoy(t, withSidePool, func(t *testing.T, s *stack) {
		held, waiting := s.hold(2, request{path: "/side"}), s.enqueue(1, request{path: "/side"})
		s.reload(slots(1))
		s.requireServed(s.do(request{path: "/side"}))
		assert.Equal(t, 1, s.metric(admitted, "pool=default"))
		assert.Equal(t, 2, s.metric(inFlight, "pool=side"))
		s.finish(held, waiting)
		await(t, "the pool has series", false, func() bool { return strings.Contains(s.metrics(), `pool="side"`) })
	})
}

func TestPoolRemovedAndAddedAgainLosesNoCount(t *testing.T) {
	onEveryEnvoy(t, withSidePool, func(t *testing.T, s *stack) {
		before := s.hold(2, request{path: "/side"})
		s.reload(slots(1))
		s.reload(withSidePool)
		after := s.enqueue(3, request{path: "/side"})
		s.finish(before)
		s.awaitArrivals(after.gate, 2)
		assert.Equal(t, 1, s.metric(queued))
		s.finish(after)
		s.awaitEmpty()
		assert.Equal(t, 2, s.Service.Peak().Requests)
	})
}

func TestReloadMovesInAndOutOfShadowMode(t *testing.T) {
	onLatestEnvoy(t, oneSlotAndQueue, func(t *testing.T, s *stack) {
		first, waiting := s.hold(1, request{}), s.enqueue(2, request{})
		s.reload(policy(oneSlotAndQueue.Policy, shadow))
		s.awaitArrivals(waiting.gate, 2)

		s.reload(oneSlot)
		assert.Zero(t, s.metric("plimsoll_shadow_mode"))
		s.finish(first)
		s.requireFull()
		s.finish(waiting)
		s.requireOneFreeSlot()
	})
}

func TestAHundredReloadsUnderLoadFailNoRequest(t *testing.T) {
	policies := []rig.ServerOptions{
		withSidePool,
		byTenant("requests: 3, tenant_max: 50, queue: {wait: 10m}"),
		pool("requests: 1", shadow),
		weighed("body: grow, scale: 2", "requests: 5, bytes: 1MiB, queue: {wait: 10m}"),
	}
	onLatestEnvoy(t, withSidePool, func(t *testing.T, s *stack) {
		var stop atomic.Bool
		defer stop.Store(true)
		var clients errgroup.Group
		for i := range 16 {
			r := uploadFrom(fmt.Sprint(i%3), 4*kib)
			r.path, r.undeclared, r.headers[rig.HoldHeader] = []string{"/", "/side"}[i%2], i%4 < 2, "5ms"
			clients.Go(func() error {
				for !stop.Load() {
					if got := s.do(r); got.err != nil || got.status != http.StatusOK {
						return fmt.Errorf("not served: %+v", got)
					}
				}
				return nil
			})
		}
		for i := range 100 {
			seen := s.Service.Seen()
			s.reload(policies[(i+1)%len(policies)])
			await(t, "the load goes on", true, func() bool { return s.Service.Seen() > seen })
		}
		stop.Store(true)
		require.NoError(t, clients.Wait())
		s.awaitEmpty()
		assert.Zero(t, s.metric(tenants))
		assert.Zero(t, s.metric(reloads, "result=error"))
	}, forwardTenant)
}
