package docs

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

// notRun has the reason for each kind of line that is left out, by how it begins.
var notRun = map[string]string{
	"docker ":                               "needs Docker and a registry",
	"kubectl ":                              "needs a cluster",
	`for i in $(seq 20); do curl -si "$URL`: "needs a gateway in a cluster",
	"curl -s --retry 5 --retry-connrefused localhost:19000/": "needs a port-forward to a cluster",
}

const sizing = "docs/sizing.md"

func TestEveryCommandRunsAsWritten(t *testing.T) {
	t.Parallel()
	for _, p := range manual(t) {
		if p.path == sizing { // needs a server that has seen traffic
			continue
		}
		t.Run(p.path, func(t *testing.T) {
			t.Parallel()
			newShell(t).follow(p)
		})
	}
}

func TestSizingLeadsFromShadowModeToEnforcing(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	stack, err := rig.StartStack(rig.StackOptions{Server: &rig.ServerOptions{Policy: "mode: shadow", Admin: s.addrs["9090"]}})
	rig.Check(t, err)
	t.Cleanup(func() { assert.NoError(t, stack.Stop()) })
	needProgram(t, "curl")
	s.run("curl -sf -d body '" + stack.Envoy.URL() + "/[1-20]'")

	s.follow(readPage(t, sizing))

	require.NoError(t, stack.Server.Reload(s.read("advised.yaml")))
	shadow, err := stack.Server.Metric("plimsoll_shadow_mode")
	require.NoError(t, err)
	assert.Zero(t, shadow)
	limit, err := stack.Server.Metric("plimsoll_requests_limit")
	require.NoError(t, err)
	assert.Less(t, limit, 100.0, "the limit for one client")
}

// follow does what a page says, in its order.
func (s *shell) follow(p page) {
	for _, b := range p.blocks {
		switch b.language {
		case "sh", "console":
			for _, c := range b.commands() {
				s.obey(c)
			}
		case "json":
			assert.True(s.t, json.Valid([]byte(b.text)), "this is not JSON:\n%s", b.text)
		case "yaml": // see TestEveryPolicyIsValid
		case "mermaid", "dockerfile": // which need a browser, and a proxy's image
		default:
			s.t.Errorf("this test does not know what to do with a block of %q:\n%s", b.language, b.text)
		}
	}
	for _, span := range p.spans() {
		switch words := strings.Fields(span); {
		case len(words) < 2:
		case words[0] == "make" || words[0] == "go" && len(words) > 2:
			s.obey(command{line: span})
		case words[0] == "extproc": // a synopsis
			extproc(s.t, "", words[1], "--help")
		}
	}
}

type command struct {
	line   string
	output *string // nil unless the page shows it
}

func (b block) commands() (all []command) {
	for line := range strings.Lines(strings.ReplaceAll(b.text, "\\\n", "")) {
		typed, prompted := strings.CutPrefix(strings.TrimSpace(line), "$ ")
		switch {
		case b.language == "sh":
			all = append(all, command{line: typed})
		case prompted:
			all = append(all, command{typed, new(string)})
		default:
			*all[len(all)-1].output += line
		}
	}
	return all
}

var (
	makeTarget  = regexp.MustCompile(`(?m)^([\w-]+):`)
	helmUpgrade = regexp.MustCompile(`^helm upgrade .* --reuse-values`)
	local       = regexp.MustCompile(`^(extproc|bin/extproc|envoy|echo|curl|sleep) `)
)

func (s *shell) obey(c command) {
	t := s.t
	for start, reason := range notRun {
		if strings.HasPrefix(c.line, start) {
			t.Logf("not run, as it %s: %s", reason, c.line)
			return
		}
	}
	if strings.Contains(c.line, "curl ") {
		needProgram(t, "curl")
	}
	switch words := append(strings.Fields(c.line), "", ""); {
	case words[0] == "make":
		assert.Contains(t, captures(makeTarget, read(t, "Makefile")), words[1], c.line)
	case words[0] == "go" && (words[1] == "run" || words[1] == "test" || words[1] == "install"):
		sources, err := filepath.Glob(filepath.Join(root, words[2], "*.go"))
		require.NoError(t, err)
		assert.NotEmpty(t, sources, "no such package: %s", c.line)
	case words[0] == "helm" && words[1] == "install":
		s.release = "helm template" + strings.TrimPrefix(c.line, "helm install")
		s.render(s.release)
	case helmUpgrade.MatchString(c.line):
		s.render(helmUpgrade.ReplaceAllLiteralString(c.line, s.release))
	case !local.MatchString(c.line):
		t.Errorf("this test does not know how to run: %s", c.line)
	case strings.HasSuffix(c.line, " &"):
		s.start(strings.TrimSuffix(c.line, " &"))
	default:
		if out := s.run(c.line); c.output != nil {
			assert.Equal(t, *c.output, out, c.line)
		}
	}
}

// render is a test of its own, so that without helm the rest of the page still runs.
func (s *shell) render(line string) {
	s.t.Run("helm", func(t *testing.T) {
		needProgram(t, "helm")
		out, err := rig.Output("", "sh", "-ec", s.script(line))
		require.NoError(t, err)
		assert.Regexp(t, "kind: (EnvoyFilter|EnvoyExtensionPolicy)", out)
	})
}

func needProgram(t *testing.T, name string) {
	t.Helper()
	_, err := rig.LookPath("install it, or on Debian run `.ci/install DIR` and put DIR on PATH", name)
	rig.Check(t, err)
}
