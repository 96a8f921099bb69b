package e2e

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"plimsoll/test/rig"
)

var threeTeams = policy(`
pools:
  default: {requests: 1, queue: {size: 0}}
  api: {requests: 1, max_body: 1KiB, queue: {size: 0}, reply: {format: json, status: 429, grpc_status: RESOURCE_EXHAUSTED}}
  trial: {mode: shadow, requests: 1, queue: {size: 0}}
rules:
  - {match: {host: "*.trial.test"}, pool: trial}
  - {match: {query: {team: {prefix: api}}}, pool: api}
  - {match: {headers: {content-type: {prefix: application/grpc}}}, pool: api}`)

func TestOneTeamTriesShadowModeWhileOthersEnforce(t *testing.T) {
	onEveryEnvoy(t, threeTeams, func(t *testing.T, s *stack) {
		held := s.hold(1, request{})
		s.requireShed(s.do(request{}), "queue_full")
		s.finish(held, s.hold(3, request{headers: headers{"Host": "eu.Trial.test:8080"}}))
		assert.Equal(t, 2, s.metric("plimsoll_shadow_shed_total", "pool=trial"))
		assert.Equal(t, 1, s.metric("plimsoll_pool_shadow_mode", "pool=trial"))
		assert.Zero(t, s.metric("plimsoll_pool_shadow_mode", "pool=default"))
		assert.Zero(t, s.metric("plimsoll_shadow_mode"))
	})
}

func TestOneTeamsRefusalsAreJSON(t *testing.T) {
	type apiError struct{ Message, Type, Code string }
	read := func(t *testing.T, r reply, status int) apiError {
		t.Helper()
		require.Equal(t, status, r.status)
		require.Equal(t, []string{"application/json"}, r.header.Values("Content-Type"))
		var body struct{ Error apiError }
		require.NoError(t, json.Unmarshal(r.body, &body))
		return body.Error
	}
	onEveryEnvoy(t, threeTeams, func(t *testing.T, s *stack) {
		const path = "/v1/chat?x=1&team=%61pi-eu"
		assert.Equal(t, apiError{"The request body is too large. The limit is 1KiB.", "invalid_request_error", "too_large"},
			read(t, s.do(request{path: path, body: payload(2 * kib)}), http.StatusRequestEntityTooLarge))
		s.hold(1, request{path: path})
		assert.Equal(t, apiError{"The service is overloaded, and there is no room to wait.", "overloaded_error", "queue_full"},
			read(t, s.do(request{path: path}), http.StatusTooManyRequests))
		s.caller().refused(rig.Unary, 1, codes.ResourceExhausted, "queue_full")

		s.hold(1, request{})
		assert.Equal(t, "text/plain", s.do(request{}).header.Get("Content-Type"))
	})
}

func TestPageTellsAPoolInShadowModeFromTheRest(t *testing.T) {
	onLatestEnvoy(t, threeTeams, func(t *testing.T, s *stack) {
		page := openTab(t, "http://"+s.Server.Admin+"/")
		page.awaitText(`Shadow mode in trial`)
		trial := request{headers: headers{"Host": "a.trial.test"}}
		s.hold(1, trial)
		await(t, "the page shows what the trial would hold back", true, func() bool {
			s.requireServed(s.do(trial))
			return page.evaluate(`String(document.body.innerText.includes("Would hold back"))`) == "true"
		})
		page.awaitText(`Enforcing, within limits`)
	})
}
