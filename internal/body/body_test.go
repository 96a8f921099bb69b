package body

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func frames(sizes ...int) (wire []byte) {
	for _, size := range sizes {
		wire = append(binary.BigEndian.AppendUint32(append(wire, 0), uint32(size)), make([]byte, size)...)
	}
	return wire
}

func meter(kind Kind, size, limit, room int64) *Meter {
	return new(NewMeter(Plan{Kind: kind, Cap: limit, Room: room, Scale: Unscaled}, size > 0))
}

// Add takes a chunk in two pieces, which must make no difference.
func (m *Meter) Add(chunk []byte, last bool) Need {
	m.Count(chunk[:len(chunk)/3])
	m.Count(chunk[len(chunk)/3:])
	return m.Weigh(last)
}

func TestUndeclaredBodyShrinksOnlyAtItsEnd(t *testing.T) {
	m := meter(Undeclared, 10, 10, 99)
	assert.EqualValues(t, 10, m.Add(make([]byte, 3), false).Bytes)
	assert.Equal(t, Need{Bytes: 7, Keep: 7, Size: 7}, m.Add(make([]byte, 4), true))
	assert.False(t, meter(Undeclared, 10, 10, 99).Add(make([]byte, 10), false).TooLarge)
	assert.True(t, meter(Undeclared, 10, 10, 99).Add(make([]byte, 11), false).TooLarge)
}

func TestUndeclaredBodyWithNoGuessGrows(t *testing.T) {
	m := meter(Undeclared, 0, 10, 99)
	assert.EqualValues(t, 3, m.Add(make([]byte, 3), false).Bytes)
	assert.Equal(t, Need{Bytes: 11, Keep: 11, Size: 11, TooLarge: true, Limit: 10}, m.Add(make([]byte, 8), false))
}

// checkMessages compares each need with the messages that the chunk overlaps.
func checkMessages(t *testing.T, sizes []int, chunkSize func() int) {
	wire := frames(sizes...)
	m, growing := meter(Messages, 0, 1<<20, 1<<30), meter(GrowingMessages, 0, 1<<20, 1<<30)
	for from, to := 0, 0; to < len(wire); from = to {
		to = min(from+chunkSize(), len(wire))
		var touched, begun, end int
		for _, size := range sizes {
			start := end + prefixSize
			if end = start + size; start <= to {
				if begun += size; end > from {
					touched += size
				}
			}
		}
		require.EqualValues(t, touched, m.Add(wire[from:to], false).Bytes, "sizes %v, chunk %d to %d", sizes, from, to)
		require.EqualValues(t, begun, growing.Add(wire[from:to], false).Bytes)
	}
	require.False(t, m.Arriving())
	require.Zero(t, m.ReleaseIdle())
}

func TestMessagesAreWeighedWhereverChunksSplitThem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		sizes := make([]int, random.IntN(8))
		for i := range sizes {
			sizes[i] = random.IntN(300) >> random.IntN(9)
		}
		checkMessages(t, sizes, func() int { return 1 + random.IntN(200)>>random.IntN(8) })
	}
}

func FuzzMessages(f *testing.F) {
	f.Add([]byte{0, 9, 200}, uint8(3))
	f.Fuzz(func(t *testing.T, raw []byte, step uint8) {
		var sizes []int
		for _, b := range raw[:min(len(raw), 50)] {
			sizes = append(sizes, int(b))
		}
		checkMessages(t, sizes, func() int { return 1 + int(step) })
		need := meter(Messages, 0, 100, 1000).Add(raw, false)
		require.True(t, need.TooLarge || need.Keep <= need.Bytes && need.Bytes <= 1000)
	})
}

func TestLastMessageIsHeldToTheEnd(t *testing.T) {
	m := meter(Messages, 0, 10, 99)
	m.Add(frames(9), false)
	assert.EqualValues(t, 9, m.Add(nil, true).Bytes)
	assert.EqualValues(t, 9, m.ReleaseIdle())
}

func TestCapIsOnAMessageAndThePoolOnWhatIsThere(t *testing.T) {
	assert.True(t, meter(Messages, 0, 10, 99).Add(frames(11)[:5], false).TooLarge)
	assert.False(t, meter(Messages, 0, 10, 99).Add(frames(10, 10, 10), false).TooLarge)
	assert.True(t, meter(Messages, 0, 10, 15).Add(frames(10, 10), false).TooLarge)
	assert.True(t, meter(GrowingMessages, 0, 10, 15).Add(frames(10, 10)[:21], false).TooLarge)

	m, wire := meter(Messages, 0, 10, 15), frames(10, 10)
	assert.Equal(t, Need{Bytes: 15, Size: 10}, m.Add(wire[:22], false), "12 bytes have really come")
	assert.Equal(t, Need{Bytes: 10, Keep: 10}, m.Add(wire[22:], false))
}

func TestScaleIsExact(t *testing.T) {
	assert.EqualValues(t, 1400, Scale(1400).Of(1000))
	assert.EqualValues(t, 2, Scale(1400).Of(1))
	assert.EqualValues(t, 1000<<50, Scale(1_000_000).Of(1<<50))
	for limit := range int64(3000) {
		most := Scale(1400).Within(limit)
		require.LessOrEqual(t, Scale(1400).Of(most), limit)
		require.Greater(t, Scale(1400).Of(most+1), limit)
	}
}
