package envoyconf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"plimsoll/internal/policy"
	"plimsoll/internal/yamldoc"
)

// The limits on what Check reads. YAML takes ten times as much to parse as JSON.
const (
	maxJSONSize, maxJSONValues = 128 << 20, 5_000_000
	maxYAMLValues              = 1_000_000
	// Patches are judged against each other, and routes once for each filter that serves them.
	maxPatches, maxRoutes = 5000, 1_000_000
	// Composite filters can name the same filters over and over.
	maxDelegates = 100_000
)

// read gives the list of the documents in r.
func read(r io.Reader) (tree, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxJSONSize+1))
	if err != nil {
		return tree{}, err
	}
	if len(text) > maxJSONSize {
		return tree{}, fmt.Errorf("larger than %v", policy.Size(maxJSONSize))
	}
	if start := bytes.TrimSpace(text); len(start) > 0 && (start[0] == '{' || start[0] == '[') {
		root, notJSON := readJSON(text)
		if notJSON == nil || len(text) > yamldoc.MaxSize {
			return root, notJSON
		}
		// YAML in flow style begins as JSON does.
		if root, err = readYAML(text, maxYAMLValues); err != nil {
			err = fmt.Errorf("as JSON, %w; as YAML, %w", notJSON, err)
		}
		return root, err
	}
	return readYAML(text, maxYAMLValues)
}

func readJSON(text []byte) (tree, error) {
	if yamldoc.Count(text, ",", "{", "[") > maxJSONValues {
		return tree{}, fmt.Errorf("more than %d values", maxJSONValues)
	}
	var root any
	err := json.Unmarshal(text, &root)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return tree{}, fmt.Errorf("line %d: %w", 1+yamldoc.Count(text[:syntax.Offset], "\n"), err)
	}
	if err == nil && deeperThan(root, yamldoc.MaxDepth) {
		err = yamldoc.ErrTooDeep
	}
	return tree{root}, err
}

func deeperThan(v any, limit int) bool {
	if limit < 0 {
		return true
	}
	for _, child := range (tree{v}).fields() {
		if deeperThan(child, limit-1) {
			return true
		}
	}
	list, _ := v.([]any)
	for _, child := range list {
		if deeperThan(child, limit-1) {
			return true
		}
	}
	return false
}

func readYAML(text []byte, maxValues int) (tree, error) {
	documents, err := yamldoc.Parse(text, maxValues)
	if errors.Is(err, yamldoc.ErrTooLarge) {
		err = fmt.Errorf("YAML may be %v and %d values at most, with aliases expanded; JSON may be more",
			policy.Size(yamldoc.MaxSize), maxValues)
	}
	// Quoting the line shows up a tab or an odd space, which an editor would not.
	if bad, ok := errors.AsType[*yaml.LoadError](err); ok {
		if n, lines := bad.Mark.Line, bytes.SplitN(text, []byte("\n"), bad.Mark.Line+1); 0 < n && n <= len(lines) {
			err = fmt.Errorf("line %d: %s, at %+.60q", n, bad.Message, policy.Redact(string(lines[n-1])))
		}
	}
	var e expansion
	var roots []any
	for _, doc := range documents {
		roots = append(roots, e.expand(doc.Content[0]))
	}
	return tree{roots}, errors.Join(err, e.err)
}

// expansion turns nodes into a tree, and keeps the first fault. Scalars stay
// text, so quotes make no difference.
type expansion struct{ err error }

func (e *expansion) expand(n *yaml.Node) any {
	switch {
	case e.err != nil:
	case n.Kind == yaml.MappingNode:
		return e.mapping(n)
	case n.Kind == yaml.SequenceNode:
		list := []any{}
		for _, item := range n.Content {
			list = append(list, e.expand(item))
		}
		return list
	case n.ShortTag() != "!!null":
		return n.Value
	}
	return nil
}

func (e *expansion) mapping(n *yaml.Node) map[string]any {
	m := map[string]any{}
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := n.Content[i], e.expand(n.Content[i+1])
		if _, twice := m[key.Value]; twice && e.err == nil {
			e.err = fmt.Errorf("line %d: %s is there twice; keep one", key.Line, key.Value)
		}
		m[key.Value] = value
	}
	return m
}
