package policy

import (
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"plimsoll/internal/body"
)

// Request is what a policy needs to know of a request.
type Request struct {
	Method, Path, Host         string
	ContentLength, ContentType string
	Upgrade                    bool
	// AsksFirst is true of a client that waits for 100 Continue before it sends its body.
	AsksFirst bool
	// Deadline is how long the request can afford to wait, or 0 for no limit.
	Deadline time.Duration
	// RedirectedFrom is the original URL, if Envoy made this request by following a redirect itself.
	RedirectedFrom string
	// HasBody is false when the headers end the request.
	HasBody bool
	// Unwatched is true if its body cannot be seen, and so cannot be decoded.
	Unwatched bool

	Address         netip.Addr
	Identity, Route string
	// Sent is which of those three Envoy sent.
	Sent Attribute

	readsTrailers bool
	// encoding is of the whole body, and messageEncoding of a call's messages.
	encoding, messageEncoding body.Encoding
	fields                    []field // the headers, claims and query parameters that the policy has registered
}

type field struct{ name, value string }

// Reads is what a policy needs Envoy to send, beyond what every policy does.
type Reads struct {
	Headers    []string
	Host       bool
	Claims     []string
	Attributes Attribute
}

// Names lists them as Envoy's configuration spells them.
func (r Reads) Names() []string {
	names := slices.Concat(r.Headers, r.Attributes.Names())
	if r.Host && !slices.Contains(names, HostHeader) {
		names = append(names, HostHeader)
	}
	if len(r.Claims) > 0 {
		names = append(names, ClaimsNamespace)
	}
	return names
}

// claimPrefix begins the name of a claim's field. No header can pass for one, since a header's name cannot have a space.
const claimPrefix = "claim "

// lengthBit stands for a name's length in a 64-bit set.
func lengthBit(length int) uint64 { return 1 << (length % 64) }

// registerHeader and registerClaim record that the policy depends on a header or claim, so that
// it is copied into each Request. They return the name of its field there.
func (p *Policy) registerHeader(h headerName) string {
	name := string(h)
	if _, known := p.headerNames[name]; !known && name != "" {
		p.headerNames[name] = name
		p.headerLengths |= lengthBit(len(name))
		p.Reads.Headers = append(p.Reads.Headers, name)
	}
	return name
}

func (p *Policy) registerClaim(name text) string {
	if name == "" {
		return ""
	}
	if !slices.Contains(p.Reads.Claims, string(name)) {
		p.Reads.Claims = append(p.Reads.Claims, string(name))
	}
	return claimPrefix + string(name)
}

// CopyHeader copies a header into req if the policy reads it. The name is in lower case.
func (p *Policy) CopyHeader(req *Request, name, value []byte) {
	switch string(name) {
	case methodHeader:
		req.Method = intern(value, http.MethodGet, http.MethodPost)
	case pathHeader:
		req.Path = string(value)
		if len(p.queryNames) > 0 {
			p.copyQuery(req)
		}
	case HostHeader:
		if p.Reads.Host {
			req.Host = string(value)
		}
	case contentLengthHeader:
		req.ContentLength = string(value)
	case contentTypeHeader:
		req.ContentType = intern(value, "application/grpc", "application/json")
	case contentEncodingHeader:
		req.encoding = req.encoding.Then(value)
	case grpcEncodingHeader, connectEncodingHeader:
		req.messageEncoding = req.messageEncoding.Then(value)
	case teHeader:
		req.readsTrailers = true // Envoy removes any value but "trailers"
	case expectHeader:
		req.AsksFirst = true
	case upgradeHeader:
		req.Upgrade = true
	case grpcTimeoutHeader:
		if last := len(value) - 1; last > 0 {
			req.limitWait(value[:last], grpcUnits[value[last]])
		}
	case connectTimeoutHeader:
		req.limitWait(value, time.Millisecond)
	case originalURLHeader:
		req.RedirectedFrom = string(value)
	case envoyTimeoutHeader:
		if string(value) != "0" { // which means none
			req.limitWait(value, time.Millisecond)
		}
	}
	// The length of its name rules out most headers, which saves a map lookup.
	if p.headerLengths&lengthBit(len(name)) != 0 {
		if known, ok := p.headerNames[string(name)]; ok {
			req.fields = append(req.fields, field{known, string(value)})
		}
	}
}

