package moduleconf

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEnvoysJSONAndPlainYAMLReadAlike(t *testing.T) {
	for _, text := range []string{`{"policy":"{} # \udb40\udc67","admin":":1"}`, "policy: '{} # \U000E0067'\nadmin: ':1'"} {
		s, err := Parse([]byte(text))
		require.NoError(t, err)
		assert.Equal(t, Settings{Policy: "{} # \U000E0067", Admin: ":1"}, s)
	}
	for _, text := range []string{`{"polcy":"{}"}`, "polcy: a", `{"policy":{"mode":"shadow"}}`} {
		_, err := Parse([]byte(text))
		assert.ErrorContains(t, err, "takes policy_file or policy", text)
	}
}
