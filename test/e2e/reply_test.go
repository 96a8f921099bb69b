package e2e

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"plimsoll/test/rig"
)

// A verdict is Plimsoll's dynamic metadata.
type verdict struct {
	Reason, Resource, Pool, Priority, Rule string
	Shadow                                 bool
}

// logged returns what Envoy's access log says of the one request for path.
func (s *stack) logged(path string) (v verdict) {
	s.t.Helper()
	line := regexp.MustCompile(` ` + path + ` [^{\n]*(\{.*\})?.*\n`)
	await(s.t, path+" is in the access log", true, func() bool { return line.MatchString(s.Envoy.Log()) })
	if fields := line.FindStringSubmatch(s.Envoy.Log())[1]; fields != "" {
		require.NoError(s.t, json.Unmarshal([]byte(fields), &v))
	}
	return v
}

const reportsRule = "rules: [{name: reports, match: {prefix: /reports}, priority: low}]"

func TestAccessLogSaysWhatWasShedAndWhy(t *testing.T) {
	onEveryEnvoy(t, pool("requests: 1, max_body: 1KiB, queue: {size: 0}", reportsRule), func(t *testing.T, s *stack) {
		h := s.hold(1, request{path: "/served"})
		s.requireShed(s.do(request{path: "/reports/a"}), "queue_full")
		s.finish(h)
		s.awaitEmpty()
		s.requireShed(s.do(request{path: "/reports/b", body: payload(2 * kib), undeclared: true}), "too_large")

		assert.Equal(t, verdict{"queue_full", "requests", "default", "low", "reports", false}, s.logged("/reports/a"))
		assert.Equal(t, verdict{"too_large", "bytes", "default", "low", "reports", false}, s.logged("/reports/b"))
		assert.Zero(t, s.logged("/served"))
	})
}

func TestReplySetsTheStatusesAndTheDelay(t *testing.T) {
	server := pool("requests: 1, max_body: 1KiB, queue: {size: 0}", "reply: {status: 429, grpc_status: RESOURCE_EXHAUSTED, retry_after: 7s}")
	onEveryEnvoy(t, server, func(t *testing.T, s *stack) {
		s.hold(1, request{})
		r := s.do(request{})
		s.requireRefused(r, http.StatusTooManyRequests, "queue_full")
		assert.Equal(t, "7", r.header.Get("Retry-After"))
		assert.Equal(t, 7*time.Second, s.caller().refused(rig.Unary, 1, codes.ResourceExhausted, "queue_full"))
		s.requireShed(s.do(request{body: payload(2 * kib)}), "too_large")
	})
}

// The policy takes any status from 400 to 599, and Envoy's enumeration lacks many of them.
func TestStatusThatEnvoyHasNoNameForStillRefuses(t *testing.T) {
	onEveryEnvoy(t, policy(oneSlot.Policy, "reply: {status: 529}"), func(_ *testing.T, s *stack) {
		s.hold(1, request{})
		s.requireRefused(s.do(request{}), 529, "queue_full")
	})
}

func TestJitterSpreadsRetries(t *testing.T) {
	onLatestEnvoy(t, pool("requests: 1, queue: {size: 0}", "reply: {retry_after: 2s, jitter: 3s}"), func(t *testing.T, s *stack) {
		s.hold(1, request{})
		delays := map[string]bool{}
		for range 100 {
			delays[s.do(request{}).header.Get("Retry-After")] = true
		}
		assert.GreaterOrEqual(t, len(delays), 3)
		for delay := range delays {
			assert.Contains(t, []string{"2", "3", "4", "5"}, delay)
		}
	})
}

const shadow = "mode: shadow"

func TestShadowModeCountsWhatItWouldHaveHeldBack(t *testing.T) {
	onEveryEnvoy(t, pool("requests: 2, queue: {wait: 10m}", shadow, reportsRule), func(t *testing.T, s *stack) {
		within, beyond := s.hold(2, request{}), s.hold(4, request{})
		s.requireServed(s.do(request{path: "/reports"}))
		s.awaitMetric(inFlight, 6)
		assert.Equal(t, 1, s.metric("plimsoll_shadow_mode"))
		assert.Equal(t, 4, s.metric(shadowShed, "pool=default", "priority=normal", "reason=no_room", "resource=requests"))
		assert.Equal(t, 5, s.metric(shadowShed))
		assert.Equal(t, verdict{"no_room", "requests", "default", "low", "reports", true}, s.logged("/reports"))
		s.finish(within, beyond)
		s.awaitEmpty()
		assert.Zero(t, s.metric(shed))
	})
}

func TestShadowModePassesOversizedBodiesAtTheirTrueWeight(t *testing.T) {
	onEveryEnvoy(t, pool(smallBudget, shadow), func(t *testing.T, s *stack) {
		for name, r := range framings {
			r.path, r.body = "/"+strings.ReplaceAll(name, " ", "-"), payload(mib)
			assert.Equal(t, mib, s.weigh(r), name)
			assert.Equal(t, "too_large", s.logged(r.path).Reason, name)
		}
		s.caller().open(rig.Collect, mib, mib).finish(rig.Answer)
		s.awaitEmpty()
		assert.Equal(t, len(framings)+1, s.metric(shadowShed, "reason=too_large"))
		assert.Equal(t, len(framings)+1, s.metric(shadowShed), "each request counts once")
		assert.Zero(t, s.metric(shed))
	})
}

func TestShadowModeDelaysNoMessage(t *testing.T) {
	onLatestEnvoy(t, pool("bytes: 64KiB, queue: {wait: 10m}", shadow), func(t *testing.T, s *stack) {
		h := s.hold(1, large())
		stream := s.caller().open(rig.Chat)
		stream.requireEcho(largeBody)
		stream.requireEcho(largeBody)
		stream.finish()
		s.finish(h)
		assert.Equal(t, 1, s.metric(shadowShed, "reason=no_room", "resource=bytes"))
	})
}
