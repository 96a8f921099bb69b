package processor

import (
	"encoding/binary"
	"errors"
	"math"
	"strconv"

	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	"google.golang.org/protobuf/encoding/protowire"

	"plimsoll/internal/exchange"
	"plimsoll/internal/policy"
)

// This file reads a ProcessingRequest by hand. The generated code builds every
// header, which costs more than all the rest of a request.

// A phase is the part of the exchange that a message is about. Its value is that field's number in ProcessingRequest.
type phase protowire.Number

const (
	unknownPhase     phase = 0 // none that this server knows
	requestHeaders   phase = 2
	responseHeaders  phase = 3
	requestBody      phase = 4
	responseBody     phase = 5
	requestTrailers  phase = 6
	responseTrailers phase = 7
)

// The numbers of the other fields that are read here, from the .proto files.
const (
	// ProcessingRequest
	fieldMetadataContext   = 8
	fieldAttributes        = 9
	fieldObservabilityMode = 10
	fieldProtocolConfig    = 11

	// HttpHeaders
	fieldHeaderMap          = 1
	fieldHeadersEndOfStream = 3

	// HeaderMap
	fieldHeader = 1

	// HeaderValue
	fieldHeaderName     = 1
	fieldHeaderValue    = 2
	fieldHeaderRawValue = 3

	// HttpBody
	fieldChunk           = 1
	fieldBodyEndOfStream = 2

	// ProtocolConfiguration
	fieldRequestBodyMode  = 1
	fieldResponseBodyMode = 2

	// Metadata.filter_metadata and google.protobuf.Struct.fields
	fieldMap = 1

	// An entry of any map
	fieldMapKey   = 1
	fieldMapValue = 2

	// google.protobuf.Value
	fieldNumberValue = 2
	fieldStringValue = 3
	fieldBoolValue   = 4
	fieldStructValue = 5
)

// These describe protobuf's encoding, for the fast paths. A field begins with a tag, which is a varint with the
// wire type in its low bits and the field's number above them. A string's tag is followed by its length.
const (
	typeBits        = 3
	typeMask        = 1<<typeBits - 1
	continuationBit = 0x80 // set in every byte of a varint but the last
	shortPrefix     = 2    // the size of a tag and a length, if each is one byte
)

// message is the part of a ProcessingRequest that matters here.
type message struct {
	phase       phase
	endOfStream bool
	request     policy.Request    // from request headers
	response    exchange.Response // from response headers
	chunk       []byte            // from a body; points into the wire form
	observing   bool              // Envoy will ignore the reply
	bodyModes   bodyModes         // as configured; only in a stream's first message
}

type bodyModes struct {
	request, response filterv3.ProcessingMode_BodySendMode
}

var errMalformed = errors.New("malformed message from Envoy")

// decode keeps only the headers that p reads.
func (m *message) decode(wire []byte, p *policy.Policy) error {
	var broken bool
	for f := (fields{rest: wire, broken: &broken}); f.next(); {
		switch n := phase(f.number); n {
		case requestHeaders, responseHeaders:
			m.phase = n
			m.decodeHeaders(f.inner(), p)
		case requestBody, responseBody:
			m.phase = n
			m.decodeBody(f.inner())
		case requestTrailers, responseTrailers:
			m.phase = n
		case fieldMetadataContext:
			if len(p.Reads.Claims) > 0 {
				m.decodeClaims(f.inner(), p)
			}
		case fieldAttributes:
			if p.Reads.Attributes != 0 {
				m.decodeAttributes(f.inner(), p)
			}
		case fieldObservabilityMode:
			m.observing = f.varint != 0
		case fieldProtocolConfig:
			m.bodyModes.decode(f.inner())
		}
	}
	if broken {
		return errMalformed
	}
	return nil
}

func (m *message) decodeHeaders(f fields, p *policy.Policy) {
	for f.next() {
		switch f.number {
		case fieldHeaderMap:
			for list := f.inner(); list.next(); {
				if list.number == fieldHeader {
					m.decodeHeader(&list, p)
				}
			}
		case fieldHeadersEndOfStream:
			m.endOfStream = f.varint != 0
		}
	}
	m.request.HasBody = m.phase == requestHeaders && !m.endOfStream
	m.response.Last = m.phase == responseHeaders && m.endOfStream
}

func (m *message) decodeHeader(list *fields, p *policy.Policy) {
	name, value, ok := shortHeader(list.bytes)
	for f := list.inner(); !ok && f.next(); {
		switch f.number {
		case fieldHeaderName:
			name = f.bytes
		case fieldHeaderValue, fieldHeaderRawValue:
			value = f.bytes
		}
	}
	if m.phase == requestHeaders {
		p.CopyHeader(&m.request, name, value)
	} else {
		m.response.CopyHeader(name, value)
	}
}

// shortHeader is a fast path for the usual HeaderValue: a name and then a raw value, each under 128 bytes long.
func shortHeader(b []byte) (name, value []byte, ok bool) {
	const (
		nameTag     = fieldHeaderName<<typeBits | byte(protowire.BytesType)
		rawValueTag = fieldHeaderRawValue<<typeBits | byte(protowire.BytesType)
	)
	if len(b) < shortPrefix || b[0] != nameTag || b[1] >= continuationBit {
		return nil, nil, false
	}
	end := shortPrefix + int(b[1]) // of the name
	if len(b) < end+shortPrefix || b[end] != rawValueTag ||
		b[end+1] >= continuationBit || int(b[end+1]) != len(b)-end-shortPrefix {
		return nil, nil, false
	}
	return b[shortPrefix:end], b[end+shortPrefix:], true
}

