package docs

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"
)

// notPolicy is how the other YAML begins: a kustomization, a resource, and a pod's annotation.
var notPolicy = regexp.MustCompile(`^(namespace|apiVersion|proxy\.istio\.io/config):`)

func TestEveryPolicyIsValid(t *testing.T) {
	t.Parallel()
	for _, p := range manual(t) {
		for _, b := range p.blocks {
			switch {
			case b.language != "yaml":
			case notPolicy.MatchString(b.text):
				require.NoError(t, yaml.Unmarshal([]byte(b.text), new(any)), p.path)
			default:
				assert.NotContains(t, extproc(t, b.text, "validate", "/dev/stdin"), "warning", p.path)
			}
		}
	}
}

func TestEveryPoolSuggestedForOverloadIsValid(t *testing.T) {
	t.Parallel()
	pools := captures(regexp.MustCompile("`(\\w+: [^`]+)`"), readPage(t, "docs/overload.md").prose)
	assert.NotEmpty(t, pools)
	for _, pool := range pools {
		extproc(t, "pools: {default: {"+pool+"}}", "validate", "/dev/stdin")
	}
}
