// Package yamldoc parses YAML within limits, and resolves its aliases and merge keys.
package yamldoc

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
)

// The limits, with aliases expanded, that are the same for every file.
const (
	MaxDepth = 200
	MaxSize  = 16 << 20
)

// The errors for passing a limit.
var (
	ErrTooDeep  = fmt.Errorf("nested more than %d deep", MaxDepth)
	ErrTooLarge = errors.New("too large")
)

// Parse returns the documents in text, which may hold maxValues between them.
// What an alias names is shared by all its uses. It refuses an invisible character in a key or an unquoted value.
func Parse(text []byte, maxValues int) (documents []*yaml.Node, err error) {
	// Counting punctuation and lines estimates the number of values, before a tree is built.
	if len(text) > MaxSize || max(Count(text, ",", "{", "[", ": ", "- ", "? "), Count(text, "\n"), Count(text, "\r")) > maxValues {
		return nil, ErrTooLarge
	}
	left := budget{maxValues, MaxSize}
	loader, err := yaml.NewLoader(bytes.NewReader(text), yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthFunc(
		func(depth int, _ *yaml.DepthContext) error { return checkDepth(depth) }))))
	for err == nil {
		doc := &yaml.Node{}
		err = loader.Load(doc)
		if err == nil && len(doc.Content) > 0 {
			documents = append(documents, doc)
			err = left.spend(doc, -1) // the document node only wraps the root, whose depth is 0
		}
	}
	if bad, ok := errors.AsType[*yaml.LoadError](err); ok {
		return nil, cmp.Or(invisibleError(text, 1, bad.Mark.Line), err)
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	for _, doc := range documents {
		if n := firstInvisible(doc); n != nil {
			if err := invisibleError(text, n.Line, math.MaxInt); err != nil {
				return nil, err
			}
		}
		if err := resolve(doc); err != nil {
			return nil, err
		}
	}
	return documents, nil
}

// Count adds up the occurrences of each mark. It lets a caller refuse a file with too many values without parsing it.
func Count(text []byte, marks ...string) (n int) {
	for _, mark := range marks {
		n += bytes.Count(text, []byte(mark))
	}
	return n
}

func checkDepth(depth int) error {
	if depth > MaxDepth {
		return ErrTooDeep
	}
	return nil
}

// A budget is how many more values, and bytes of text, a file may expand to.
type budget struct{ values, size int }

// spend takes n and everything under it from the budget. An aliased node is charged at each use.
func (b *budget) spend(n *yaml.Node, depth int) error {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	values := len(n.Content)
	if n.Kind == yaml.MappingNode {
		values /= 2
	}
	b.values -= values
	b.size -= len(n.Value)
	if b.values < 0 || b.size < 0 {
		return ErrTooLarge
	}
	err := checkDepth(depth)
	for i := 0; err == nil && i < len(n.Content); i++ {
		err = b.spend(n.Content[i], depth+1)
	}
	return err
}
