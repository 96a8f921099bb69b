package module

import (
	"sync"

	"plimsoll/internal/exchange"
	"plimsoll/internal/moduleconf"
	"plimsoll/internal/policy"
)

// A reader reads the headers or the body that Envoy lends to one hook. Streams borrow readers from a pool, so that
// reading allocates nothing and a request in flight does not carry one.
type reader struct {
	stream   *Stream
	request  policy.Request
	response exchange.Response
	// Envoy shows a part of the body from its start each time, so these offsets say where to carry on.
	seen  int // bytes that the exchange has taken
	total int // bytes that Envoy has shown in this call

	// These are made once, since a function that refers to the reader would be allocated at each use.
	onRequestHeader, onResponseHeader func(name, value []byte)
	onPiece                           func(piece []byte)
}

var readers = sync.Pool{New: func() any {
	r := &reader{}
	r.onRequestHeader = func(name, value []byte) { r.stream.exchange.Policy().CopyHeader(&r.request, name, value) }
	r.onResponseHeader = r.response.CopyHeader
	r.onPiece = func(piece []byte) {
		// If the exchange took only part of an earlier piece, it must not be given a later one.
		if r.seen >= r.total {
			r.seen += r.stream.exchange.Count(piece[min(r.seen-r.total, len(piece)):])
		}
		r.total += len(piece)
	}
	return r
}}

func borrowReader(s *Stream) *reader {
	r := readers.Get().(*reader)
	r.stream = s
	return r
}

func (r *reader) giveBack() {
	r.stream = nil
	readers.Put(r)
}

// readRequest's result is good until giveBack.
func (r *reader) readRequest() *policy.Request {
	s, p := r.stream, r.stream.exchange.Policy()
	r.request.Reset()
	r.request.HasBody = s.hasBody
	s.envoy.RequestHeaders(r.onRequestHeader)
	for _, a := range [...]policy.Attribute{policy.Address, policy.Identity, policy.Route} {
		if p.Reads.Attributes&a == 0 {
			continue
		}
		if value, ok := s.envoy.Attribute(a); ok {
			r.request.CopyAttribute(a, value)
		}
	}
	if len(p.Reads.Claims) > 0 {
		tokens, ok := s.envoy.FilterState(moduleconf.ClaimsKey)
		if !ok {
			s.config.limiter.reportClaimsNotCopied()
		}
		// For a request with no token, Envoy writes something that is not an object.
		for _, token := range jsonValue(tokens).members() {
			policy.CopyClaims(p, &r.request, token)
		}
	}
	return &r.request
}

func (r *reader) readResponse(last bool) exchange.Response {
	r.response = exchange.Response{Last: last}
	r.stream.envoy.ResponseHeaders(r.onResponseHeader)
	return r.response
}

// countBody skips the first seen bytes of a part, counts the rest, and returns how many have now been seen in all.
func (r *reader) countBody(part Part, seen int) int {
	r.seen, r.total = seen, 0
	r.stream.envoy.Body(part, r.onPiece)
	return r.seen
}
