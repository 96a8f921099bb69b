package processor

import (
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

// phase is the number of the field that a message carries.
type phase protowire.Number

const (
	requestHeaders phase = iota + 2
	responseHeaders
	requestBody
	responseBody
	requestTrailers
	responseTrailers
)

// message is the part of a ProcessingRequest that matters here.
type message struct {
	phase       phase // 0 for one that this server does not know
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
		case 8:
			if len(p.Reads.Claims) > 0 {
				m.decodeClaims(f.inner(), p)
			}
		case 9:
			if p.Reads.Attributes != 0 {
				m.decodeAttributes(f.inner(), p)
			}
		case 10:
			m.observing = f.varint != 0
		case 11:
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
		case 1:
			for list := f.inner(); list.next(); {
				if list.number == 1 {
					m.decodeHeader(&list, p)
				}
			}
		case 3:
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
		case 1:
			name = f.bytes
		case 2, 3: // value, raw_value
			value = f.bytes
		}
	}
	if m.phase == requestHeaders {
		p.CopyHeader(&m.request, name, value)
	} else {
		m.response.CopyHeader(name, value)
	}
}

// shortHeader reads the usual form in one go: a name and a raw value, each with a length of one byte.
func shortHeader(b []byte) (name, value []byte, ok bool) {
	const nameTag, rawValueTag = 1<<3 | byte(protowire.BytesType), 3<<3 | byte(protowire.BytesType)
	if len(b) < 2 || b[0] != nameTag || b[1] >= 0x80 {
		return nil, nil, false
	}
	end := 2 + int(b[1])
	if len(b) < end+2 || b[end] != rawValueTag || b[end+1] >= 0x80 || int(b[end+1]) != len(b)-end-2 {
		return nil, nil, false
	}
	return b[2:end], b[end+2:], true
}

func (m *message) decodeBody(f fields) {
	for f.next() {
		switch f.number {
		case 1:
			m.chunk = f.bytes
		case 2:
			m.endOfStream = f.varint != 0
		}
	}
}

// chunkPlace says where in a message its chunk is, and where the field around that ends.
type chunkPlace struct {
	phase               phase
	start, end, bodyEnd int
}

// chunkHeadSize is the most that stands before a chunk: two tags, and two lengths of 32 bits.
const chunkHeadSize = 2 * (1 + 5)

// findChunk looks at the head of a message of that size. Envoy writes a chunk before any other field.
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
	return c, (c.phase == requestBody || c.phase == responseBody) && inner == 1 && len(head) <= end && end <= bodyEnd && bodyEnd <= size
}

// decodeAttributes reads one entry of the map from a filter's name to its attributes.
func (m *message) decodeAttributes(entry fields, p *policy.Policy) {
	for _, attributes := entry.entry(); attributes.next(); {
		if name, value := attributes.inner().entry(); value.next() && value.number == stringValue {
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

// The fields of a google.protobuf.Value.
const (
	numberValue = 2
	stringValue = 3
	boolValue   = 4
	structValue = 5
)

func (v wireValue) Member(name string) (wireValue, bool) {
	f := fields(v)
	if !f.next() || f.number != structValue {
		return wireValue{}, false
	}
	member, ok := f.inner().find(name)
	return wireValue(member), ok
}

func (v wireValue) Text() (string, bool) {
	f := fields(v)
	switch f.next(); f.number {
	case stringValue:
		return string(f.bytes), true
	case numberValue:
		return policy.NumberClaim(math.Float64frombits(f.varint)), true
	case boolValue:
		return strconv.FormatBool(f.varint != 0), true
	}
	return "", false
}

func (b *bodyModes) decode(f fields) {
	for f.next() {
		switch mode := filterv3.ProcessingMode_BodySendMode(f.varint); f.number {
		case 1:
			b.request = mode
		case 2:
			b.response = mode
		}
	}
}

// fields steps through one protobuf message.
type fields struct {
	rest   []byte
	broken *bool // shared with the messages inside it

	number protowire.Number
	bytes  []byte
	varint uint64
}

func (f *fields) inner() fields { return fields{rest: f.bytes, broken: f.broken} }

// entry reads the message as one entry of a map.
func (f fields) entry() (key []byte, value fields) {
	for f.next() {
		switch f.number {
		case 1:
			key = f.bytes
		case 2:
			value = f.inner()
		}
	}
	return key, value
}

// find looks a key up in the map that is the message's first field.
func (f fields) find(want string) (fields, bool) {
	for f.next() {
		if f.number == 1 {
			if key, value := f.inner().entry(); string(key) == want {
				return value, true
			}
		}
	}
	return fields{}, false
}

func (f *fields) next() bool {
	b := f.rest
	if len(b) == 0 {
		return false
	}
	// Nearly every field is a short string, with one byte each for its tag and length.
	if len(b) > 1 && b[0]&0x87 == byte(protowire.BytesType) && b[0] > 7 && b[1] < 0x80 && int(b[1]) <= len(b)-2 {
		f.number, f.bytes, f.varint, f.rest = protowire.Number(b[0]>>3), b[2:2+b[1]], 0, b[2+b[1]:]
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
