// Package docs holds the manual to its word: its commands run, its policies are
// valid, its links lead somewhere, it names everything, and its limits hold.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

const root = "../.."

// A page is a Markdown file, with its fenced blocks set apart.
type page struct {
	path   string // from the repository's root
	prose  string
	blocks []block
}

type block struct{ language, text string }

var (
	fence    = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	codeSpan = regexp.MustCompile("`([^`]+)`")
)

func readPage(t *testing.T, path string) page {
	t.Helper()
	text := read(t, path)
	p := page{path: path, prose: fence.ReplaceAllString(text, "")}
	require.NotRegexp(t, "```|~~~", p.prose, "%s has a fence that this test cannot read", path)
	for _, match := range fence.FindAllStringSubmatch(text, -1) {
		p.blocks = append(p.blocks, block{match[1], match[2]})
	}
	return p
}

func manual(t *testing.T) (pages []page) {
	t.Helper()
	paths, err := filepath.Glob(root + "/docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range append(paths, "README.md", "CONTRIBUTING.md", "CHANGELOG.md") {
		pages = append(pages, readPage(t, strings.TrimPrefix(path, root+"/")))
	}
	return pages
}

// spans returns the code within the prose.
func (p page) spans() []string { return captures(codeSpan, p.prose) }

// captures returns the first group of each match.
func captures(pattern *regexp.Regexp, text string) (all []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		all = append(all, match[1])
	}
	return all
}

// read returns a file of the repository.
func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, path))
	require.NoError(t, err)
	return string(text)
}

func extproc(t *testing.T, input string, args ...string) string {
	t.Helper()
	program, err := rig.Program()
	require.NoError(t, err)
	out, err := rig.Output(input, program, args...)
	require.NoError(t, err, input)
	return out
}
