package body

import "encoding/binary"

// unsure is the part of the message's weight that it may turn out not to need.
func (m *Meter) unsure() int64 {
	if m.decoder == nil {
		return 0
	}
	return m.size - max(m.sent, m.decoder.size)
}

// owed is the part of the message's weight that has not come yet.
func (m *Meter) owed() int64 {
	if m.decoder == nil {
		return m.due
	}
	return m.size - max(m.sent-m.due, m.decoder.size)
}

// addMessages adds to the total each message that begins in chunk, and returns how much of it that took.
func (m *Meter) addMessages(chunk []byte) int {
	rest := chunk
	for len(rest) > 0 || m.decoder != nil {
		if m.due == 0 && m.decoder == nil {
			rest = rest[m.addPrefix(rest):]
		}
		n := int(min(m.due, int64(len(rest))))
		if m.decoder != nil {
			n = m.decoder.feed(rest[:n], &m.work)
		}
		if m.due, rest = m.due-int64(n), rest[n:]; m.decoder != nil {
			m.weighMessage()
		}
		if m.due > 0 || m.HasWorkLeft() {
			break
		}
		m.guessed += m.unsure()
		m.size, m.decoder = 0, nil
	}
	return len(chunk) - len(rest)
}

// addPrefix returns how much of chunk belongs to the next message's prefix.
func (m *Meter) addPrefix(chunk []byte) int {
	const compressed = 1 // in the flag
	n := copy(m.prefix[m.prefixed:], chunk)
	if m.prefixed += n; m.prefixed == prefixSize {
		m.sent = int64(binary.BigEndian.Uint32(m.prefix[1:]))
		m.prefixed, m.size, m.due, m.total, m.largest = 0, m.sent, m.sent, m.total+m.sent, max(m.largest, m.sent)
		if m.Encoding != Identity && m.prefix[0]&compressed != 0 {
			m.startDecoder()
		}
	}
	return n
}

// weighMessage brings the weight of a compressed message up to date.
func (m *Meter) weighMessage() {
	if m.due == 0 && !m.HasWorkLeft() {
		m.decoder.end()
	}
	weight := max(m.sent, m.decoder.weight(m.Room))
	m.total, m.size, m.largest = m.total-m.size+weight, weight, max(m.largest, m.decoder.size)
}

// carryMessageOver is for a compressed message that is still under way at the end of a chunk.
func (m *Meter) carryMessageOver() {
	if m.hurried {
		m.decoder.uncounted = !m.Shadow // it outlasts the message that was hurried, so it needs the cap for itself
	}
	if m.ended {
		m.decoder.end()
	}
	m.weighMessage()
}
