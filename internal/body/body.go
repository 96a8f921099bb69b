// Package body works out what a request's body needs reserved as it goes by. It
// counts bytes, as they are sent or as they decode, and keeps none.
package body

import "math"

// Kind is how a body is weighed.
type Kind uint8

// The kinds. Their order matters: those from Capped on are watched, and those from Messages on are gRPC streams.
const (
	None            Kind = iota // no body, or a tunnel
	Fixed                       // by a rule, whatever its size
	Declared                    // by its Content-Length, which Envoy enforces
	Capped                      // by a rule, and counted only to keep it under the cap
	Undeclared                  // by Cap as a guess, or else by what has arrived; at its end, by its true size
	Growing                     // by what has arrived
	Messages                    // by the gRPC messages under way
	GrowingMessages             // by all the gRPC messages so far
)

// Scale is a factor in thousandths, so that 1.4 times 1000 is exactly 1400.
type Scale int64

// Unscaled changes nothing.
const Unscaled Scale = 1000

// Of scales bytes, rounding up. It divides before it multiplies, to avoid overflow.
func (s Scale) Of(bytes int64) int64 {
	const one = int64(Unscaled)
	return bytes/one*int64(s) + (bytes%one*int64(s)+one-1)/one
}

// Within is the most bytes whose scaled size is no more than limit.
func (s Scale) Within(limit int64) int64 { return limit * int64(Unscaled) / int64(s) }

// Plan is how one body is weighed. Its sizes are before Scale: of bytes as sent, or as decoded if it has an Encoding.
type Plan struct {
	Kind  Kind
	Size  int64 // what to reserve at first
	Cap   int64 // the most that a body, or one gRPC message, may be
	Room  int64 // the most that the pool could ever hold of it
	Scale Scale
	// Encoding is only for the kinds from Growing on.
	Encoding Encoding
	// Oversized is true if its declared length is past the cap.
	Oversized bool
	// Shadow is true in shadow mode. After SkipDecoding a body then weighs its estimated size instead of Cap, since
	// the weight protects nothing and only goes into the statistics.
	Shadow bool
}

// Watched reports whether the weight depends on seeing the body.
func (p Plan) Watched() bool { return p.Kind >= Capped }

// ByRule reports a weight that does not depend on the body's size.
func (p Plan) ByRule() bool { return p.Kind == Fixed || p.Kind == Capped }

// Heaviest is the most that the body, or one gRPC message, can come to weigh.
func (p Plan) Heaviest() int64 {
	if p.ByRule() {
		return p.Weight()
	}
	return p.Scale.Of(p.Cap)
}

// Weight is what to reserve at first.
func (p Plan) Weight() int64 { return p.Scale.Of(p.Size) }

// Guess is the weight to assume for a body of unknown length, or 0 for none. A Growing body gets one only if it is
// not watched, since it cannot then be weighed as it grows.
func (p Plan) Guess(watched bool) int64 {
	if p.Kind == Undeclared || p.Kind == Growing && !watched {
		return p.Scale.Of(p.Cap)
	}
	return 0
}

// Need is what must be held before a chunk is let through.
type Need struct {
	Bytes int64
	// Keep is the part of Bytes that was already in use before the chunk. Whatever is held beyond Keep is for
	// complete gRPC messages, and can be released before waiting for the rest.
	Keep int64
	// Size is that of the body so far, or of the largest message that began in the chunk.
	Size     int64
	TooLarge bool
	// Limit is the size that it has exceeded, if it is too large.
	Limit int64
}

// A Meter weighs one body. Give each chunk to Count, in as many pieces as you like, and then call Weigh.
type Meter struct {
	Plan
	ended bool
	total int64 // bytes so far; for gRPC, the sizes of the messages begun
	held  int64 // the last need, unscaled

	// These describe the current chunk.
	chunkBegun bool  // Count has had some of it; only for gRPC
	keep       int64 // becomes Need.Keep, once scaled
	largest    int64 // becomes Need.Size

	prefix    [prefixSize]byte // of the next gRPC message
	prefixLen int              // how much of it has come

	// These describe the gRPC message under way.
	messageLength int64 // as sent
	messageWeight int64
	remaining     int64 // how much of its length is still to come

	decoder *decoder // of the body, or of the message under way; nil if that is weighed as sent
	// overestimated is the part of total that complete messages were given only because they could not be
	// measured. It is reserved, but never makes a request too large.
	overestimated int64
	work          int64 // how much more decoding Count may do
	// skipping is true from SkipDecoding to the end of the chunk. Messages are then estimated from ratio.
	skipping bool
	ratio    float64 // decoded bytes for each byte sent, when decoding was skipped
}

// A gRPC message begins with a flag and a 32-bit length.
const prefixSize = 5

// NewMeter starts with the plan's weight held, or its guess. If the plan has an Encoding, the Meter must be closed.
func NewMeter(p Plan, guessed bool) Meter {
	m := Meter{Plan: p, held: p.Size, work: math.MaxInt64}
	if guessed {
		m.held = p.Cap
	}
	// When we see the cap exceeded, the service may have decoded up to a margin more than we have. That too must fit
	// in the pool, so lower the cap, unless the pool is so small that little would be left.
	if (p.Encoding == Gzip || p.Encoding == Deflate) && p.Room > 2*flateMargin {
		m.Cap = min(p.Cap, p.Room-flateMargin)
	}
	if p.Encoding != Identity && p.Kind == Growing {
		m.startDecoder()
	}
	return m
}

