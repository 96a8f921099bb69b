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
	if len(text) > MaxSize || max(Count(text, ",", "{", "[", ": ", "- ", "? "), Count(text, "\n"), Count(text, "\r")) > maxValues {
		return nil, ErrTooLarge
	}
	left := budget{maxValues, MaxSize}
	loader, err := yaml.NewLoader(bytes.NewReader(text), yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthFunc(
		func(depth int, _ *yaml.DepthContext) error { return checkDepth(depth) }))))
	for err == nil {
		doc := &yaml.Node{}
		if err = loader.Load(doc); err == nil && len(doc.Content) > 0 {
			documents, err = append(documents, doc), left.spend(doc, -1)
		}
	}
	if bad, ok := errors.AsType[*yaml.LoadError](err); ok {
		return nil, cmp.Or(blameInvisible(text, 1, bad.Mark.Line), err)
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	for _, doc := range documents {
		if n := firstInvisible(doc); n != nil {
			if err := blameInvisible(text, n.Line, math.MaxInt); err != nil {
				return nil, err
			}
		}
		if err := resolve(doc); err != nil {
			return nil, err
		}
	}
	return documents, nil
}

// Count is for a quick estimate, to refuse a file before its tree takes the memory.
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

type budget struct{ values, size int }

func (b *budget) spend(n *yaml.Node, depth int) error {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	values := len(n.Content)
	if n.Kind == yaml.MappingNode {
		values /= 2
	}
	if b.values, b.size = b.values-values, b.size-len(n.Value); b.values < 0 || b.size < 0 {
		return ErrTooLarge
	}
	err := checkDepth(depth)
	for i := 0; err == nil && i < len(n.Content); i++ {
		err = b.spend(n.Content[i], depth+1)
	}
	return err
}
