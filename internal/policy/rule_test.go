package policy

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/code"

	"plimsoll/internal/ledger"
)

const spellingPolicy = `
pools: {uploads: {}, admin: {}}
rules:
  - {name: probes, match: {path: /healthz}, exempt: true}
  - {name: static, match: {prefix: /static}, exempt: true}
  - {name: upload, match: {prefix: /upload}, pool: uploads, priority: low}
  - {name: files, match: {regex: '/v\d/files/.+'}, pool: uploads}
  - {name: admin, match: {path: /admin}, pool: admin, priority: critical}
  - {name: pay, match: {path: /pay}, priority: high}
  - {match: {prefix: /pay}, pool: admin, priority: low}`

func TestNoSpellingChangesThePoolOrEarnsAFavour(t *testing.T) {
	p := parse(t, spellingPolicy)
	for want, paths := range map[string][]string{
		"exempt": {"/healthz", "/healthz?verbose", "/static", "/static/a.css"},
		"uploads low": {
			"/upload", "/upload/", "//upload", "/%75pload/x", "/upload;v=1/x", "/x/../upload", "/static/../upload", "/static/%2e%2e/upload",
			"/static/..;/upload", "/static/..%2Fupload", `/static/..\upload`, "/%75pload/%zz", "/upload#x", "/./upload?/../x", "/../upload",
		},
		"uploads normal": {"/v1/files/a", "/v1//files/a/", "/v1/files/a%0Ab", "/v1/files/%ff"},
		"admin critical": {"/admin"},
		"admin normal":   {"//admin", "/x/../admin"},
		"default low":    {"/p%61y"},
		"default high":   {"/pay?x"},
		"default normal": {"/uploads", "/x?/upload", "/healthz/", "//healthz", "/%68ealthz", "/x/../healthz", "/healthz/../x", "/healthz;x", "/staticky", "*", ""},
	} {
		for _, path := range paths {
			c := p.Classify(request(p, ":path: "+path))
			got := fmt.Sprint(c.Pool.Name, " ", c.Priority)
			if c.Rule.Exempt {
				got = "exempt"
			}
			assert.Equal(t, want, got, path)
		}
	}
}

func FuzzPath(f *testing.F) {
	p := parse(f, spellingPolicy)
	f.Add("/static/..;/%2e%2e//upload?x")
	f.Fuzz(func(t *testing.T, path string) {
		normal := normalize(cutQuery(path))
		require.True(t, strings.HasPrefix(normal, "/"))
		require.NotRegexp(t, `//|/\.\.?(/|$)`, normal)
		c := p.Classify(&Request{Path: path})
		require.Equal(t, hasPathPrefix(normal, "/upload"), c.Rule.Name == "upload")
		if c.Rule.Exempt {
			require.True(t, cutQuery(path) == "/healthz" || hasPathPrefix(normal, "/static") && strings.HasPrefix(path, "/static"))
		}
	})
}

var conditions = [][]string{
	{"path: /a", "path: [/a/b, /c]", "path: /"},
	{"prefix: /a", "prefix: [/a/b/, /c]", "prefix: /"},
	{"regex: '/a/.*'", "regex: ['.*b', '^/c']", "regex: '(?i)/A/b'", "regex: '/a|/c'", "regex: '/.*/b/.*'", "regex: ['/[ab]/c/?.*', '.*/a/']"},
	{"method: get", "method: [GET, POST]"},
	{"host: A.example", "host: [a.example, b.example]", "host: '*.Example'", "host: ['*.b.example', c]"},
	{"query: {q: 1}", "query: {q: '*'}", "query: {q: {prefix: 1}, r: '*'}"},
	{"headers: {X-A: '1'}", "headers: {x-a: '*'}", "headers: {x-a: [1, 2], x-b: '*'}", "headers: {x-a: [{prefix: 1}, 2]}"},
	{"route: r", "route: [r, s]"},
	{"source: 10.0.0.0/8", "source: [10.1.0.0/16, 'spiffe://t/a/*']", "source: 'spiffe://t/*'"},
}

