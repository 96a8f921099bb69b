package policy

import (
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/internal/body"
	"plimsoll/internal/ledger"
)

func parse(t testing.TB, text string) *Policy {
	t.Helper()
	p, err := Parse("p.yaml", []byte(text))
	require.NoError(t, err)
	return p
}

// request builds one from "name: value" lines.
func request(p *Policy, lines ...string) *Request {
	req := &Request{Method: "GET", Path: "/"}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		p.CopyHeader(req, []byte(name), []byte(value))
	}
	return req
}

func TestDefaults(t *testing.T) {
	pool := Default().Pools[0]
	assert.Equal(t, ledger.Amount{Requests: 512, Bytes: 512 << 20}, pool.Limit)
	assert.EqualValues(t, 32<<20, pool.MaxBody)
	assert.Equal(t, 256, pool.QueueSize)
	assert.Equal(t, time.Second, pool.QueueWait)
	assert.EqualValues(t, 1<<20, parse(t, "pools: {default: {bytes: 1MiB}}").Pools[0].MaxBody)
}

func TestFileAsPeopleSaveItReadsTheSame(t *testing.T) {
	const clean = "priority:\n  header: x-priority\npools:\n  default:\n    requests: 10\n    bytes: 64MiB\n    thresholds: {high: 70, best-effort: 5}\n"
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	swap := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	for name, text := range map[string]string{
		"CRLF":            swap("\n", "\r\n"),
		"byte-order mark": "\ufeff" + clean,
		"UTF-16":          string(wide),
		"markers":         "---\n" + clean + "---\n",
		"quoted numbers":  swap("10", `"10"`, "70", "'70'"),
		"leading zero":    swap("10", "010"),
		"spellings":       swap("70", "70%", "64MiB", "64 MiB", "best-effort", "Best_Effort", "x-priority", "X-Priority"),
		"Kubernetes size": swap("64MiB", "64Mi"),
		"plain size":      swap("64MiB", "67108864"),
		"merge key":       swap("requests: 10", "<<: &base {requests: 10, bytes: 1MiB}"),
		"JSON":            `{"priority": {"header": "x-priority"},` + "\n\t" + `"pools": {"default": {"requests": 10, "bytes": 67108864, "thresholds": {"high": 70, "best-effort": 5}}}}`,
	} {
		got := parse(t, text)
		assert.Equal(t, parse(t, clean).Pools, got.Pools, name)
		assert.Equal(t, ledger.High, got.Classify(request(got, "x-priority: high")).Priority, name)
	}
}

