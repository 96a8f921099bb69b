package docs

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

// caps has the KiB of data that each command may take, and its seconds of CPU time,
// which unlike the clock's a busy machine does not use up.
var caps = map[string]string{
	"validate": "ulimit -d 524288; ulimit -t 10",
	"check":    "ulimit -d 1048576; ulimit -t 10",
}

func TestInputPastALimitIsRefusedCheaply(t *testing.T) {
	t.Parallel()
	// Not rig.Program, which may have the race detector's appetite.
	program := filepath.Join(t.TempDir(), "extproc")
	_, err := rig.Output("", "go", "build", "-o", program, "plimsoll/cmd/extproc")
	require.NoError(t, err)

	const million = 1_000_000
	repeat := strings.Repeat
	for _, c := range []struct{ command, name, input, want string }{
		{"validate", "size", repeat("# padding\n", million/2), "4MiB at most"},
		{"validate", "values", "rules: [" + repeat("a,", 2*million) + "]", "more than 500000 values"},
		{"validate", "keys with no values", "pools: {" + repeat("a,", 499_990) + "}\nrules: [&a [a,a], *a, *a, *a]", "more than 500000 values"},
		{"validate", "flow nesting", "rules: " + repeat("[", 400_000), "nested more than 200 deep"},
		{"validate", "block nesting", "rules:\n" + repeat("- ", 201) + "a", "nested more than 200 deep"},
		{"validate", "aliases", "rules: [&r {match: {method: [" + repeat("GET,", 1000) + "]}}" + repeat(",*r", 10_000) + "]", "more than 500000 values"},
		{"validate", "aliases of a long text", "rules: [{match: {path: [&p /" + repeat("a", million) + repeat(",*p", 100_000) + "]}}]", "aliases"},
		{"validate", "merges of merges", "pools:\n" + doubling("  p%d: &a%[1]d {<<: [*a%d, *a%[2]d]}\n", "  p0: &a0 {requests: 1}\n"), "aliases"},
		{"validate", "many wide merges", "rules: [&a {pool: default}, &b {<<: [" + repeat("*a,", 300) + "]}" + repeat(",{<<: [*b,*b,*b,*b]}", 19_000) + "]", "aliases"},
		{"validate", "an alias within itself", "pools: &a {<<: *a}", "nested more than 200 deep"},
		{"validate", "rules", "rules:\n" + numbered("- {match: {path: /%d}}\n", 20_001), "20000"},
		{"validate", "pools", "pools:\n" + numbered("  p%d: {}\n", 2001), "2000"},
		{"validate", "a regex", "rules: {match: {regex: '/" + repeat("a{1000}", 3000) + "'}}", "write a smaller expression"},
		{"validate", "a long regex", "rules: {match: {regex: '/" + repeat(`\pL`, million) + "'}}", "expression too large"},
		{"validate", "regexes together", "rules:\n" + numbered("- {match: {regex: '/%d.{1000}'}}\n", 19_000), "too large together"},

		{"check", "JSON size", "[" + repeat(" ", 128<<20) + "]", "larger than 128MiB"},
		{"check", "YAML size", "a: " + repeat("b", 16<<20), "YAML may be 16MiB"},
		{"check", "JSON values", "[" + repeat("[],", 6*million) + "0]", "more than 5000000 values"},
		{"check", "YAML values", repeat("- a\n", million+1), "1000000 values at most"},
		{"check", "keys with no values", "a: {" + repeat("a,", 999_990) + "}\nb: [&a [a,a], *a, *a, *a]", "1000000 values at most"},
		{"check", "JSON nesting", repeat("[", 300) + repeat("]", 300), "nested more than 200 deep"},
		{"check", "YAML nesting", "a: " + repeat("[", 900_000), "nested more than 200 deep"},
		{"check", "aliases", doubling("a%d: &a%[1]d [*a%d, *a%[2]d]\n", "a0: &a0 x\n"), "with aliases expanded"},
		{"check", "an alias within itself", "a: &a [*a]", "nested more than 200 deep"},
	} {
		t.Run(c.command+"/"+c.name, func(t *testing.T) {
			cmd := exec.Command("sh", "-ec", caps[c.command]+`; exec "$0" "$@"`, program, c.command, "/dev/stdin")
			cmd.Stdin = strings.NewReader(c.input)
			out, _ := cmd.CombinedOutput() // the status says more than the error
			// The cause must come first, not after a page of its effects.
			first, _, _ := strings.Cut(string(out), "\n")
			assert.Equal(t, "exit status 1", cmd.ProcessState.String())
			assert.Contains(t, first, c.want)
		})
	}
}

func numbered(format string, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// doubling follows text with lines that each name the one before twice.
func doubling(format, text string) string {
	for i := range 40 {
		text += fmt.Sprintf(format, i+1, i)
	}
	return text
}
