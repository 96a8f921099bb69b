package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

// traps are conditions to panic on, by file and by the function that they go at the top of.
var traps = map[string]map[string]string{
	"exchange/exchange.go": {
		"Headers": `r.Path == "/headers"`,
		"Resume":  `x.path == "/scheduled"`,
		"Fail":    `x.path == "/body-twice"`,
	},
	"exchange/upload.go":   {"Body": `x.path == "/body" || x.path == "/body-twice" || x.path == "/trailers" && last`},
	"exchange/ending.go":   {"Response": `x.path == "/response"`, "End": `x.path == "/destroy"`},
	"module/config.go":     {"NewConfig": `name == "new"`, "remove": `c.limiter.name == "destroy"`},
	"controller/reload.go": {"reloadLocked": `string(r.Texts[0]) == "{} # panic"`},
	"pools/history.go":     {"record": `p.policy.Load().Name == "trap"`},
	"pools/owner.go":       {"stepLocked": `o.policy.Name == "trap" && o.timer != nil`},
	"fleet/member.go":      {"nextRequest": `m.name == "sharedtrap"`},
}

func buildWithTraps(t *testing.T) (library string) {
	alter := map[string]func([]byte) []byte{}
	for file, conditions := range traps {
		alter["internal/"+file] = func(source []byte) []byte {
			for name, condition := range conditions {
				opening := regexp.MustCompile(`(?m)^func \(.*\) ` + name + `\(.*\{$`)
				require.True(t, opening.Match(source), name)
				source = opening.ReplaceAll(source, fmt.Appendf(nil, `$0 if %s { panic("trap in %s") }`, condition, name))
			}
			return source
		}
	}
	library, err := rig.BuildAltered(t.TempDir(), alter)
	rig.Check(t, err)
	return library
}

func TestModulePanicFailsOneRequestAndEnvoyLives(t *testing.T) {
	server := oneSlotAndQueue
	server.Library = buildWithTraps(t)
	onEveryModule(t, server, func(t *testing.T, s *stack) {
		awaitPanic := func(in string) {
			await(t, "a panic in "+in, true, func() bool { return strings.Contains(s.Envoy.Log(), `cause="trap in `+in+`"`) })
			s.awaitEmpty()
			s.requireServed(s.do(request{}))
			s.awaitEmpty()
		}
		upload := func(path string) request {
			return request{protocol: http2, path: path, body: payload(kib), undeclared: true, trailers: http.Header{"X-Sum": {"1"}}}
		}
		for path, in := range map[string]string{"/headers": "Headers", "/body": "Body", "/trailers": "Body", "/response": "Response"} {
			s.requireShed(s.do(upload(path)), "error")
			awaitPanic(in)
		}
		s.requireRefused(s.do(upload("/body-twice")), http.StatusServiceUnavailable, "")
		awaitPanic("Fail")
		s.requireServed(s.do(request{path: "/destroy"}))
		awaitPanic("End")

		h, doomed := s.hold(1, request{}), s.start(request{path: "/scheduled"})
		s.awaitMetric(queued, 1)
		behind := s.enqueue(1, request{})
		s.finish(h, behind)
		s.requireShed(doomed.wait(), "error")
		awaitPanic("Resume")

		named := func(name string) rig.Edit {
			_, edit := s.secondListener(settings(""), func(c *rig.Config) { c.Module.FilterName = name })
			return edit
		}
		require.ErrorIs(t, s.Envoy.Update(named("new")), rig.ErrRejected)
		awaitPanic("NewConfig")
		// A listener that Envoy rejects has its filters destroyed at once.
		require.ErrorIs(t, s.Envoy.Update(func(c *rig.Config) {
			settings("")(c)
			c.Module.FilterName, c.Manager.HttpFilters = "destroy", append(c.Manager.HttpFilters, c.Manager.HttpFilters[0])
		}), rig.ErrRejected)
		awaitPanic("remove")

		require.NoError(t, s.Server.ReplacePolicy("{} # panic"))
		awaitPanic("reloadLocked")
		s.reload(policy("mode: shadow", "fleet: {url: 'valkey://"+fmt.Sprint("127.0.0.1:", deadPort(t))+"'}",
			"pools: {trap: {adaptive: {}}, sharedtrap: {shared: true}}"))
		for _, in := range []string{"record", "stepLocked", "nextRequest"} {
			awaitPanic(in)
		}
		for _, path := range []string{"/headers", "/body", "/response"} {
			s.requireServed(s.do(upload(path))) // shadow mode refuses nothing
		}
		s.awaitEmpty()
	})
}
