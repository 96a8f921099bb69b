package e2e

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"plimsoll/test/rig"
)

func example(t *testing.T, name string) rig.ServerOptions {
	text, err := rig.Example(name)
	require.NoError(t, err)
	return rig.ServerOptions{Policy: text}
}

func TestAPIExampleSharesByPlanAndOrganisation(t *testing.T) {
	onLatestEnvoy(t, example(t, "api.yaml"), func(t *testing.T, s *stack) {
		acme := withClaims(`{"org": "acme", "plan": "enterprise"}`)
		for path, want := range map[string]string{
			"/healthz": exempt, "/v1/orders": "default high", "/v1/events": "events low", "/v1/exports/7": "default best-effort",
		} {
			r := acme
			r.path = path
			assert.Equal(t, want, s.classOf(r), path)
		}
		assert.Equal(t, "default low", s.classOf(request{}))

		h := s.hold(50, acme)
		s.requireRefused(s.do(acme), http.StatusTooManyRequests, "timeout")
		s.requireRefused(s.do(withClaims(`{"org": "hobby", "plan": "free"}`)), http.StatusTooManyRequests, "timeout")
		s.requireServed(s.do(withClaims(`{"org": "globex", "plan": "team"}`)))
		s.finish(h)
	}, verifyJWTs(t))
}

func TestIngestExampleWeighsWhatTheServiceKeeps(t *testing.T) {
	const push = "/ingest.v1.Ingest/Push"
	onLatestEnvoy(t, example(t, "ingest.yaml"), func(t *testing.T, s *stack) {
		c := s.caller().with("x-scope-orgid", "acme")
		c.open("/grpc.health.v1.Health/Check", 0).finish(rig.Answer)
		assert.Zero(t, s.metric(admitted))
		assert.Zero(t, c.refused(push, 4*mib, codes.ResourceExhausted, "too_large"))
		s.awaitEmpty()

		imported := s.caller().with("x-scope-orgid", "globex").open("/ingest.v1.Ingest/Import", kib, kib, kib)
		s.awaitMetric(bytesHeld, 3*weightOf(kib))

		gate := s.Service.NewGate(rig.BeforeHeaders)
		pushed := c.with(rig.GateHeader, gate.Name).open(push, mib)
		require.NoError(t, pushed.CloseSend())
		s.awaitArrivals(gate, 1)
		assert.Equal(t, 3*weightOf(kib)+4*weightOf(mib), s.metric(bytesHeld))
		assert.Equal(t, 2, s.metric(tenants))
		gate.Open()
		pushed.finish(rig.Answer)
		imported.finish(rig.Answer)
		s.awaitEmpty()
	}, rig.Forward("x-scope-orgid"))
}

func TestModelExampleRunsEightAndWaitsThirtySeconds(t *testing.T) {
	onLatestEnvoy(t, example(t, "model.yaml"), func(t *testing.T, s *stack) {
		prompt := request{path: "/v1/chat/completions", body: payload(kib), headers: headers{"Authorization": "Bearer sk-example"}}
		streaming, running := s.holdMidBody(prompt), s.hold(7, prompt)
		began := time.Now()
		refusal := s.do(prompt)
		s.requireRefused(refusal, http.StatusTooManyRequests, "timeout")
		assert.GreaterOrEqual(t, time.Since(began), 30*time.Second)
		assert.Equal(t, "5", refusal.header.Get("Retry-After"))
		var answer struct {
			Error struct{ Message, Type, Code string }
		}
		require.NoError(t, json.Unmarshal(refusal.body, &answer))
		assert.Equal(t, "timeout", answer.Error.Code)

		// A quiet key goes before the busy one, though it came later.
		busy := s.enqueue(1, prompt)
		prompt.headers = headers{"Authorization": "Bearer sk-quiet"}
		next := s.enqueue(1, prompt)
		s.requireServed(s.do(request{path: "/v1/models"}))
		s.finish(streaming)
		s.awaitArrivals(next.gate, 1)
		assert.Zero(t, busy.gate.Arrived())
		s.finish(running, next, busy)
	}, rig.Forward("authorization"))
}

func TestRemoteWriteExampleWeighsABatchThatIsNotLabelled(t *testing.T) {
	onLatestEnvoy(t, example(t, "remote-write.yaml"), func(t *testing.T, s *stack) {
		write := request{path: "/api/v1/write", body: encoded(t, "snappy", samples(mib)).body}
		assert.Equal(t, 4*mib, s.weigh(write))
	})
}
