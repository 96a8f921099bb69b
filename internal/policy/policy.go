// Package policy reads the policy file, and classes a request by it.
package policy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"

	"go.yaml.in/yaml/v4"

	"plimsoll/internal/ledger"
)

// MaxFileSize is several times what a ConfigMap can hold.
const MaxFileSize = 4 << 20

// Policy is a checked policy file. It never changes, so it is safe to share.
type Policy struct {
	// Pools has the default pool first.
	Pools []*Pool

	priorityHeader  string
	priorityNames   map[string]ledger.Priority // in lower case
	defaultPriority ledger.Priority
}

// Default is the policy of an empty file.
func Default() *Policy {
	p, _ := Parse("", nil) // nothing to be wrong
	return p
}

// Load reads the file at path. An empty path gives the default policy.
func Load(path string) (*Policy, error) {
	if path == "" {
		return Default(), nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, MaxFileSize+1))
	if err != nil {
		return nil, err
	}
	return Parse(path, text)
}

// Parse checks a policy. The error has a line for each fault, which begins with name.
func Parse(name string, text []byte) (*Policy, error) {
	if len(text) > MaxFileSize {
		return nil, fmt.Errorf("%s: a policy may be %v at most", name, Size(MaxFileSize))
	}
	r := &reader{name: name, lines: map[string]int{}}
	var f file
	f.setDefaults()
	if root := r.document(text); root != nil {
		r.read(root, reflect.ValueOf(&f).Elem(), "")
	}
	p := &Policy{}
	p.setPriorities(r, f.Priority)
	p.setPools(r, f.Pools)
	if err := r.err(); err != nil {
		return nil, err
	}
	return p, nil
}

// document finds the one YAML document that says anything, or nil.
func (r *reader) document(text []byte) (root *yaml.Node) {
	loader, err := yaml.NewLoader(bytes.NewReader(text))
	for err == nil {
		var doc yaml.Node
		if err = loader.Load(&doc); err != nil || len(doc.Content) == 0 || doc.Content[0].ShortTag() == "!!null" {
			continue
		}
		if root != nil {
			r.faults = append(r.faults, fault{line: doc.Line, text: "a second document begins here; keep the policy in one"})
			break
		}
		root = doc.Content[0]
	}
	if err != nil && !errors.Is(err, io.EOF) {
		r.failYAML("", err)
	}
	return root
}