func TestIndexAgreesWithTryingEveryRule(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	matched, hidden := 0, 0
	for range 300 {
		text := "rules:\n"
		for range 8 {
			var match []string
			for _, i := range random.Perm(len(conditions))[:1+random.IntN(3)] {
				match = append(match, pick(conditions[i]...))
			}
			text += "- match: {" + strings.Join(match, ", ") + "}\n"
		}
		p := parse(t, text)
		for range 100 {
			req := request(p, ":path: "+pick("/", "/a", "/a/b", "/a/b/c", "/ab", "/c")+pick("", "?q=1", "?r&q=12", "?q=2&q=1"), ":method: "+pick("GET", "POST", "PUT"),
				":authority: "+pick("a.EXAMPLE:80", "b.example.", "x.b.example", "c"), pick("x-a: 1", "x-a: 2", "x-a: 13", "x: 1"), pick("x-b: 1", "x: 1"))
			p.CopyAttribute(req, []byte(RouteAttribute), []byte(pick("r", "s", "t")))
			p.CopyAttribute(req, []byte(AddressAttribute), []byte(pick("10.1.0.1:1", "[::ffff:10.2.0.1]:1", "192.0.2.1:1")))
			p.CopyAttribute(req, []byte(IdentityAttribute), []byte(pick("spiffe://t/a/b", "spiffe://t/b", "spiffe://tt/a")))
			target, want := newTarget(req), p.defaultRule
			if i := slices.IndexFunc(p.rules, func(r *Rule) bool { return r.match.matches(&target) }); i >= 0 {
				want = p.rules[i]
				matched++
				require.Nil(t, p.coveredBy(want, new(0)), "%s%s was reached by %+v", text, want.Name, req)
			}
			require.Equal(t, want.Name, p.Classify(req).Rule.Name, "%s%+v", text, req)
		}
		hidden += len(p.Warnings())
	}
	assert.Greater(t, matched, 10_000)
	assert.Greater(t, hidden, 100)
}

func TestUnreachableRulesAreNamed(t *testing.T) {
	for pair, hidden := range map[[2]string]bool{
		{"", "path: /a"}: true,
		{"prefix: /a", "path: /a/b, method: GET"}:                     true,
		{"prefix: /a", "prefix: /a/b"}:                                true,
		{"prefix: /a", "regex: '/a/[0-9]+'"}:                          true,
		{"regex: '/a/.*'", "path: /a/b"}:                              true,
		{"headers: {a: '*'}", "headers: {A: b}"}:                      true,
		{"source: 10.0.0.0/8", "source: 10.1.2.3"}:                    true,
		{"host: '*.a.b'", "host: ['*.c.a.b', d.a.b]"}:                 true,
		{"query: {a: {prefix: b}}", "query: {a: [bc, {prefix: bd}]}"}: true,
		{"host: '*.a.b'", "host: a.b"}:                                false,
		{"query: {a: b}", "query: {a: {prefix: b}}"}:                  false,
		{"query: {a: b}", "headers: {a: b}"}:                          false,
		{"prefix: /a", "prefix: /ab"}:                                 false,
		{"prefix: /a/b", "prefix: /a"}:                                false,
		{"prefix: /a, method: GET", "path: /a"}:                       false,
		{"method: GET", "method: [GET, PUT]"}:                         false,
	} {
		p := parse(t, fmt.Sprintf("rules:\n- {name: one, match: {%s}}\n- {name: two, match: {%s}}", pair[0], pair[1]))
		if hidden {
			assert.Equal(t, []string{"rule two on line 3 is unreachable: one on line 2 matches all that it does; move it above"}, p.Warnings(), pair)
		} else {
			assert.Empty(t, p.Warnings(), pair)
		}
	}
}

func TestWildcardHostsQueriesAndPrefixes(t *testing.T) {
	for match, requests := range map[string]map[string]bool{
		"host: '*.Shop.example'": {
			":authority: a.shop.example": true, ":authority: A.b.SHOP.example.:443": true,
			":authority: shop.example": false, ":authority: myshop.example": false, ":authority: a.shop.example.org": false,
		},
		"query: {format: csv file}": {
			":path: /?format=csv+file": true, ":path: /a?x&f%6Frmat=csv%20file": true, ":path: /?format=%zz&format=csv+file": true,
			":path: /?Format=csv+file": false, ":path: /format=csv+file": false, ":path: /?x=format=csv+file": false, "format: csv file": false,
		},
		"query: {debug: '*'}":                           {":path: /?debug": true, ":path: /?debug=": true, ":path: /?debugger=1": false},
		"headers: {authorization: {prefix: 'Bearer '}}": {"authorization: Bearer a": true, "authorization: Bearers": false, "authorization: Basic Bearer a": false},
	} {
		p := parse(t, "rules: [{name: it, match: {"+match+"}}]")
		assert.Empty(t, p.Warnings())
		for line, want := range requests {
			assert.Equal(t, want, p.Classify(request(p, line)).Rule.Name == "it", "%s for %s", match, line)
		}
	}
}

