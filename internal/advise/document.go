package advise

import (
	"math"

	"go.yaml.in/yaml/v4"

	"plimsoll/internal/yamldoc"
)

// document is a policy's text, open to changes that keep its order and comments.
type document struct{ root *yaml.Node }

// newDocument takes the text of a valid policy.
func newDocument(text string) (document, error) {
	documents, err := yamldoc.Parse([]byte(text), math.MaxInt)
	for _, doc := range documents {
		if root := doc.Content[0]; root.Kind == yaml.MappingNode {
			return document{deepCopy(root)}, nil
		}
	}
	return document{&yaml.Node{Kind: yaml.MappingNode}}, err
}

// deepCopy gives each use of an alias its own nodes, so that a change to one pool reaches no other.
func deepCopy(n *yaml.Node) *yaml.Node {
	out := *n
	out.Anchor, out.Content = "", nil
	for _, child := range n.Content {
		out.Content = append(out.Content, deepCopy(child))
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