// Compressed reports whether the body is compressed, or its messages may be.
func (r *Request) Compressed() bool {
	return r.HasBody && (r.encoding != body.Identity || r.messageEncoding != body.Identity)
}

// intern is string(value), with no allocation for the two usual values.
func intern(value []byte, first, second string) string {
	switch string(value) {
	case first:
		return first
	case second:
		return second
	}
	return string(value)
}

// Reset empties r, and keeps its memory for the next request.
func (r *Request) Reset() {
	clear(r.fields)
	*r = Request{fields: r.fields[:0]}
}

var grpcUnits = map[byte]time.Duration{
	'H': time.Hour, 'M': time.Minute, 'S': time.Second, 'm': time.Millisecond, 'u': time.Microsecond, 'n': time.Nanosecond,
}

// A wait ends a little before the client's timeout, so that the refusal has time to reach it.
// The margin is a tenth of the timeout, up to maxRefusalMargin.
const refusalMarginDivisor, maxRefusalMargin = 10, 50 * time.Millisecond

// limitWait lowers Deadline to suit a client's timeout. It ignores one that is malformed, or far longer than any wait.
func (r *Request) limitWait(number []byte, unit time.Duration) {
	n, err := strconv.ParseUint(string(number), 10, 63)
	if err != nil || unit == 0 || time.Duration(n) > 2*MaxDuration/unit {
		return
	}
	timeout := time.Duration(n) * unit
	wait := max(timeout-min(timeout/refusalMarginDivisor, maxRefusalMargin), time.Nanosecond) // 0 would mean no deadline
	if r.Deadline == 0 || wait < r.Deadline {
		r.Deadline = wait
	}
}

// CopyAttribute copies one of Envoy's attributes into req if the policy reads it.
func (p *Policy) CopyAttribute(req *Request, name, value []byte) {
	for i, known := range attributeNames {
		if a := Attribute(1 << i); p.Reads.Attributes&a != 0 && string(name) == known {
			req.CopyAttribute(a, value)
		}
	}
}

// CopyAttribute takes the value that Envoy gives for one attribute.
func (r *Request) CopyAttribute(a Attribute, value []byte) {
	r.Sent |= a
	switch a {
	case Address:
		// A caller on a Unix socket has no address, and is in no range.
		withPort, _ := netip.ParseAddrPort(string(value))
		r.Address = withPort.Addr().Unmap().WithZone("")
	case Identity:
		r.Identity = string(value)
	case Route:
		r.Route = string(value)
	}
}

// AddClaim adds a claim of a verified JWT. Envoy may hold one token under several names, so an exact repeat is dropped.
func (r *Request) AddClaim(name, value string) {
	if claim := (field{claimPrefix + name, value}); !slices.Contains(r.fields, claim) {
		r.fields = append(r.fields, claim)
	}
}

// singleValue returns the value of a header or claim that is there exactly once.
func (r *Request) singleValue(name string) (value string, ok bool) {
	for _, h := range r.fields {
		if h.name == name {
			if ok {
				return "", false
			}
			value, ok = h.value, true
		}
	}
	return value, ok
}

// ShownPath is the path without its query or parameters, which can carry a session. A long one loses its middle.
func (r *Request) ShownPath() string { return shownPath(r.Path) }

// ShownRedirect is ShownPath for the request that was redirected.
func (r *Request) ShownRedirect() string {
	_, address, _ := strings.Cut(r.RedirectedFrom, "://")
	return shownPath(address[max(strings.IndexByte(address, '/'), 0):])
}

func shownPath(target string) string {
	path, _, _ := strings.Cut(cutQuery(target), ";")
	if len(target) > maxShown {
		return strings.Clone(Shorten(path)) // a slice would keep all of the target in memory
	}
	return path
}

// maxShown is the most bytes of a path or name that are shown.
const maxShown = 300

// Shorten takes the middle out of long text, since paths and names often differ only at one end. It cuts between characters.
func Shorten(text string) string {
	const head, tail = 2 * maxShown / 3, maxShown / 3
	if len(text) <= maxShown {
		return text
	}
	return strings.ToValidUTF8(text[:head], "") + "…" + strings.ToValidUTF8(text[len(text)-tail:], "")
}

// Tunnel reports a CONNECT or an upgrade.
func (r *Request) Tunnel() bool { return r.Upgrade || r.Method == http.MethodConnect }
