// Package body works out what a request's body needs reserved as it goes by. It
// counts bytes and keeps none.
package body

import (
	"encoding/binary"
	"math"
)

// Kind is how a body is weighed.
type Kind uint8

// The kinds. Those from Undeclared on are watched.
const (
	None            Kind = iota // no body, or a tunnel
	Fixed                       // by a rule, whatever its size
	Declared                    // by its Content-Length, which Envoy enforces
	Undeclared                  // at the cap until it ends, then at its true size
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

// Plan is how one body is weighed. Its sizes are of bytes as sent.
type Plan struct {
	Kind  Kind
	Size  int64 // what to reserve at first
	Cap   int64 // the most that a body, or one gRPC message, may be
	Room  int64 // the most that the pool could ever hold of it
	Scale Scale
}

// Watched reports whether the weight depends on seeing the body.
func (p Plan) Watched() bool { return p.Kind >= Undeclared }

// Oversized reports a body that can never fit.
func (p Plan) Oversized() bool { return p.Kind == Declared && p.Size > p.Cap }

// Weight is what to reserve at first.
func (p Plan) Weight() int64 { return p.Scale.Of(p.Size) }

// Need is what must be held before a chunk is let through.
type Need struct {
	Bytes int64
	// Keep is the part of Bytes that was in use before the chunk. Any more that is
	// held can go back before waiting for the rest.
	Keep     int64
	TooLarge bool
}

// Meter follows one body.
type Meter struct {
	Plan
	ended bool
	total int64 // bytes so far; for gRPC, the sizes of the messages begun
	held  int64 // the last need, unscaled

	prefix    [prefixSize]byte // of the next gRPC message
	prefixed  int              // how much of it has come
	size, due int64            // of the message under way, and how much is still to come
}

// A gRPC message begins with a flag and a 32-bit length.
const prefixSize = 5

// NewMeter starts with the plan's weight held.
func NewMeter(p Plan) Meter { return Meter{Plan: p, held: p.Size} }

// Add takes the next chunk.
func (m *Meter) Add(chunk []byte, last bool) Need {
	keep, tooLarge := int64(math.MaxInt64), false
	m.ended = m.ended || last
	switch m.Kind {
	case None, Fixed, Declared:
		m.total += int64(len(chunk))
	case Undeclared, Growing:
		m.total += int64(len(chunk))
		if tooLarge = m.total > m.Cap; m.ended || m.total > m.held {
			m.held = m.total
		}
	case GrowingMessages:
		tooLarge = m.addMessages(chunk) > m.Cap || m.total > m.Room
		m.held = m.total
	case Messages:
		// An empty chunk only ends the call, whose last message is held to the end.
		if len(chunk) > 0 {
			keep, m.total = m.size, m.size
			tooLarge = m.addMessages(chunk) > m.Cap || m.total-m.due > m.Room
			// Two large messages may meet in a chunk and together pass the whole pool.
			// What has yet to be sent of the second is then reserved at the next chunk.
			if m.held = m.total; !tooLarge {
				m.held = min(m.total, m.Room)
			}
		}
	}
	return Need{Bytes: m.Scale.Of(m.held), Keep: m.Scale.Of(min(keep, m.held)), TooLarge: tooLarge}
}

// addMessages adds to the total each message that begins in chunk.
func (m *Meter) addMessages(chunk []byte) (largest int64) {
	for len(chunk) > 0 {
		if m.due > 0 {
			n := min(m.due, int64(len(chunk)))
			m.due, chunk = m.due-n, chunk[n:]
		} else {
			n := copy(m.prefix[m.prefixed:], chunk)
			if m.prefixed, chunk = m.prefixed+n, chunk[n:]; m.prefixed == prefixSize {
				m.size = int64(binary.BigEndian.Uint32(m.prefix[1:]))
				m.prefixed, m.due, m.total, largest = 0, m.size, m.total+m.size, max(largest, m.size)
			}
		}
		if m.due == 0 {
			m.size = 0
		}
	}
	return largest
}

// Rest frees the complete messages of a gRPC stream that has gone quiet, and
// returns what must still be held.
func (m *Meter) Rest() int64 {
	if m.Kind == Messages && !m.ended {
		m.held = min(m.held, m.size)
	}
	return m.Scale.Of(m.held)
}

// Arriving reports that the client still owes bytes that are reserved for it.
func (m *Meter) Arriving() bool {
	switch {
	case m.ended:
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
