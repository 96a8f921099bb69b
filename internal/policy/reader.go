package policy

import (
	"bytes"
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// reader fills the file's types from YAML nodes. It remembers each key's line and
// carries on past a fault, so that one run reports them all.
type reader struct {
	name         string
	text         []byte
	lines        map[string]int  // by path, such as pools.default.bytes
	empty        map[string]bool // keys with nothing under them
	faults       []fault
	patternsSize int // the instructions in all the regular expressions so far
}

type fault struct {
	line       int
	path, text string
}

func (r *reader) has(path string) bool { return r.lines[path] > 0 }

// failf reports a fault at path. Only a path's first fault is kept, since later ones usually follow from it.
// A key that is not in the file gets the line of its nearest parent that is.
func (r *reader) failf(path, format string, args ...any) {
	if r.failed(path) {
		return
	}
	line := r.lines[path]
	for parent := path; line == 0 && parent != ""; line = r.lines[parent] {
		parent = parent[:max(strings.LastIndexAny(parent, ".["), 0)]
	}
	r.faults = append(r.faults, fault{max(line, 1), path, fmt.Sprintf(format, args...)})
}

func (r *reader) atMostOne(parent string, keys ...string) {
	given := slices.DeleteFunc(keys, func(key string) bool { return !r.has(parent + "." + key) })
	if len(given) > 1 {
		r.failf(parent+"."+given[1], "cannot go with %s; keep one", given[0])
	}
}

// needOne reports any of the dependents that is given without one of the keys.
func (r *reader) needOne(parent string, dependents []string, keys ...string) {
	given := func(key string) bool { return r.has(parent + "." + key) }
	for _, key := range dependents {
		if given(key) && !slices.ContainsFunc(keys, given) {
			r.failf(parent+"."+key, "has nothing to apply to; add %s.%s", parent, strings.Join(keys, " or "))
		}
	}
}

// maxFaults is more than anyone reads.
const maxFaults = 100

// failed reports whether path has a fault already, or the file has too many to take more.
func (r *reader) failed(path string) bool {
	return len(r.faults) >= maxFaults || slices.ContainsFunc(r.faults, func(f fault) bool { return f.path == path })
}

// failedUnder reports whether any item of the list at path has a fault.
func (r *reader) failedUnder(path string) bool {
	return slices.ContainsFunc(r.faults, func(f fault) bool { return strings.HasPrefix(f.path, path+"[") })
}

func (r *reader) failYAML(path string, err error) {
	all := &yaml.LoadErrors{}
	if !errors.As(err, &all) {
		one := &yaml.LoadError{Message: err.Error()}
		errors.As(err, &one)
		all.Errors = append(all.Errors, one)
	}
	for _, e := range all.Errors {
		text := strings.TrimSpace(e.Message + " " + e.ContextMsg)
		// Quoting the line shows up a tab or an odd space, which an editor would not.
		lines := bytes.SplitN(r.text, []byte("\n"), e.Mark.Line+1)
		if path == "" && 0 < e.Mark.Line && e.Mark.Line <= len(lines) {
			text += fmt.Sprintf(", at %+.60q", Redact(string(lines[e.Mark.Line-1])))
		}
		r.faults = append(r.faults, fault{max(e.Mark.Line, 1), path, text})
	}
}

func (r *reader) err() error {
	slices.SortStableFunc(r.faults, func(a, b fault) int { return cmp.Compare(a.line, b.line) })
	var errs []error
	for _, f := range r.faults {
		errs = append(errs, fmt.Errorf("%s:%d: %s", r.name, f.line, strings.TrimPrefix(f.path+": "+f.text, ": ")))
	}
	return errors.Join(errs...)
}

// read fills out from n. A type with UnmarshalText takes a single value, a slice takes a list, and a struct or map takes a mapping.
func (r *reader) read(n *yaml.Node, out reflect.Value, path string) {
	if d, ok := out.Addr().Interface().(interface{ setDefaults() }); ok {
		d.setDefaults()
	}
	if v, ok := out.Addr().Interface().(*valueMatch); ok && n.Kind != yaml.MappingNode {
		out = reflect.ValueOf(&v.exact).Elem()
	}
	null := n.ShortTag() == "!!null"
	switch value, isText := out.Addr().Interface().(encoding.TextUnmarshaler); {
	case isText && (null || n.Kind != yaml.ScalarNode):
		r.failf(path, "needs a single value: %v", value.UnmarshalText(nil))
	case isText && r.patternsSize > maxPatternsSize:
		r.failf("", "the regular expressions are too large together; use fewer, or prefix")
	case isText:
		written := n.Value
		if _, spaced := value.(*spacedText); !spaced {
			written = strings.TrimSpace(written)
		}
		_, mayHoldPassword := value.(*storeURL)
		if err := value.UnmarshalText([]byte(written)); err != nil && mayHoldPassword {
			r.failf(path, "%v", err)
		} else if err != nil {
			r.failf(path, "cannot be %.80q: %v", Redact(n.Value), err)
		}
		if p, ok := value.(*pattern); ok {
			r.patternsSize += p.size
		}
	case null:
		r.empty[path] = true
	case out.Kind() == reflect.Slice:
		r.readList(n, out, path)
	case n.Kind != yaml.MappingNode:
		r.failf(path, "needs keys and values under it, written as `key: value`%s", knownKeys(out.Type()))
	default:
		r.readMapping(n, out, path)
	}
}

// readList takes a lone value as a list of one.
func (r *reader) readList(n *yaml.Node, out reflect.Value, path string) {
	items := []*yaml.Node{n}
	if n.Kind == yaml.SequenceNode {
		items = n.Content
	}
	out.Set(reflect.MakeSlice(out.Type(), len(items), len(items)))
	for i, item := range items {
		at := fmt.Sprintf("%s[%d]", path, i)
		r.lines[at] = item.Line
		r.read(item, out.Index(i), at)
	}
}

func (r *reader) readMapping(n *yaml.Node, out reflect.Value, path string) {
	entries, keyLines := map[string]*yaml.Node{}, map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := pair[0]
		if key.Kind != yaml.ScalarNode {
			r.faults = append(r.faults, fault{key.Line, path, "a key must be a single value"})
			return
		}
		if first := keyLines[key.Value]; first > 0 && !r.failed(path) {
			r.faults = append(r.faults, fault{key.Line, path, fmt.Sprintf("%q is on line %d already; keep one", key.Value, first)})
		}
		entries[key.Value], keyLines[key.Value] = pair[1], key.Line
	}
	if out.Kind() == reflect.Map {
		out.Set(reflect.MakeMap(out.Type()))
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		value, at := entries[key], strings.TrimPrefix(path+"."+key, ".")
		r.lines[at] = keyLines[key]
		if out.Kind() == reflect.Map {
			element := reflect.New(out.Type().Elem()).Elem()
			r.read(value, element, at)
			out.SetMapIndex(reflect.ValueOf(key), element)
		} else if i := slices.Index(keysOf(out.Type()), key); i >= 0 {
			r.read(value, out.Field(i), at)
		} else {
			r.failf(at, "unknown key%s", knownKeys(out.Type()))
		}
	}
}

func keysOf(t reflect.Type) (keys []string) {
	for field := range t.Fields() {
		if field.IsExported() {
			keys = append(keys, field.Tag.Get("yaml"))
		}
	}
	return keys
}

func knownKeys(t reflect.Type) string {
	if t.Kind() != reflect.Struct {
		return ""
	}
	return "; the keys here are " + strings.Join(keysOf(t), ", ")
}
