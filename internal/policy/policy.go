// Package policy reads the policy file, and classes a request by it.
//
// [Parse] reads the YAML into the types of file.go, checks them, and builds a [Policy]. As it
// goes, it registers the headers, claims and attributes that the policy depends on. For each
// request, a front end copies just those into a [Request], with [Policy.CopyHeader] and the
// like. [Policy.Classify] then finds the request's rule, pool, priority, tenant and weight.
package policy

import (
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"

	"go.yaml.in/yaml/v4"

	"plimsoll/internal/yamldoc"
)

// MaxFileSize is several times what a ConfigMap can hold.
const MaxFileSize = 4 << 20

// maxValues bounds what aliases can expand to.
const maxValues = 500_000

// Policy is a checked policy file. It never changes, so it is safe to share.
type Policy struct {
	// Shadow is true if every pool is in shadow mode. ShadowByDefault is the mode of a pool that has none of its own.
	Shadow, ShadowByDefault bool
	// WatchBodies lets the server ask Envoy for the chunks of a body.
	WatchBodies bool
	// ChoseWatching is true if the file has that key, rather than leave it to the default.
	ChoseWatching bool
	// Pools has the default pool first, and then the others by name.
	Pools []*Pool
	Reads Reads
	Fleet Fleet // with no URL if there is none
	// Text is the file as it was written.
	Text string

	empty       bool // the file says nothing
	priority    priorities
	tenant      tenants
	rules       []*Rule
	defaultRule *Rule // for a request that matches none of the rules
	index       index

	// These map each registered header and query parameter to the name of its field in a
	// Request. Requests share those strings, and so need not allocate a name.
	headerNames, queryNames map[string]string
	headerLengths           uint64 // the lengthBit of each name in headerNames
}

// Default is the policy when there is no file.
func Default() *Policy {
	p, _ := Parse("", nil) // empty text cannot fail
	return p
}

// Load reads the file at path. An empty path gives the default policy.
func Load(path string) (*Policy, error) {
	if path == "" {
		return Default(), nil
	}
	text, err := Read(path)
	if err != nil {
		return nil, err
	}
	return ParseFile(path, text)
}

// ParseFile is Parse for the text of the file at path, if there is a path. It refuses an
// empty file, which is far more often a write gone wrong than a wish for the defaults.
func ParseFile(path string, text []byte) (*Policy, error) {
	p, err := Parse(path, text)
	if err == nil && p.empty && path != "" {
		return nil, fmt.Errorf("%s is empty; write {} for the defaults", path)
	}
	return p, err
}

// Read returns a file's text. It stops one byte past MaxFileSize, which is enough for Parse to refuse it.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, MaxFileSize+1))
}

// Parse checks a policy. The error has a line for each fault, which begins with name.
func Parse(name string, text []byte) (*Policy, error) {
	if len(text) > MaxFileSize {
		return nil, fmt.Errorf("%s: a policy may be %v at most", name, Size(MaxFileSize))
	}
	r := &reader{name: name, text: text, lines: map[string]int{}, empty: map[string]bool{}}
	var f file
	f.setDefaults()
	root := r.document()
	if root != nil {
		r.read(root, reflect.ValueOf(&f).Elem(), "")
	}
	p := &Policy{
		ShadowByDefault: f.Mode == shadowMode,
		WatchBodies:     bool(f.WatchBodies),
		ChoseWatching:   r.has("watch_bodies"),
		Text:            string(text),
		empty:           root == nil,
		queryNames:      map[string]string{},
		headerNames:     map[string]string{},
	}
	p.setPriorities(r, f.Priority)
	p.setTenants(r, f.Tenant)
	p.setPools(r, &f)
	p.setFleet(r, f.Fleet)
	p.setRules(r, f.Rules)
	p.markPossible()
	for _, pool := range p.Pools {
		pool.setThresholds(r, f.Pools[pool.Name].Thresholds)
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	return p, nil
}

// document returns the root of the file's one non-empty YAML document, or nil if there is none.
func (r *reader) document() (root *yaml.Node) {
	documents, err := yamldoc.Parse(r.text, maxValues)
	if errors.Is(err, yamldoc.ErrTooLarge) {
		r.failf("", "more than %d values or %v, with aliases expanded", maxValues, Size(yamldoc.MaxSize))
	} else if err != nil {
		r.failYAML("", err)
	}
	for _, doc := range documents {
		if doc.Content[0].ShortTag() == "!!null" {
			continue
		}
		if root != nil {
			r.faults = append(r.faults, fault{line: doc.Line, text: "a second document begins here; keep the policy in one"})
			break
		}
		root = doc.Content[0]
	}
	return root
}
