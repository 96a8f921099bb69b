package body

import "encoding/binary"

// overestimate is the part of the current message's weight that it may turn out not to need: the decoder's margin, or
// the rest of the cap if it cannot be measured.
func (m *Meter) overestimate() int64 {
	if m.decoder == nil {
		return 0
	}
	return m.messageWeight - max(m.messageLength, m.decoder.size)
}

// notYetArrived is the part of the current message's weight that has not been received or decoded.
func (m *Meter) notYetArrived() int64 {
	if m.decoder == nil {
		return m.remaining
	}
	return m.messageWeight - max(m.messageLength-m.remaining, m.decoder.size)
}

// addMessages adds to the total each gRPC message that begins in chunk, and returns how much of chunk it took.
func (m *Meter) addMessages(chunk []byte) int {
	rest := chunk
	for len(rest) > 0 || m.decoder != nil {
		if m.remaining == 0 && m.decoder == nil {
			rest = rest[m.addPrefix(rest):]
		}
		n := int(min(m.remaining, int64(len(rest))))
		if m.decoder != nil {
			n = m.decoder.feed(rest[:n], &m.work)
		}
		m.remaining, rest = m.remaining-int64(n), rest[n:]
		if m.decoder != nil {
			m.weighMessage()
		}
		if m.remaining > 0 || m.HasWorkLeft() {
			break
		}
		m.overestimated += m.overestimate()
		m.messageWeight, m.decoder = 0, nil
	}
	return len(chunk) - len(rest)
}

// addPrefix returns how much of chunk belongs to the next message's prefix.
func (m *Meter) addPrefix(chunk []byte) int {
	const compressed = 1 // in the flag
	n := copy(m.prefix[m.prefixLen:], chunk)
	m.prefixLen += n
	if m.prefixLen == prefixSize {
		m.messageLength = int64(binary.BigEndian.Uint32(m.prefix[1:]))
		m.prefixLen = 0
		m.messageWeight, m.remaining = m.messageLength, m.messageLength
		m.total += m.messageLength
		m.largest = max(m.largest, m.messageLength)
		if m.Encoding != Identity && m.prefix[0]&compressed != 0 {
			m.startDecoder()
		}
	}
	return n
}

// weighMessage brings the weight of a compressed message up to date.
func (m *Meter) weighMessage() {
	if m.remaining == 0 && !m.HasWorkLeft() {
		m.decoder.end()
	}
	weight := max(m.messageLength, m.decoder.weight(m.Room))
	m.total += weight - m.messageWeight
	m.messageWeight = weight
	m.largest = max(m.largest, m.decoder.size)
}

// carryMessageOver is for a compressed message that is still under way at the end of a chunk.
func (m *Meter) carryMessageOver() {
	if m.skipping {
		// Within this chunk, the cap reserved for the message whose decoding was skipped covers the later
		// ones too. That is released at the next chunk, so a message that continues needs the cap for itself.
		m.decoder.unmeasurable = !m.Shadow
	}
	if m.ended {
		m.decoder.end()
	}
	m.weighMessage()
}