func TestFaultsNameTheLineAndTheFix(t *testing.T) {
	pool := func(keys string) string { return "pools:\n  default:\n    " + keys }
	for text, want := range map[string]string{
		pool("reqests: 1"):                                                 "p.yaml:3: pools.default.reqests: unknown key; the keys here are requests, bytes",
		pool("requests: 1.5"):                                              `p.yaml:3: pools.default.requests: cannot be "1.5": write a whole number`,
		pool("requests: 0"):                                                "p.yaml:3: pools.default.requests: must be at least 1",
		pool("requests:"):                                                  "p.yaml:3: pools.default.requests: needs a single value",
		pool("bytes: 512m"):                                                "ambiguous: write 512MiB or 512MB",
		pool("bytes: 1,5GB"):                                               "write a size such as",
		pool("bytes: 1.5"):                                                 "write a size such as",
		pool("bytes: 99999PiB"):                                            "write a size such as",
		pool("bytes: 1MiB\n    max_body: 2MiB"):                            "p.yaml:4: pools.default.max_body: 2MiB can never fit",
		pool("queue: {wait: 5}"):                                           "write a time with its unit",
		pool("queue: 5"):                                                   "p.yaml:3: pools.default.queue: needs keys and values under it",
		pool("thresholds:\n      low: 70"):                                 "p.yaml:4: pools.default.thresholds.low: low has 70, which is more than the 60 of normal",
		pool("thresholds:\n      high: 50"):                                "p.yaml:4: pools.default.thresholds.high: normal has 60",
		pool("thresholds: {urgent: 5}"):                                    "not a priority",
		pool("thresholds: {low: 0.3}"):                                     "write a whole percentage",
		pool("requests: 1\n    requests: 2"):                               `p.yaml:4: pools.default: "requests" is on line 3 already`,
		"priority: {header: 'x y'}":                                        "write a header's name",
		"priority: {map: {gold: high}}":                                    "add priority.header",
		"priority: {header: a, map: {gold: first}}":                        "write critical, high",
		"pools: {}\n---\npools: {}":                                        "p.yaml:2: a second document",
		"pools:\n\tdefault: {}":                                            `p.yaml:2: found character that cannot start any token while scanning for the next token, at "\tdefault: {}"`,
		"mode: dry-run":                                                    "write enforce or shadow",
		"priority: {header: a, claim: b}":                                  "priority.claim: cannot go with header",
		"priority: {header: a, trust: [10.0.0.0/33]}":                      "priority.trust[0]: cannot be",
		"priority: {header: a, trust: ['spiffe://a/b*']}":                  "a wildcard must be the last whole segment",
		"tenant: {weights: {a: 2}}":                                        "has nothing to apply to",
		"tenant: {header: t, weights: {a: .nan}}":                          "write a number",
		pool("tenant_max: 50"):                                             "has nothing to apply to",
		"pools: {'a b': {}}":                                               "name a pool with",
		"reply: {status: 200}":                                             "from 400 to 599",
		"reply: {grpc_status: OK}":                                         "write a gRPC error's name",
		"rules:\n- {}\n- pool: uploads":                                    "p.yaml:3: rules[1].pool: there is no such pool",
		"rules: [{match: {}, exempt: true, priority: low}]":                "means nothing for an exempt request",
		"rules: [{name: a}, {name: a}]":                                    "another rule is named",
		"rules: [{max_body: 1MiB}]":                                        "goes only with body: SIZE",
		"rules: [{body: 1KiB, max_body: 0}]":                               "must be more than 0",
		"rules: [{body: 1GiB}]":                                            "can never fit",
		"rules: [{match: {method: []}}]":                                   "is empty",
		"rules: [{match: {prefix: }}]":                                     "is empty",
		"rules: [{match: , exempt: true}]":                                 "is empty",
		"rules: [{match: {prefix: /api/*}}]":                               "no query, wildcard",
		"rules: [{match: {regex: '('}}]":                                   "missing closing )",
		"rules: [{match: {host: 'a:80'}}]":                                 "no scheme or port",
		"rules: [{match: {host: 'a.*.b'}}]":                                "a wildcard can only come first",
		"rules: [{match: {host: '*.'}}]":                                   "a wildcard can only come first",
		"rules: [{match: {query: {a: {}}}}]":                               "needs a value",
		"rules: [{match: {headers: {a: {regex: b}}}}]":                     "the keys here are prefix",
		"tenant: {header: a, weights: {'sha256:abc': 2}}":                  "64 hexadecimal digits",
		"pools: {a: {reply: {format: xml}}}":                               "write text or json",
		"rules: [{match: {headers: {a: }}}]":                               "needs a value",
		pool("shared: true"):                                               "add fleet.url",
		pool("shared: true\n    adaptive: {}\nfleet: {url: 'valkey://v'}"): "p.yaml:4: pools.default.adaptive: cannot go with shared",
		pool("shared: true\n    tenant_max: 5\nfleet: {url: 'valkey://v'}\ntenant: {header: t}"): "tenant_max: cannot go with shared",
		pool("requests: 5\n    adaptive: {min: 6}"):                                              "must be from 1 to the pool's 5 requests",
		"fleet: {url: valkey://v, ca_file: a}":                                                   "has no effect without TLS",
		"fleet: {name: a}":                                                                       "needs a url",
		"fleet: {url: 'valkey:6379/x'}":                                                          "write a URL such as",
		"fleet: {url: 'valkey://u:se@cret@v'}":                                                   `fleet.url: put the password in a file`,
		"fleet: {url: 'valkey:/:secret@v'}":                                                      `fleet.url: write a URL such as`,
		"fleet:\n\turl: valkey://v?password=secret":                                              `at "\turl: valkey://v?password=[hidden]"`,
		"fleet:\n\turl: valkey://u:secret@v":                                                     `at "\turl: valkey://[hidden]@v"`,
		"rules:\n- match: {path: /healthz}\n- exempt: true":                                      "p.yaml:3: rules[1].exempt: has no match",
		"rules:\n- match:\n    path: /healthz, /readyz":                                          "[/a, /b] is a list",
		"rules: [{match: {path: '/users/{id}'}}]":                                                "template",
		`rules: [{match: {regex: '\.png$'}}]`:                                                    "must match the whole path",
		"rules: [{match: {regex: '/" + strings.Repeat("(ab){999}", 9) + "'}}]":                   "a smaller expression",
		"rules: [&r {match: {regex: '/(ab){999}'}}" + strings.Repeat(", *r", 300) + "]":          "too large together",
		pool("adaptive: null"):                                                                   "write {} to turn it on",
		"just words":                                                                             "p.yaml:1: needs keys and values",
		strings.Repeat("#", MaxFileSize+1):                                                       "4MiB at most",
	} {
		_, err := Parse("p.yaml", []byte(text))
		require.ErrorContains(t, err, want, "%.80s", text)
		assert.NotContains(t, err.Error(), "\n", "one fault, one line")
	}
}

