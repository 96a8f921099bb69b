package envoyconf

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A tree is a map[string]any, a []any, a scalar or nothing. Looking into what is not
// there gives nothing, as with protobuf's getters.
type tree struct{ v any }

func (t tree) exists() bool { return t.v != nil }

func (t tree) fields() map[string]any {
	m, _ := t.v.(map[string]any)
	return m
}

func (t tree) keys() []string { return slices.Sorted(maps.Keys(t.fields())) }

// get follows field names, which it finds in snake_case or camelCase.
func (t tree) get(path ...string) tree {
	for _, name := range path {
		m := t.fields()
		if t.v = m[name]; t.v == nil && m != nil {
			t.v = m[camel(name)]
		}
	}
	return t
}

func camel(name string) string {
	words := strings.Split(name, "_")
	for i, word := range words[1:] {
		if word != "" {
			words[i+1] = strings.ToUpper(word[:1]) + word[1:]
		}
	}
	return strings.Join(words, "")
}

// items gives a list's values. It treats a single value as a list of one, as Envoy does.
func (t tree) items() (items []tree) {
	list, ok := t.v.([]any)
	if !ok && t.exists() {
		return []tree{t}
	}
	for _, v := range list {
		items = append(items, tree{v})
	}
	return items
}

// children gives the values in a list or a map.
func (t tree) children() (children []tree) {
	if _, ok := t.v.([]any); ok {
		return t.items()
	}
	for _, key := range t.keys() {
		children = append(children, tree{t.fields()[key]})
	}
	return children
}

func (t tree) text() string {
	switch v := t.v.(type) {
	case string:
		return v
	case bool:
		return strconv.FormatBool(v)
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	}
	return ""
}

func (t tree) texts() (texts []string) {
	for _, item := range t.items() {
		texts = append(texts, item.text())
	}
	return texts
}

func (t tree) name() string { return t.get("name").text() }

// label is for messages: t's name, or else its position, given its index i.
func (t tree) label(i int) string { return cmp.Or(t.name(), "#"+strconv.Itoa(i+1)) }

// unwrapped gives x for a protobuf wrapper that is written in its long form, {value: x}.
func (t tree) unwrapped() tree {
	if t.fields() != nil {
		return t.get("value")
	}
	return t
}

// isTrue knows the spellings of YAML 1.1, which Envoy and kubectl read.
func (t tree) isTrue() bool {
	return slices.Contains([]string{"true", "yes", "on", "y"}, strings.ToLower(t.unwrapped().text()))
}

// isEnum reports whether an enum has the value with this name and number. It may be written as either, and is 0 if left out.
func (t tree) isEnum(name string, number float64) bool {
	return strings.EqualFold(t.text(), name) || t.number(-1) == number || !t.exists() && number == 0
}

func (t tree) number(otherwise float64) float64 {
	if n, err := strconv.ParseFloat(t.unwrapped().text(), 64); err == nil {
		return n
	}
	return otherwise
}

func (t tree) duration(otherwise time.Duration) time.Duration {
	if t.fields() != nil {
		return time.Duration(t.get("seconds").number(0)*float64(time.Second) + t.get("nanos").number(0))
	}
	if d, err := time.ParseDuration(t.text()); err == nil {
		return d
	}
	return otherwise
}

// unpack gives the type and the fields of an Any, or of the TypedStruct in it.
func (t tree) unpack() (typeName string, fields tree) {
	url := t.get("@type").text()
	if strings.HasSuffix(url, ".TypedStruct") {
		url, t = t.get("type_url").text(), t.get("value")
	}
	return url[strings.LastIndex(url, "/")+1:], t
}
