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

func (v valueMatch) covers(narrow valueMatch) bool {
	return v == narrow || v.exact == "" && v.matches(narrow.example())
}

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

// isExact reports that it lists every value that matches.
func (f *fieldMatch) isExact() bool {
	return len(f.values) > 0 && !slices.ContainsFunc(f.values, func(v valueMatch) bool { return v.exact == "" })
}

// fieldMatches reads the conditions under at. Read gives the name of the field for each key.
func fieldMatches(r *reader, at string, written map[string][]valueMatch, read func(key string) (string, error)) (all []fieldMatch) {
	for _, key := range slices.Sorted(maps.Keys(written)) {
		values := written[key]
		name, err := read(key)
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

func (p *Policy) readHeaderNamed(key string) (string, error) {
	var name headerName
	err := name.UnmarshalText([]byte(key))
	return p.readHeader(name), err
}

// queryMark keeps parameters apart from headers, as claimMark does claims.
const queryMark = "parameter "

func (p *Policy) readParameter(key string) (string, error) {
	p.queryNames[key] = queryMark + key
	return p.queryNames[key], new(text).UnmarshalText([]byte(key))
}

// noteQuery copies the parameters that the policy reads. One with no = has an empty value.
func (p *Policy) noteQuery(req *Request) {
	_, query, _ := strings.Cut(req.Path, "?")
	for pair := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(pair, "=")
		if known, ok := p.queryNames[unescape(name)]; ok {
			req.headers = append(req.headers, field{known, unescape(value)})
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

// falsePatterns names the conditions with a value that its writer may have meant as a wildcard or an expression.
func (m *matcher) falsePatterns() (names []string) {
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
