package e2e

import (
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/internal/ledger"
	policies "plimsoll/internal/policy"
	"plimsoll/test/rig"
)

// The limits are far too low for any traffic here, so only the advice can let it through.
var untuned = pool("requests: 2, bytes: 256KiB", "mode: shadow")

// Requests take so long that a busy machine barely changes how many overlap.
var roomyService = rig.ServiceOptions{ServiceTime: time.Second}

// inFrontOf starts a stack with a service of the test's choosing.
func inFrontOf(t *testing.T, front rig.Front, service rig.ServiceOptions, server rig.ServerOptions) *stack {
	t.Helper()
	s := startStack(t, front, service, server)
	t.Cleanup(s.stop)
	return s
}

// A traffic comes in waves, each of which starts when the last has been answered.
type traffic struct {
	waves   uint64
	length  time.Duration
	classes []rig.Class
}

// sendTraffic multiplies the rates, and adds up the outcomes.
func (s *stack) sendTraffic(tr traffic, times float64, seed uint64) (total rig.Outcome) {
	s.t.Helper()
	classes := slices.Clone(tr.classes)
	for i := range classes {
		classes[i].Rate *= times
	}
	for wave := range tr.waves {
		outcomes, err := rig.Load{Addr: s.Envoy.Addr, Duration: tr.length, Deadline: rig.Patience, Seed: seed*tr.waves + wave, Classes: classes}.Run(s.t.Context())
		require.NoError(s.t, err)
		for _, o := range outcomes {
			total.Sent, total.Served, total.Shed = total.Sent+o.Sent, total.Served+o.Served, total.Shed+o.Shed
		}
	}
	return total
}

func (s *stack) runAdvise(flags ...string) (string, error) {
	s.t.Helper()
	program, err := rig.Program()
	require.NoError(s.t, err)
	return rig.Output("", program, append([]string{"advise", "--admin", s.Server.Admin}, flags...)...)
}

// advice returns a policy that validates and enforces, and the limit of its first pool.
func (s *stack) advice(flags ...string) (string, ledger.Amount) {
	s.t.Helper()
	text, err := s.runAdvise(flags...)
	require.NoError(s.t, err)
	s.t.Log(text)
	program, err := rig.Program()
	require.NoError(s.t, err)
	_, err = rig.Output(text, program, "validate", "/dev/stdin")
	require.NoError(s.t, err)
	p, err := policies.Parse("advised", []byte(text))
	require.NoError(s.t, err)
	require.False(s.t, p.Shadow)
	return text, p.Pools[0].Limit
}

func TestAdvisedPolicyAdmitsTheSameTrafficAndHoldsOffFiveTimesAsMuch(t *testing.T) {
	onBothFronts(t, func(t *testing.T, front rig.Front) {
		for name, c := range map[string]struct {
			traffic
			policy string
		}{
			"steady":  {traffic: traffic{1, 15 * time.Second, []rig.Class{{Rate: 12}}}},
			"bursty":  {traffic: traffic{8, 200 * time.Millisecond, []rig.Class{{Rate: 100}}}},
			"uploads": {traffic: traffic{1, 15 * time.Second, []rig.Class{{Rate: 6, Body: 128 * kib}, {Rate: 3, Body: 16 * kib}, {Rate: 3}}}},
			"priorities": {
				traffic{1, 15 * time.Second, []rig.Class{{Rate: 11, Headers: headers{"X-Priority": "low"}}, {Rate: 1, Headers: headers{"X-Priority": "high"}}}},
				"priority: {header: x-priority}",
			},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				watching := inFrontOf(t, front, roomyService, policy(untuned.Policy, c.policy))
				seen := watching.sendTraffic(c.traffic, 1, 1)
				require.Equal(t, seen.Sent, seen.Served, "shadow mode serves all")
				usual := watching.Service.Peak()
				text, limit := watching.advice()
				assert.Contains(t, text, "demand, not capacity")
				assert.Contains(t, text, "little to go on")

				s := inFrontOf(t, front, roomyService, policy(text))
				again := s.sendTraffic(c.traffic, 1, 2)
				assert.Equal(t, again.Sent, again.Served, "the same traffic, with other arrival times")

				flood := s.sendTraffic(traffic{min(c.waves, 3), min(c.length, 5*time.Second), c.classes}, 5, 3)
				peak := s.Service.Peak()
				t.Logf("usual %+v, limit %+v, flooded %+v; served %d and shed %d of %d", usual, limit, peak, flood.Served, flood.Shed, flood.Sent)
				assert.Positive(t, flood.Shed)
				assert.LessOrEqual(t, int64(peak.Requests), limit.Requests)
				assert.LessOrEqual(t, int64(peak.Bytes), limit.Bytes)
				// The server sees a request for a little longer than the service, which is why this is not twice.
				assert.LessOrEqual(t, peak.Requests, usual.Requests*5/2)
				assert.LessOrEqual(t, peak.Bytes, usual.Bytes*5/2)
			})
		}
	})
}

