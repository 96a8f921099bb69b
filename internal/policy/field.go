package policy

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// A valueMatch is written as the exact value, or as {prefix: ...}.
type valueMatch struct {
	Prefix spacedText `yaml:"prefix" jsonschema_description:"How the value begins."`
	exact  text
}

// spacedText keeps the spaces at its ends, as in "Bearer ".
type spacedText struct{ text }

func (v valueMatch) matches(value string) bool {
	if v.exact != "" {
		return value == string(v.exact)
	}
	return strings.HasPrefix(value, string(v.Prefix.text))
}

// covers reports whether v matches every value that narrow does.
func (v valueMatch) covers(narrow valueMatch) bool {
	return v == narrow || v.exact == "" && v.matches(narrow.example())
}

// example is a value that v matches: the exact value or the prefix, whichever is set.
func (v valueMatch) example() string { return string(v.exact + v.Prefix.text) }

// A fieldMatch is a condition on a header or a query parameter.
type fieldMatch struct {
	name   string       // of the field in a Request
	values []valueMatch // none for any
}

func (f *fieldMatch) matches(fields []field) bool {
	return slices.ContainsFunc(fields, func(has field) bool {
		return has.name == f.name && anyOf(f.values, func(v valueMatch) bool { return v.matches(has.value) })
	})
}

// isExact reports whether f has only exact values, so that a rule can be indexed by them.
func (f *fieldMatch) isExact() bool {
	return len(f.values) > 0 && !slices.ContainsFunc(f.values, func(v valueMatch) bool { return v.exact == "" })
}

// fieldMatches builds the conditions that are written under at. It calls register for each key, to get its field's name.
func fieldMatches(r *reader, at string, written map[string][]valueMatch, register func(key string) (string, error)) (all []fieldMatch) {
	for _, key := range slices.Sorted(maps.Keys(written)) {
		values := written[key]
		name, err := register(key)
		if err != nil {
			r.failf(at+"."+key, "%v", err)
		} else if len(values) == 0 || slices.Contains(values, valueMatch{}) && !r.failedUnder(at+"."+key) {
			r.failf(at+"."+key, `needs a value, {prefix: ...}, or "*" for any`)
		}
		if slices.Contains(values, valueMatch{exact: "*"}) {
			values = nil
		}
		all = append(all, fieldMatch{name, values})
	}
	return all
}

func (p *Policy) registerHeaderKey(key string) (string, error) {
	var name headerName
	err := name.UnmarshalText([]byte(key))
	return p.registerHeader(name), err
}

// queryPrefix begins the name of a query parameter's field, so that no header can pass for one.
const queryPrefix = "parameter "

func (p *Policy) registerParameter(key string) (string, error) {
	p.queryNames[key] = queryPrefix + key
	return p.queryNames[key], new(text).UnmarshalText([]byte(key))
}

// copyQuery copies the parameters that the policy reads. One with no = has an empty value.
func (p *Policy) copyQuery(req *Request) {
	_, query, _ := strings.Cut(req.Path, "?")
	for pair := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(pair, "=")
		if known, ok := p.queryNames[unescape(name)]; ok {
			req.fields = append(req.fields, field{known, unescape(value)})
		}
	}
}

// unescape leaves text with a broken escape as it is.
func unescape(text string) string {
	if plain, err := url.QueryUnescape(text); err == nil {
		return plain
	}
	return text
}

var likeAPattern = regexp.MustCompile(`\*|^\^|\$$|\(.*\|.*\)|\[.+-.+\]|\.\+|\\[dw.]`)

// patternLookalikes names the conditions whose value is matched literally, but was probably meant as a wildcard or a regular expression.
func (m *matcher) patternLookalikes() (names []string) {
	for _, f := range m.fields {
		if slices.ContainsFunc(f.values, func(v valueMatch) bool { return likeAPattern.MatchString(v.example()) }) {
			names = append(names, f.name)
		}
	}
	if slices.ContainsFunc(m.Route, func(route text) bool { return likeAPattern.MatchString(string(route)) }) {
		names = append(names, "route")
	}
	return names
}
