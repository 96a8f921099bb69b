package policy

import (
	"slices"
	"strings"
)

// index finds the few rules that could match a request, so that the cost does not
// grow with their number. Each rule is filed under one of its conditions.
type index struct {
	byPath, byPrefix, bySegment, byHost, byHostSuffix, byRoute map[string][]*Rule
	byHeader                                                   map[field][]*Rule
	others                                                     []*Rule
	longestPrefix, longestSuffix                               int
}

func fileUnder[K comparable](m *map[K][]*Rule, key K, rule *Rule) {
	if *m == nil {
		*m = map[K][]*Rule{}
	}
	(*m)[key] = append((*m)[key], rule)
}

// add files a rule under the first of its conditions that can be looked up. It must be called in the rules' order.
func (x *index) add(rule *Rule) {
	m := &rule.match
	var prefixes []string
	for _, p := range m.Prefix {
		prefixes = append(prefixes, strings.TrimSuffix(p.normal, "/"))
	}
	if len(prefixes) == 0 {
		for _, p := range m.Regex {
			prefixes = append(prefixes, p.directory())
		}
	}
	exact := slices.IndexFunc(m.fields, func(f fieldMatch) bool { return f.isExact() })
	switch {
	case len(m.Route) > 0:
		for _, route := range m.Route {
			fileUnder(&x.byRoute, string(route), rule)
		}
	case len(m.Path) > 0:
		for _, p := range m.Path {
			fileUnder(&x.byPath, p.normal, rule)
		}
	case !anyOf(m.Regex, func(p pattern) bool { return p.segment() == "" }): // there are some, and each has a segment
		for _, p := range m.Regex {
			fileUnder(&x.bySegment, p.segment(), rule)
		}
	case !anyOf(prefixes, func(p string) bool { return p == "" }): // there are some, and none is the root
		for _, p := range prefixes {
			fileUnder(&x.byPrefix, p, rule)
			x.longestPrefix = max(x.longestPrefix, len(p))
		}
	case len(m.Host) > 0:
		for _, host := range m.Host {
			if suffix, isWildcard := host.suffix(); isWildcard {
				fileUnder(&x.byHostSuffix, suffix, rule)
				x.longestSuffix = max(x.longestSuffix, len(suffix))
			} else {
				fileUnder(&x.byHost, string(host), rule)
			}
		}
	case exact >= 0:
		for _, value := range m.fields[exact].values {
			fileUnder(&x.byHeader, field{m.fields[exact].name, value.example()}, rule)
		}
	default:
		x.others = append(x.others, rule)
	}
}

// first finds the earliest rule that could match t and is accepted.
func (x *index) first(t *target, accept func(*Rule) bool) (best *Rule) {
	try := func(rules []*Rule) {
		for _, rule := range rules {
			if best != nil && rule.position >= best.position {
				return
			}
			if accept(rule) {
				best = rule
			}
		}
	}
	try(x.byRoute[t.Route])
	try(x.byPath[t.path])
	for end := 1; end <= min(len(t.path), x.longestPrefix); end++ {
		if end == len(t.path) || t.path[end] == '/' {
			try(x.byPrefix[t.path[:end]])
		}
	}
	if len(x.bySegment) > 0 {
		tried := make([]string, 0, 4) // so that a client cannot multiply the work by repeating a segment
		for segment := range strings.SplitSeq(t.path, "/") {
			if rules := x.bySegment[segment]; rules != nil && !slices.Contains(tried, segment) {
				tried = append(tried, segment)
				try(rules)
			}
		}
	}
	try(x.byHost[string(t.host)])
	for start := max(len(t.host)-x.longestSuffix, 0); start < len(t.host); start++ {
		if t.host[start] == '.' {
			try(x.byHostSuffix[string(t.host[start:])])
		}
	}
	for _, h := range t.fields {
		try(x.byHeader[h])
	}
	try(x.others)
	return best
}
