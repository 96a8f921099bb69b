package policy

import (
	"errors"
	"net"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

type method string

func (m *method) UnmarshalText(t []byte) error {
	*m = method(strings.ToUpper(string(t)))
	if !httpguts.ValidHeaderFieldName(string(t)) || *m == "*" {
		return errors.New("write a method such as GET, or a list such as [PUT, POST]")
	}
	return nil
}

// A hostName in a rule may begin with "*.", for any host under the rest.
type hostName string

func (h *hostName) UnmarshalText(t []byte) error {
	name := strings.TrimPrefix(string(t), "*.")
	if _, _, err := net.SplitHostPort(name); err == nil || strings.Trim(name, ".") == "" || strings.ContainsAny(name, "*/ ,") {
		return errors.New(`write a host name with no scheme or port; a wildcard can only come first, as in "*.example.com"`)
	}
	*h = hostOf(string(t))
	return nil
}

// suffix is what a host must end in, from its dot on, if h is a wildcard.
func (h hostName) suffix() (_ string, isWildcard bool) { return strings.CutPrefix(string(h), "*") }

func (h hostName) covers(host hostName) bool {
	suffix, isWildcard := h.suffix()
	return h == host || isWildcard && strings.HasSuffix(string(host), suffix)
}

func hostOf(authority string) hostName {
	if strings.Contains(authority, ":") {
		if host, _, err := net.SplitHostPort(authority); err == nil {
			authority = host
		}
	}
	return hostName(strings.ToLower(strings.Trim(authority, "[].")))
}

// matcher is a rule's conditions.
type matcher struct {
	matchFile
	fields []fieldMatch
}

func (p *Policy) newMatcher(r *reader, at string, f matchFile) matcher {
	m := matcher{matchFile: f}
	for key, length := range map[string]int{
		"path": len(f.Path), "prefix": len(f.Prefix), "regex": len(f.Regex), "method": len(f.Method),
		"host": len(f.Host), "headers": len(f.Headers), "query": len(f.Query), "route": len(f.Route), "source": len(f.Source),
	} {
		if length == 0 && r.has(at+"."+key) {
			r.failf(at+"."+key, "is empty; give it a value or remove it")
		}
	}
	if r.empty[at] {
		r.failf(at, "is empty, perhaps for want of indenting; write {} to match everything")
	}
	m.fields = append(fieldMatches(r, at+".headers", f.Headers, p.registerHeaderKey), fieldMatches(r, at+".query", f.Query, p.registerParameter)...)
	for _, s := range f.Source {
		p.Reads.Attributes |= s.reads()
	}
	if len(f.Route) > 0 {
		p.Reads.Attributes |= Route
	}
	p.Reads.Host = p.Reads.Host || len(f.Host) > 0
	return m
}

// target is a request in the form that rules compare.
type target struct {
	*Request
	// sent is the path as the client wrote it, without the query, and path is its normal form.
	sent, path string
	host       hostName
}

func newTarget(req *Request) target {
	sent := cutQuery(req.Path)
	return target{req, sent, normalize(sent), hostOf(req.Host)}
}

// anyOf reports whether holds is true of any item. An empty list is no condition, so it gives true.
func anyOf[T any](list []T, holds func(T) bool) bool {
	return len(list) == 0 || slices.ContainsFunc(list, holds)
}

func among[T comparable](list []T, value T) bool {
	return len(list) == 0 || slices.Contains(list, value)
}

func (m *matcher) matches(t *target) bool {
	if !among(m.Method, method(t.Method)) || !anyOf(m.Host, func(h hostName) bool { return h.covers(t.host) }) || !among(m.Route, text(t.Route)) {
		return false
	}
	for i := range m.fields {
		if !m.fields[i].matches(t.fields) {
			return false
		}
	}
	return anyOf(m.Source, func(s source) bool { return s.matches(t.Request) }) &&
		anyOf(m.Path, func(p urlPath) bool { return p.normal == t.path }) &&
		anyOf(m.Prefix, func(p urlPath) bool { return hasPathPrefix(t.path, p.normal) }) &&
		anyOf(m.Regex, func(p pattern) bool {
			return p.matches(t.path) || strings.HasSuffix(t.sent, "/") && p.matches(t.path+"/")
		})
}

// matchesAsSent is the further test for a rule that exempts a request or raises its priority.
// The service may read an odd spelling as some other path, which should not get that privilege.
func (m *matcher) matchesAsSent(t *target) bool {
	return anyOf(m.Path, func(p urlPath) bool { return p.written == t.sent }) &&
		anyOf(m.Prefix, func(p urlPath) bool { return hasPathPrefix(t.sent, p.written) }) &&
		anyOf(m.Regex, func(p pattern) bool { return p.matches(t.sent) })
}

// covers reports that m is sure to match whatever later does.
func (m *matcher) covers(later *matcher) bool {
	for _, want := range m.fields {
		if !slices.ContainsFunc(later.fields, func(f fieldMatch) bool {
			return f.name == want.name && coversAll(want.values, f.values, valueMatch.covers)
		}) {
			return false
		}
	}
	isUnder := func(prefix urlPath, p string) bool { return hasPathPrefix(p, prefix.normal) }
	return includes(m.Method, later.Method) && coversAll(m.Host, later.Host, hostName.covers) && includes(m.Route, later.Route) &&
		coversAll(m.Source, later.Source, source.covers) &&
		coversAll(m.Path, later.Path, func(a, b urlPath) bool { return a.normal == b.normal }) &&
		(anyOf(m.Prefix, func(p urlPath) bool { return p.normal == "/" }) ||
			coversAll(m.Prefix, slices.Concat(later.Path, later.Prefix), func(a, b urlPath) bool { return isUnder(a, b.normal) }) ||
			coversAll(m.Prefix, later.Regex, func(a urlPath, b pattern) bool { return isUnder(a, b.directory()) })) &&
		(coversAll(m.Regex, later.Path, func(a pattern, b urlPath) bool { return a.matches(b.normal) }) ||
			coversAll(m.Regex, later.Regex, func(a, b pattern) bool { return a.re.String() == b.re.String() }))
}

// coversAll reports that each of narrow falls under one of wide. An empty list is no condition.
func coversAll[W, N any](wide []W, narrow []N, covers func(W, N) bool) bool {
	return len(wide) == 0 || len(narrow) > 0 && !slices.ContainsFunc(narrow, func(n N) bool {
		return !slices.ContainsFunc(wide, func(w W) bool { return covers(w, n) })
	})
}

func includes[T comparable](wide, narrow []T) bool {
	return coversAll(wide, narrow, func(a, b T) bool { return a == b })
}