func TestAdviceForASaturatedServiceIsItsKnee(t *testing.T) {
	onBothFronts(t, func(t *testing.T, front rig.Front) {
		const workers = 6
		service := rig.ServiceOptions{Workers: workers, ServiceTime: 600 * time.Millisecond}
		watching := inFrontOf(t, front, service, untuned)
		watching.sendTraffic(traffic{1, 15 * time.Second, []rig.Class{{Rate: 16}}}, 1, 1)
		require.Greater(t, watching.Service.Peak().Requests, 8*workers, "the demand")
		text, limit := watching.advice()
		assert.Contains(t, text, "the knee")
		assert.GreaterOrEqual(t, limit.Requests, int64(workers), "no worker is left idle")
		assert.LessOrEqual(t, limit.Requests, int64(3*workers))
	})
}

func TestAdviceKeepsRoomForASlowRouteThatJoinsAndSuggestsAPoolForIt(t *testing.T) {
	onBothFronts(t, func(t *testing.T, front rig.Front) {
		watching := inFrontOf(t, front, rig.ServiceOptions{ServiceTime: 10 * time.Millisecond}, untuned)
		quick := []rig.Class{{Rate: 50}, {Rate: 4, Path: "/healthz"}}
		watching.sendTraffic(traffic{1, 2 * time.Second, quick}, 1, 1)
		slow := watching.hold(30, request{path: "/export/1234"})
		watching.sendTraffic(traffic{1, 8 * time.Second, quick}, 1, 2)
		watching.finish(slow)
		text, limit := watching.advice()
		assert.Greater(t, limit.Requests, int64(30))
		assert.Contains(t, text, `regex: "/export/[^/]+"}, pool: default-slow}`)
		assert.Contains(t, text, `path: "/healthz"}, exempt: true}`)
	})
}

func TestOverloadWhileEnforcingDoesNotRaiseTheAdvice(t *testing.T) {
	onBothFronts(t, func(t *testing.T, front rig.Front) {
		s := inFrontOf(t, front, rig.ServiceOptions{}, pool("requests: 8, queue: {wait: 10m}"))
		held := s.hold(8, request{})
		s.finish(held, s.enqueue(40, request{}))
		text, limit := s.advice()
		assert.EqualValues(t, 8, limit.Requests)
		assert.Contains(t, text, "the pool was full")
	})
}

func TestAdviceFromSeveralReplicasSuitsTheBusiest(t *testing.T) {
	onBothFronts(t, func(t *testing.T, front rig.Front) {
		quiet, busy := inFrontOf(t, front, rig.ServiceOptions{}, untuned), inFrontOf(t, front, rig.ServiceOptions{}, untuned)
		quiet.finish(quiet.hold(2, request{}))
		busy.finish(busy.hold(10, request{}))
		text, limit := quiet.advice("--admin", busy.Server.Admin)
		assert.EqualValues(t, 14, limit.Requests)
		assert.Contains(t, text, "12 requests to 2 replicas")

		busy.reload(pool("requests: 3", "mode: shadow"))
		_, err := quiet.runAdvise("--admin", busy.Server.Admin)
		require.ErrorContains(t, err, "different policies")
	})
}

func TestAdviceGivesMaxBodyAsSentAndBytesAsScaled(t *testing.T) {
	onBothFronts(t, func(t *testing.T, front rig.Front) {
		s := inFrontOf(t, front, rig.ServiceOptions{}, pool("max_body: 16KiB", "mode: shadow", "rules: [{scale: 100}]"))
		s.requireServed(s.do(request{body: payload(64 * kib)}))
		s.awaitEmpty()
		text, limit := s.advice()
		assert.Contains(t, text, "max_body: 80KiB")
		assert.Greater(t, limit.Bytes, int64(100*64*kib))
	})
}

func TestAdviceKeepsWithinTheMemoryGiven(t *testing.T) {
	onBothFronts(t, func(t *testing.T, front rig.Front) {
		watching := inFrontOf(t, front, rig.ServiceOptions{}, untuned)
		upload := request{body: payload(128 * kib)}
		watching.finish(watching.hold(8, upload))
		_, limit := watching.advice()
		require.Greater(t, limit.Bytes, int64(mib))

		text, _ := watching.advice("--memory", "512KiB")
		assert.Contains(t, text, "to fit --memory")
		s := inFrontOf(t, front, rig.ServiceOptions{}, policy(text))
		held := s.hold(3, upload)
		s.requireShed(s.do(request{body: payload(256 * kib)}), "timeout")
		s.finish(held)
	})
}

func TestAdviceWithoutTrafficFailsAndPrintsNoPolicy(t *testing.T) {
	onBothFronts(t, func(t *testing.T, front rig.Front) {
		text, err := inFrontOf(t, front, rig.ServiceOptions{}, untuned).runAdvise()
		var exit *exec.ExitError
		require.ErrorAs(t, err, &exit)
		assert.Equal(t, 1, exit.ExitCode())
		require.ErrorContains(t, err, "no traffic")
		assert.Empty(t, text)
	})
}