func TestAllFaultsAreReportedTogether(t *testing.T) {
	_, err := Parse("p.yaml", []byte("nonsense: 1\npools:\n  default:\n    requests: x\n    thresholds: {low: 99}\n"))
	require.Error(t, err)
	assert.Regexp(t, `^p.yaml:1: .*\np.yaml:4: .*\np.yaml:5: .*$`, err.Error())
}

func TestRoomIsKeptOnlyForPrioritiesThatCanCome(t *testing.T) {
	for text, want := range map[string]ledger.Thresholds{
		"":                                     {100, 100, 100, 30, 10},
		"priority: {default: low}":             {100, 100, 100, 100, 10},
		"priority: {header: x-pri, trust: []}": {100, 100, 100, 30, 10},
		"rules: [{priority: high}]":            {100, 100, 60, 30, 10},
		"pools: {a: {}}\nrules: [{priority: high, pool: a}]": {100, 100, 100, 30, 10},
		"pools: {default: {thresholds: null}}":               {100, 100, 100, 30, 10},
		"priority: {header: x-pri}":                          ledger.DefaultThresholds,
		"pools: {default: {thresholds: {low: 20}}}":          {100, 80, 60, 20, 10},
	} {
		assert.Equal(t, want, parse(t, text).Pools[0].Thresholds, text)
	}
}

func TestPriorityFromHeader(t *testing.T) {
	p := parse(t, "priority: {header: X-Plan, map: {Enterprise: high, critical: low}, default: best-effort}")
	for want, cases := range map[ledger.Priority][][]string{
		ledger.High:       {{"x-plan: HIGH"}, {"x-plan: enterPRISE"}},
		ledger.Low:        {{"x-plan: critical"}},
		ledger.BestEffort: {{}, {"x-plan: gold"}, {"x-priority: high"}, {"x-plan: high", "x-plan: high"}, {"x-plan: high,high"}},
	} {
		for _, lines := range cases {
			assert.Equal(t, want, p.Classify(request(p, lines...)).Priority, lines)
		}
	}
	assert.Equal(t, ledger.Normal, Default().Classify(request(Default(), ": critical")).Priority)
}

