// Package body works out what a request's body needs reserved as it goes by. It
// counts bytes, as they are sent or as they decode, and keeps none.
package body

import "math"

// Kind is how a body is weighed.
type Kind uint8

// The kinds. Those from Capped on are watched.
const (
	None            Kind = iota // no body, or a tunnel
	Fixed                       // by a rule, whatever its size
	Declared                    // by its Content-Length, which Envoy enforces
	Capped                      // by a rule, and counted only to keep it under the cap
	Undeclared                  // by a guess or by what has arrived, and at its end by its true size
	Growing                     // by what has arrived
	Messages                    // by the gRPC messages under way
	GrowingMessages             // by all the gRPC messages so far
)

// Scale is a factor in thousandths, so that 1.4 times 1000 is exactly 1400.
type Scale int64

// Unscaled changes nothing.
const Unscaled Scale = 1000

// Of rounds up.
func (s Scale) Of(bytes int64) int64 {
	return bytes/1000*int64(s) + (bytes%1000*int64(s)+999)/1000
}

// Within is the most bytes whose scaled size is no more than limit.
func (s Scale) Within(limit int64) int64 { return limit * 1000 / int64(s) }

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
	// Shadow has an estimate stand as the weight of a body that was hurried. Nothing is at stake but the figures.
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

// Guess is what a body of unknown length may come to weigh, or 0. A body that is not
// watched cannot be weighed as it grows, so it gets a guess too.
func (p Plan) Guess(watched bool) int64 {
	if p.Kind == Undeclared || p.Kind == Growing && !watched {
		return p.Scale.Of(p.Cap)
	}
	return 0
}

// Need is what must be held before a chunk is let through.
type Need struct {
	Bytes int64
	// Keep is the part of Bytes that was in use before the chunk. Any more that is
	// held can go back before waiting for the rest.
	Keep int64
	// Size is that of the body so far, or of the largest message that began in the chunk.
	Size     int64
	TooLarge bool
	// Limit is the size that it has passed, if it is too large.
	Limit int64
}

// Meter follows one body.
type Meter struct {
	Plan
	ended bool
	total int64 // bytes so far; for gRPC, the sizes of the messages begun
	held  int64 // the last need, unscaled

	// These are of the gRPC chunk in hand.
	begun         bool
	keep, largest int64

	prefix    [prefixSize]byte // of the next gRPC message
	prefixed  int              // how much of it has come
	size, due int64            // the weight of the message under way, and how much of it is still to come

	decoder *decoder // of the body, or of the message under way; nil if that is weighed as sent
	sent    int64    // the length of that message
	// guessed is the part of total that finished messages were given only because they could not be counted.
	guessed int64
	work    int64 // how much more decoding Count may do
	// hurried is true if the rest of this chunk is not to be decoded. Its messages are estimated by ratio.
	hurried bool
	ratio   float64
}

// A gRPC message begins with a flag and a 32-bit length.
const prefixSize = 5

// NewMeter starts with the plan's weight held, or its guess. If the plan has an Encoding, the Meter must be closed.
func NewMeter(p Plan, guessed bool) Meter {
	m := Meter{Plan: p, held: p.Size, work: math.MaxInt64}
	if guessed {
		m.held = p.Cap
	}
	// The service may be a margin ahead when the cap is seen to be passed, and that too must fit in the pool.
	if (p.Encoding == Gzip || p.Encoding == Deflate) && p.Room > 2*flateMargin {
		m.Cap = min(p.Cap, p.Room-flateMargin)
	}
	if p.Encoding != Identity && p.Kind == Growing {
		m.startDecoder()
	}
	return m
}

func (m *Meter) startDecoder() {
	m.decoder = &decoder{encoding: m.Encoding, most: m.Cap}
	if m.Encoding == Unknown {
		m.decoder.uncounted, m.decoder.done = true, true
	} else if m.hurried || m.largest > m.Cap {
		m.decoder.ratio, m.decoder.done = m.ratio, true
	}
}

// Close stops any decoding.
func (m *Meter) Close() {
	if m.decoder != nil {
		m.decoder.end()
	}
}