func TestValueThatLooksLikeAPatternIsWarnedOfAndNotShown(t *testing.T) {
	for _, match := range []string{"headers: {a: 'secret*'}", "query: {a: '^secret'}", "headers: {a: {prefix: 'secret.+'}}", "route: '(secret|b)'"} {
		warnings := parse(t, "rules: [{match: {"+match+"}}]").Warnings()
		require.Len(t, warnings, 1, match)
		assert.Contains(t, warnings[0], "looks like a pattern")
		assert.NotContains(t, warnings[0], "secret")
	}
}

func TestTenantIsWeighedByItsDigest(t *testing.T) {
	p := parse(t, fmt.Sprintf("tenant:\n  header: k\n  weights:\n    sha256:%X: 3", sha256.Sum256([]byte("Bearer key"))))
	assert.Equal(t, ledger.Tenant{Name: "Bearer key", Weight: 3}, p.Classify(request(p, "k: Bearer key")).Tenant)
	assert.Zero(t, p.Classify(request(p, "k: Bearer other")).Tenant.Weight)
	assert.False(t, p.MayHoldSecrets())
}

func TestPoolsModeAndReplyLieOverTheFiles(t *testing.T) {
	p := parse(t, "{mode: shadow, reply: {status: 429, jitter: 2s}, pools: {a: {mode: enforce, queue: {wait: 5s}, reply: {format: json, jitter: 0s}}}}")
	assert.False(t, p.Shadow)
	assert.True(t, p.Pools[0].Shadow)
	assert.False(t, p.Pools[1].Shadow)
	assert.Equal(t, Reply{429, code.Code_UNAVAILABLE, time.Second, 2 * time.Second, false}, p.Pools[0].Reply)
	assert.Equal(t, Reply{429, code.Code_UNAVAILABLE, 5 * time.Second, 0, true}, p.Pools[1].Reply)
	assert.True(t, parse(t, "pools: {default: {mode: shadow}}").Shadow)
}

func TestOnlyTheTrustedRise(t *testing.T) {
	p := parse(t, "priority: {header: p, trust: [10.4.0.0/24, 'spiffe://c/ns/shop/*']}")
	for caller, want := range map[[2]string]ledger.Priority{
		{AddressAttribute, "10.4.0.9:1"}:                ledger.Critical,
		{AddressAttribute, "10.4.1.9:1"}:                ledger.Normal,
		{IdentityAttribute, "spiffe://c/ns/shop/sa/a"}:  ledger.Critical,
		{IdentityAttribute, "spiffe://c/ns/shops/sa/a"}: ledger.Normal,
		{}: ledger.Normal,
	} {
		up, down := request(p, "p: critical", AddressAttribute+": 10.4.0.9:1"), request(p, "p: low")
		p.CopyAttribute(up, []byte(caller[0]), []byte(caller[1]))
		assert.Equal(t, want, p.Classify(up).Priority, caller)
		assert.Equal(t, ledger.Low, p.Classify(down).Priority, "anyone may step down")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(spellingPolicy)
	f.Add("a: &a [*a]\nrules: &r [{<<: *r}]\ntenant: {from: address, weights: {a: 2}}")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse("p", []byte(text))
		if err != nil {
			require.Regexp(t, `^p:\d+: `, err.Error())
			return
		}
		var out strings.Builder
		require.NoError(t, p.Describe(&out))
		require.NoError(t, p.Explain(&out, &Request{Path: "/a", HasBody: true}))
	})
}

func TestOneIPv6NetworkIsOneTenant(t *testing.T) {
	p, err := Parse("", []byte("tenant: {from: address, weights: {'2001:db8::7': 3}}"))
	require.NoError(t, err)
	tenant := func(address string) ledger.Tenant {
		return p.Classify(&Request{Address: netip.MustParseAddr(address)}).Tenant
	}
	assert.Equal(t, ledger.Tenant{Name: "2001:db8::/64", Weight: 3}, tenant("2001:db8::1"))
	assert.Equal(t, tenant("2001:db8::1"), tenant("2001:db8::ffff:2"))
	assert.NotEqual(t, tenant("2001:db8::1").Name, tenant("2001:db8:0:1::1").Name)
	assert.NotEqual(t, tenant("192.0.2.1"), tenant("192.0.2.2"))
}