func TestWhatARequestWeighs(t *testing.T) {
	p := parse(t, `
pools: {default: {bytes: 1000, max_body: 100}}
rules:
  - {match: {prefix: [/grow, /a.Grow]}, body: grow}
  - {match: {prefix: /fixed}, body: 7, scale: 2}
  - {match: {prefix: /scaled}, scale: 20}`)
	const call = ":method: POST|content-type: application/grpc"
	type weight struct {
		kind  body.Kind
		bytes int64 // -1 if it can never fit
	}
	for lines, want := range map[string]weight{
		"content-length: 100":                  {body.Declared, 100},
		"content-length: 005":                  {body.Declared, 5},
		"content-length: 101":                  {body.Declared, -1},
		"content-length: 9223372036854775808":  {body.Declared, -1},
		"content-length: 18446744073709551615": {body.Declared, -1},
		"upgrade: websocket|content-length: 7": {body.Declared, 7},
		"upgrade: websocket":                   {body.None, 0},
		":method: CONNECT":                     {body.None, 0},
		":method: GET":                         {body.Undeclared, 0},

		call + "|:path: /a.B/C":                                              {body.Messages, 0},
		call + "+proto|:path: /a.B/C":                                        {body.Messages, 0},
		call + "|:path: /a.B/C|content-length: 9":                            {body.Declared, 9},
		call + "|:path: /a.Grow/C":                                           {body.GrowingMessages, 0},
		call + "-web|:path: /a.B/C":                                          {body.Messages, 0},
		call + "-web-text|:path: /a.B/C":                                     {body.Undeclared, 0},
		call + "x|:path: /a.B/C":                                             {body.Undeclared, 0},
		call + "|:path: /Chat/Talk":                                          {body.Messages, 0},
		call + "|:path: /chat/sayHello":                                      {body.Messages, 0},
		call + "|:path: /../Upload":                                          {body.Undeclared, 0},
		call + "|:path: //Upload":                                            {body.Undeclared, 0},
		":method: POST|content-type: application/connect+json|:path: /a.B/C": {body.Messages, 0},
		call + "|:path: /upload/file":                                        {body.Undeclared, 0},
		call + "|:path: /a.B/../upload":                                      {body.Undeclared, 0},
		call + "|:path: /upload?a.B/C":                                       {body.Undeclared, 0},

		":path: /grow":                        {body.Growing, 0},
		":path: /grow|content-length: 9":      {body.Declared, 9},
		":path: /fixed|content-length: 99999": {body.Fixed, 14},
		":path: /scaled|content-length: 50":   {body.Declared, 1000},
		":path: /scaled|content-length: 51":   {body.Declared, -1},
		":path: /scaled":                      {body.Undeclared, 0},
	} {
		req := request(p, strings.Split(lines, "|")...)
		assert.Zero(t, p.Classify(req).Body.Weight(), "%s, with no body", lines)
		req.HasBody = true
		plan := p.Classify(req).Body
		got := weight{plan.Kind, plan.Weight()}
		if plan.Oversized {
			got.bytes = -1
		}
		assert.Equal(t, want, got, lines)
	}
}

func TestWarnsWhenOneBodyCouldTakeCriticalsRoom(t *testing.T) {
	assert.Empty(t, parse(t, "priority: {header: p}").Warnings())
	assert.Empty(t, parse(t, "pools: {default: {bytes: 64MiB}}").Warnings())
	assert.Len(t, parse(t, "priority: {header: p}\npools: {default: {bytes: 64MiB}}").Warnings(), 1)
}

func TestLongTextLosesItsMiddleBetweenCharactersAndAPathItsParameters(t *testing.T) {
	for shift := range 4 {
		text := strings.Repeat("a", shift) + strings.Repeat("😀", 200) + strings.Repeat("z", shift)
		assert.Regexp(t, "^a*😀{49,50}…😀{24,25}z*$", Shorten(text))
	}
	long := "/" + strings.Repeat("a", 250)
	assert.Equal(t, long, (&Request{Path: long + ";session=" + strings.Repeat("s", 200) + "?q"}).ShownPath())
}

func TestMergeKeys(t *testing.T) {
	for keys, want := range map[string]int64{
		"<<: {requests: 7}, requests: 8":                8,
		"<<: [{requests: 7}, {requests: 8}]":            7,
		"<<: {<<: {requests: 7}, linger: 0s}":           7,
		"<<: &d {requests: 7, linger: 0s, requests: 9}": 9,
	} {
		p, err := Parse("", []byte("pools: {default: {"+keys+"}}"))
		require.NoError(t, err)
		assert.Equal(t, want, p.Pools[0].Limit.Requests, keys)
	}
	for keys, want := range map[string]string{"<<: {requests: 7}, <<: {linger: 0s}": "there twice", "<<: 5": "takes a mapping"} {
		_, err := Parse("", []byte("pools: {default: {"+keys+"}}"))
		assert.ErrorContains(t, err, want)
	}
}

func TestIPv4WrittenAsIPv6IsTheSameCaller(t *testing.T) {
	p, err := Parse("", []byte(`{tenant: {from: address, weights: {"::ffff:10.0.0.1": 3}}, rules: {match: {source: "::ffff:10.0.0.0/104"}, priority: low}}`))
	require.NoError(t, err)
	req := &Request{Method: "GET", Path: "/"}
	req.CopyAttribute(Address, []byte("10.0.0.1:80"))
	class := p.Classify(req)
	assert.Equal(t, ledger.Low, class.Priority)
	assert.Equal(t, ledger.Tenant{Name: "10.0.0.1", Weight: 3}, class.Tenant)
}
