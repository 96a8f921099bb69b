package docs

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

// These read the program's help. A flag comes with its short form, if it has one.
var (
	helpCommand = regexp.MustCompile(`(?m)^  ([a-z]+(?: [a-z]+)?)(?: [<\[].*)?$`)
	helpFlag    = regexp.MustCompile(`(?m)^  (?:    )?((?:-\w, )?--[\w-]+)`)
)

func TestEveryCommandAndFlagIsDocumented(t *testing.T) {
	t.Parallel()
	var words []string
	for _, p := range manual(t) {
		for _, span := range p.spans() {
			words = append(words, strings.FieldsFunc(span, func(r rune) bool { return strings.ContainsRune(` =[]|\`, r) })...)
		}
	}
	named := func(word string) bool { return slices.Contains(words, word) }

	commands := captures(helpCommand, extproc(t, "", "--help"))
	require.Contains(t, commands, "generate envoy")
	for _, command := range commands {
		args := strings.Fields(command)
		assert.True(t, named(args[len(args)-1]), command)
		flags := captures(helpFlag, extproc(t, "", append(args, "--help")...))
		require.Equal(t, "-h, --help", flags[0])
		for _, flag := range flags[1:] {
			assert.True(t, slices.ContainsFunc(strings.Split(flag, ", "), named), "%s %s", command, flag)
		}
	}
}

type schema struct {
	Properties           map[string]schema
	AnyOf                []schema
	Items                *schema
	AdditionalProperties json.RawMessage // a schema, or false
}

// keys returns the dotted path of each key under s, without the names of a map's entries.
func (s schema) keys(path string) (all []string) {
	for key, value := range s.Properties {
		all = append(append(all, path+key), value.keys(path+key+".")...)
	}
	within := s.AnyOf
	if s.Items != nil {
		within = append(within, *s.Items)
	}
	if entry := (schema{}); json.Unmarshal(s.AdditionalProperties, &entry) == nil {
		within = append(within, entry)
	}
	for _, inner := range within {
		all = append(all, inner.keys(path)...)
	}
	return all
}

func TestEveryPolicyKeyIsDocumented(t *testing.T) {
	t.Parallel()
	var s schema
	require.NoError(t, json.Unmarshal([]byte(read(t, "docs/policy.schema.json")), &s))
	keys := s.keys("")
	require.Subset(t, keys, []string{"pools.queue.wait", "rules.match.prefix"})

	spans := readPage(t, "docs/policy.md").spans()
	// These have a table or a row of their own, whose keys are written without them.
	parents := regexp.MustCompile(`^(pools\.(adaptive\.|thresholds\.)?|rules\.(match\.(headers\.|query\.)?)?)`)
	for _, key := range keys {
		short := parents.ReplaceAllString(key, "")
		assert.True(t, slices.ContainsFunc(spans, func(span string) bool { return strings.HasPrefix(span+".", short+".") }), key)
	}
}

func TestEveryMetricIsDocumented(t *testing.T) {
	t.Parallel()
	// Some are there only in shadow mode or for a shared pool, whose store need not be up.
	store, err := rig.FreeAddr()
	require.NoError(t, err)
	server, err := rig.StartServer(rig.ServerOptions{Policy: `{mode: shadow, fleet: {url: "valkey://` + store + `"}, pools: {default: {shared: true}}}`})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Stop()) })
	scrape, err := server.Metrics()
	require.NoError(t, err)

	names := captures(regexp.MustCompile(`(?m)^# TYPE plimsoll_(\w+)`), scrape)
	require.Subset(t, names, []string{"shadow_shed_total", "fleet_fallback"})
	spans := readPage(t, "docs/operations.md").spans()
	for _, name := range names {
		assert.True(t, slices.Contains(spans, name), name)
	}
}