func (m *message) decodeBody(f fields) {
	for f.next() {
		switch f.number {
		case fieldChunk:
			m.chunk = f.bytes
		case fieldBodyEndOfStream:
			m.endOfStream = f.varint != 0
		}
	}
}

// chunkPlace gives the offsets of a chunk within a message, and of the end of the HttpBody that holds it.
type chunkPlace struct {
	phase               phase
	start, end, bodyEnd int
}

// chunkHeadSize is the most bytes that come before a chunk: a tag and a length for the HttpBody, and again for the
// chunk.
const chunkHeadSize = 2 * (1 + binary.MaxVarintLen32)

// findChunk locates a body's chunk from the head of a message whose whole length is size. It relies on Envoy writing
// the chunk before any other field, and reports false for any other message.
func findChunk(head []byte, size int) (c chunkPlace, ok bool) {
	field := func() (number protowire.Number, end int) {
		number, kind, n := protowire.ConsumeTag(head[c.start:])
		length, m := protowire.ConsumeVarint(head[c.start+max(n, 0):])
		if n < 0 || m < 0 || kind != protowire.BytesType || length > uint64(size) {
			return 0, 0
		}
		c.start += n + m
		return number, c.start + int(length)
	}
	outer, bodyEnd := field()
	inner, end := field()
	c.phase, c.end, c.bodyEnd = phase(outer), end, bodyEnd
	return c, (c.phase == requestBody || c.phase == responseBody) && inner == fieldChunk &&
		len(head) <= end && end <= bodyEnd && bodyEnd <= size
}

// decodeAttributes reads one entry of the map from a filter's name to its attributes.
func (m *message) decodeAttributes(entry fields, p *policy.Policy) {
	for _, attributes := entry.entry(); attributes.next(); {
		if name, value := attributes.inner().entry(); value.next() && value.number == fieldStringValue {
			p.CopyAttribute(&m.request, name, value.bytes)
		}
	}
}

// decodeClaims looks in each token that jwt_authn has left in the metadata.
func (m *message) decodeClaims(metadata fields, p *policy.Policy) {
	for tokens, _ := metadata.find(policy.ClaimsNamespace); tokens.next(); {
		_, token := tokens.inner().entry()
		policy.CopyClaims(p, &m.request, wireValue(token))
	}
}

// wireValue is a google.protobuf.Value. It implements policy.Claim.
type wireValue fields

func (v wireValue) Member(name string) (wireValue, bool) {
	f := fields(v)
	if !f.next() || f.number != fieldStructValue {
		return wireValue{}, false
	}
	member, ok := f.inner().find(name)
	return wireValue(member), ok
}

func (v wireValue) Text() (string, bool) {
	f := fields(v)
	f.next()
	switch f.number {
	case fieldStringValue:
		return string(f.bytes), true
	case fieldNumberValue:
		return policy.NumberClaim(math.Float64frombits(f.varint)), true
	case fieldBoolValue:
		return strconv.FormatBool(f.varint != 0), true
	}
	return "", false
}

func (b *bodyModes) decode(f fields) {
	for f.next() {
		mode := filterv3.ProcessingMode_BodySendMode(f.varint)
		switch f.number {
		case fieldRequestBodyMode:
			b.request = mode
		case fieldResponseBodyMode:
			b.response = mode
		}
	}
}

// fields steps through one protobuf message.
type fields struct {
	rest   []byte
	broken *bool // set if the message is malformed; shared with the messages inside it

	// These describe the current field.
	number protowire.Number
	bytes  []byte
	varint uint64 // or the bits of a fixed64
}

func (f *fields) inner() fields { return fields{rest: f.bytes, broken: f.broken} }

// entry reads the message as one entry of a map.
func (f fields) entry() (key []byte, value fields) {
	for f.next() {
		switch f.number {
		case fieldMapKey:
			key = f.bytes
		case fieldMapValue:
			value = f.inner()
		}
	}
	return key, value
}

// find looks a key up in the map that is the message's first field.
func (f fields) find(want string) (fields, bool) {
	for f.next() {
		if f.number == fieldMap {
			if key, value := f.inner().entry(); string(key) == want {
				return value, true
			}
		}
	}
	return fields{}, false
}

// next moves to the next field. It reports false at the end of the message, or if that is malformed.
func (f *fields) next() bool {
	b := f.rest
	if len(b) == 0 {
		return false
	}
	// Nearly every field is a short string, with one byte each for its tag and length. A tag no larger than
	// typeMask has the invalid field number 0, which is left for protowire to refuse.
	if len(b) >= shortPrefix &&
		b[0]&(continuationBit|typeMask) == byte(protowire.BytesType) && b[0] > typeMask &&
		b[1] < continuationBit && int(b[1]) <= len(b)-shortPrefix {
		end := shortPrefix + b[1]
		f.number, f.bytes, f.varint, f.rest = protowire.Number(b[0]>>typeBits), b[shortPrefix:end], 0, b[end:]
		return true
	}
	number, kind, n := protowire.ConsumeTag(f.rest)
	if n >= 0 {
		f.number, f.bytes, f.varint, f.rest = number, nil, 0, f.rest[n:]
		switch kind {
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(f.rest)
		case protowire.VarintType:
			f.varint, n = protowire.ConsumeVarint(f.rest)
		case protowire.Fixed64Type:
			f.varint, n = protowire.ConsumeFixed64(f.rest)
		default:
			n = protowire.ConsumeFieldValue(number, kind, f.rest)
		}
	}
	if n < 0 {
		*f.broken = true
		return false
	}
	f.rest = f.rest[n:]
	return true
}