// LimitWork bounds the decoding that Count does from now on, to about the work of writing so many zeros.
func (m *Meter) LimitWork(work int64) { m.work = work }

// HasWorkLeft reports that the ration ran out. Count must then be given what it did not take, even if that is
// nothing, after another LimitWork or a SkipDecoding.
func (m *Meter) HasWorkLeft() bool { return m.decoder != nil && m.decoder.behind }

// SkipDecoding gives up decoding this chunk, and is only for when it is HasWorkLeft. The body or message then weighs the cap.
// It is too large, as is any later message in the chunk, if it would pass the cap at the ratio seen so far.
func (m *Meter) SkipDecoding() {
	m.decoder.end()
	m.hurried, m.ratio, m.decoder.uncounted = true, m.decoder.ratio, !m.Shadow
}

// Count takes a piece of the next chunk, and returns how much of it. A chunk is what the proxy lets through at once.
func (m *Meter) Count(piece []byte) (taken int) {
	if m.Kind < Messages {
		if taken = len(piece); m.decoder != nil {
			taken = m.decoder.feed(piece, &m.work)
		}
		m.total += int64(taken)
		return taken
	}
	if len(piece) > 0 && !m.begun {
		if m.begun = true; m.Kind == Messages {
			m.keep, m.total, m.guessed = m.size, m.size, 0
		}
	}
	return m.addMessages(piece)
}

// Weigh ends the chunk.
func (m *Meter) Weigh(last bool) Need {
	keep, most := int64(math.MaxInt64), int64(0) // the most that is there at once
	m.ended = m.ended || last
	if m.Kind >= Messages && m.decoder != nil {
		m.carryMessageOver()
	}
	switch m.Kind {
	case None, Fixed, Declared:
	case Capped:
		// Its size is left out, since it says nothing of the room that the pool needs.
		return Need{Bytes: m.Weight(), Keep: m.Weight(), TooLarge: m.total > m.Cap, Limit: m.Cap}
	case Undeclared, Growing:
		if m.decoder != nil {
			m.weighDecoded()
			break
		}
		if m.largest = m.total; m.ended || m.total > m.held {
			m.held = m.total
		}
	case GrowingMessages:
		most = m.total - m.guessed - m.unsure()
		m.held = max(most, min(m.total, m.Room))
	case Messages:
		// An empty chunk only ends the call, whose last message is held to the end.
		if m.begun {
			keep, m.held, most = m.keep, m.total, m.total-m.guessed-m.owed()
			// Two large messages may meet in a chunk and together pass the whole pool.
			// What has yet to be sent of the second is then reserved at the next chunk.
			if m.largest <= m.Cap && most <= m.Room {
				m.held = min(m.total, m.Room)
			}
		}
	}
	need := Need{Bytes: m.Scale.Of(m.held), Keep: m.Scale.Of(min(keep, m.held)), Size: m.largest}
	if m.largest > m.Cap {
		need.TooLarge, need.Limit = true, m.Cap
	} else if most > m.Room {
		need.TooLarge, need.Limit = true, m.Room
	}
	m.begun, m.largest, m.hurried = false, 0, false
	return need
}

// weighDecoded never gives less than was sent, so that input which decodes to nothing is capped too.
func (m *Meter) weighDecoded() {
	if m.ended {
		m.decoder.end()
	}
	m.largest, m.held = max(m.total, m.decoder.size), max(m.total, m.decoder.weight(m.Room))
}

// ReleaseIdle frees the complete messages of a gRPC stream that has gone quiet, and
// returns what must still be held.
func (m *Meter) ReleaseIdle() int64 {
	if m.Kind == Messages && !m.ended && !m.begun {
		m.held = min(m.held, m.size)
	}
	return m.Scale.Of(m.held)
}

// Arriving reports that the client still owes bytes that are reserved for it.
func (m *Meter) Arriving() bool {
	switch {
	case m.ended, m.ByRule():
		return false
	case m.Kind == Declared:
		return m.total < m.Size
	case m.Kind >= Messages:
		return m.due > 0
	default:
		return m.Watched()
	}
}

// Ended reports that the body's last chunk has been seen.
func (m *Meter) Ended() bool { return m.ended }
