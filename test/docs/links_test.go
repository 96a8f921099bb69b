package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

var (
	link        = regexp.MustCompile(`\]\(([^)]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	t.Parallel()
	for _, p := range manual(t) {
		for _, target := range captures(link, p.prose) {
			if strings.Contains(target, "://") {
				continue
			}
			path := p.path
			file, anchor, anchored := strings.Cut(target, "#")
			if file != "" {
				path = filepath.Join(filepath.Dir(p.path), file)
			}
			_, err := os.Stat(filepath.Join(root, path))
			if assert.NoError(t, err, "%s links to %s", p.path, target) && anchored {
				assert.Contains(t, readPage(t, path).anchors(), anchor, "%s links to %s", p.path, target)
			}
		}
	}
}

// anchors spells the headings as GitHub does.
func (p page) anchors() (all []string) {
	for _, title := range captures(heading, p.prose) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title), ""), " ", "-"))
	}
	return all
}
