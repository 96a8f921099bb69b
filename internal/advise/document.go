package advise

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"go.yaml.in/yaml/v4"
)

// document is a policy's text, open to changes that keep its order and comments.
type document struct{ root *yaml.Node }

// newDocument takes the text of a valid policy.
func newDocument(text string) (document, error) {
	loader, err := yaml.NewLoader(bytes.NewReader([]byte(text)))
	for err == nil {
		var doc yaml.Node
		if err = loader.Load(&doc); err == nil && len(doc.Content) > 0 && doc.Content[0].Kind == yaml.MappingNode {
			return document{expand(doc.Content[0])}, nil
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return document{&yaml.Node{Kind: yaml.MappingNode}}, err
}

// expand copies a node with its aliases and merges written out, so that a change to
// one pool reaches no other.
func expand(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return expand(n.Alias)
	}
	out := *n
	out.Anchor, out.Content = "", nil
	for _, child := range n.Content {
		out.Content = append(out.Content, expand(child))
	}
	if i := keyIndex(&out, "<<"); i >= 0 {
		sources := out.Content[i+1 : i+2]
		if sources[0].Kind == yaml.SequenceNode {
			sources = sources[0].Content
		}
		out.Content = slices.Concat(out.Content[:i], out.Content[i+2:])
		for _, source := range sources {
			for pair := range slices.Chunk(source.Content, 2) {
				if keyIndex(&out, pair[0].Value) < 0 {
					out.Content = append(out.Content, pair...)
				}
			}
		}
	}
	return &out
}

func keyIndex(n *yaml.Node, key string) int {
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		if n.Content[i].Value == key {
			return i
		}
	}
	return -1
}

func (d document) set(value, comment string, path ...string) {
	n := d.root
	for _, key := range path {
		if n.Kind != yaml.MappingNode {
			*n = yaml.Node{Kind: yaml.MappingNode}
		}
		n.Style = 0 // a comment needs a line of its own
		if keyIndex(n, key) < 0 {
			n.Content = append(n.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: key}, &yaml.Node{})
		}
		n = n.Content[keyIndex(n, key)+1]
	}
	*n = yaml.Node{Kind: yaml.ScalarNode, Value: value, LineComment: "# " + comment}
}

func (d document) text() ([]byte, error) {
	return yaml.Dump(d.root, yaml.WithLineWidth(-1), yaml.WithCompactSeqIndent(false))
}
