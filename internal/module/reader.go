package module

import (
	"sync"

	"plimsoll/internal/exchange"
	"plimsoll/internal/moduleconf"
	"plimsoll/internal/policy"
)

// A reader takes what Envoy lends to one hook. Streams borrow one, so that reading allocates
// nothing and a request that is held keeps none of this.
type reader struct {
	stream   *Stream
	request  policy.Request
	response exchange.Response
	// These are bytes of the body: those that the exchange has taken, and those that Envoy has shown in this call.
	seen, total int

	// These are made once, since a function that refers to the reader would be allocated at each use.
	onRequestHeader, onResponseHeader func(name, value []byte)
	onPiece                           func(piece []byte)
}

var readers = sync.Pool{New: func() any {
	r := &reader{}
	r.onRequestHeader = func(name, value []byte) { r.stream.exchange.Policy().CopyHeader(&r.request, name, value) }
	r.onResponseHeader = r.response.CopyHeader
	r.onPiece = func(piece []byte) {
		// Once part of a piece has been left, so must all that follows it.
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

// countBody passes over the first bytes, which have been seen, and returns how many have been seen now.
func (r *reader) countBody(part Part, seen int) int {
	r.seen, r.total = seen, 0
	r.stream.envoy.Body(part, r.onPiece)
	return r.seen
}
