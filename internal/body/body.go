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
	size, due int64            // of the message under way, and how much is still to come
}

// A gRPC message begins with a flag and a 32-bit length.
const prefixSize = 5

// NewMeter starts with the plan's weight held, or its guess.
func NewMeter(p Plan, guessed bool) Meter {
	if guessed {
		return Meter{Plan: p, held: p.Cap}
	}
	return Meter{Plan: p, held: p.Size}
}

// Count takes a piece of the next chunk. A chunk is what the proxy lets through at once.
func (m *Meter) Count(piece []byte) {
	switch {
	case m.Kind < Messages:
		m.total += int64(len(piece))
	case len(piece) > 0:
		if m.Kind == Messages && !m.begun {
			m.keep, m.total = m.size, m.size
		}
		m.begun = true
		m.addMessages(piece)
	}
}

// Weigh ends the chunk.
func (m *Meter) Weigh(last bool) Need {
	keep, most := int64(math.MaxInt64), int64(0) // the most that is there at once
	m.ended = m.ended || last
	switch m.Kind {
	case None, Fixed, Declared:
	case Undeclared, Growing:
		if m.largest = m.total; m.ended || m.total > m.held {
			m.held = m.total
		}
	case GrowingMessages:
		m.held, most = m.total, m.total
	case Messages:
		// An empty chunk only ends the call, whose last message is held to the end.
		if m.begun {
			keep, m.held, most = m.keep, m.total, m.total-m.due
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
	m.begun, m.largest = false, 0
	return need
}

// addMessages adds to the total each message that begins in chunk.
func (m *Meter) addMessages(chunk []byte) {
	for len(chunk) > 0 {
		if m.due > 0 {
			n := min(m.due, int64(len(chunk)))
			m.due, chunk = m.due-n, chunk[n:]
		} else {
			n := copy(m.prefix[m.prefixed:], chunk)
			if m.prefixed, chunk = m.prefixed+n, chunk[n:]; m.prefixed == prefixSize {
				m.size = int64(binary.BigEndian.Uint32(m.prefix[1:]))
				m.prefixed, m.due, m.total, m.largest = 0, m.size, m.total+m.size, max(m.largest, m.size)
			}
		}
		if m.due == 0 {
			m.size = 0
		}
	}
}

// Rest frees the complete messages of a gRPC stream that has gone quiet, and
// returns what must still be held.
func (m *Meter) Rest() int64 {
	if m.Kind == Messages && !m.ended && !m.begun {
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