func (m *Meter) startDecoder() {
	m.decoder = &decoder{encoding: m.Encoding, limit: m.Cap}
	if m.Encoding == Unknown {
		m.decoder.unmeasurable, m.decoder.done = true, true
	} else if m.skipping || m.largest > m.Cap {
		m.decoder.ratio, m.decoder.done = m.ratio, true
	}
}

// Close stops any decoding.
func (m *Meter) Close() {
	if m.decoder != nil {
		m.decoder.end()
	}
}

// LimitWork bounds the decoding that Count does from now on. One unit is about the work of decoding one zero byte.
func (m *Meter) LimitWork(work int64) { m.work = work }

// HasWorkLeft reports that Count stopped at the limit set by LimitWork. The caller must then call LimitWork or
// SkipDecoding, and give Count what it did not take, even if that is nothing.
func (m *Meter) HasWorkLeft() bool { return m.decoder != nil && m.decoder.hasWorkLeft }

// SkipDecoding gives up decoding this chunk. Call it only while HasWorkLeft is true. The body or message then weighs
// the cap. It is too large if it would exceed the cap at the ratio seen so far, and so is any later message in the
// chunk.
func (m *Meter) SkipDecoding() {
	m.decoder.end()
	m.skipping, m.ratio, m.decoder.unmeasurable = true, m.decoder.ratio, !m.Shadow
}

// Count takes a piece of the current chunk, and returns how many bytes it took. A chunk is what the proxy lets
// through at once.
func (m *Meter) Count(piece []byte) (taken int) {
	if m.Kind < Messages {
		taken = len(piece)
		if m.decoder != nil {
			taken = m.decoder.feed(piece, &m.work)
		}
		m.total += int64(taken)
		return taken
	}
	if len(piece) > 0 && !m.chunkBegun {
		m.chunkBegun = true
		if m.Kind == Messages {
			m.keep, m.total, m.overestimated = m.messageWeight, m.messageWeight, 0
		}
	}
	return m.addMessages(piece)
}

// Weigh ends the chunk, and returns what must be reserved before the service may have it.
func (m *Meter) Weigh(last bool) Need {
	keep := int64(math.MaxInt64)
	var certain int64 // for gRPC, the bytes that the pool would surely have to hold at once
	m.ended = m.ended || last
	if m.Kind >= Messages && m.decoder != nil {
		m.carryMessageOver()
	}
	switch m.Kind {
	case None, Fixed, Declared:
	case Capped:
		// Size stays 0. It is recorded for sizing the pool, and this body's weight does not depend on it.
		return Need{Bytes: m.Weight(), Keep: m.Weight(), TooLarge: m.total > m.Cap, Limit: m.Cap}
	case Undeclared, Growing:
		if m.decoder != nil {
			m.weighDecoded()
			break
		}
		m.largest = m.total
		if m.ended || m.total > m.held {
			m.held = m.total
		}
	case GrowingMessages:
		certain = m.total - m.overestimated - m.overestimate()
		m.held = max(certain, min(m.total, m.Room))
	case Messages:
		// An empty chunk only ends the call, whose last message is held to the end.
		if m.chunkBegun {
			keep, m.held, certain = m.keep, m.total, m.total-m.overestimated-m.notYetArrived()
			// Two large messages may meet in a chunk and together pass the whole pool.
			// What has yet to be sent of the second is then reserved at the next chunk.
			if m.largest <= m.Cap && certain <= m.Room {
				m.held = min(m.total, m.Room)
			}
		}
	}
	need := Need{Bytes: m.Scale.Of(m.held), Keep: m.Scale.Of(min(keep, m.held)), Size: m.largest}
	if m.largest > m.Cap {
		need.TooLarge, need.Limit = true, m.Cap
	} else if certain > m.Room {
		need.TooLarge, need.Limit = true, m.Room
	}
	m.chunkBegun, m.largest, m.skipping = false, 0, false
	return need
}

// weighDecoded never weighs a body at less than was sent, so that input which decodes to nothing is capped too.
func (m *Meter) weighDecoded() {
	if m.ended {
		m.decoder.end()
	}
	m.largest, m.held = max(m.total, m.decoder.size), max(m.total, m.decoder.weight(m.Room))
}

// ReleaseIdle frees the complete messages of an idle gRPC stream, and returns what must still be held.
func (m *Meter) ReleaseIdle() int64 {
	if m.Kind == Messages && !m.ended && !m.chunkBegun {
		m.held = min(m.held, m.messageWeight)
	}
	return m.Scale.Of(m.held)
}

// Arriving reports that the client is in the middle of a body or a gRPC message, and so could stall. It is false if
// the weight is set by a rule.
func (m *Meter) Arriving() bool {
	switch {
	case m.ended, m.ByRule():
		return false
	case m.Kind == Declared:
		return m.total < m.Size
	case m.Kind >= Messages:
		return m.remaining > 0
	default:
		return m.Watched()
	}
}

// Ended reports that the body's last chunk has been seen.
func (m *Meter) Ended() bool { return m.ended }
