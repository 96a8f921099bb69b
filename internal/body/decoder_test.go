package body

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A format is one way to send an Encoding. Its reader is a service's, and nil if that needs the whole body.
type format struct {
	Encoding
	encode func(plain []byte) []byte
	reader func(io.Reader) (io.Reader, error)
}

func written(open func(io.Writer) io.WriteCloser) func([]byte) []byte {
	return func(plain []byte) []byte {
		var out bytes.Buffer
		w := open(&out)
		_, _ = w.Write(plain)
		w.Close()
		return out.Bytes()
	}
}

// inTwo encodes each half by itself.
func inTwo(first, second func([]byte) []byte) func([]byte) []byte {
	return func(plain []byte) []byte {
		return slices.Concat(first(plain[:len(plain)/2]), second(plain[len(plain)/2:]))
	}
}

var (
	gzipped      = written(func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) })
	zstdStreamed = written(func(w io.Writer) io.WriteCloser {
		z, _ := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(64<<10))
		return z
	})
	zstdEncoder, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	zstdSized      = func(plain []byte) []byte { return zstdEncoder.EncodeAll(plain, nil) }

	gunzip = func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }
	unzstd = func(r io.Reader) (io.Reader, error) { return zstd.NewReader(r, zstd.WithDecoderConcurrency(1)) }

	formats = map[string]format{
		"gzip":         {Gzip, gzipped, gunzip},
		"gzip members": {Gzip, inTwo(gzipped, gzipped), gunzip},
		"gzip with a long header": {Gzip, written(func(w io.Writer) io.WriteCloser {
			z := gzip.NewWriter(w)
			z.Name, z.Comment, z.Extra = strings.Repeat("a", 5000), "b", make([]byte, 300)
			return z
		}), nil},
		"S2 frames": {Snappy, written(func(w io.Writer) io.WriteCloser {
			return s2.NewWriter(w, s2.WriterBlockSize(64<<10), s2.WriterConcurrency(1))
		}),
			func(r io.Reader) (io.Reader, error) { return snappy.NewReader(r), nil }},
		"gzip with padding": {Gzip, inTwo(func(plain []byte) []byte { return append(gzipped(plain), 0, 0, 0) }, gzipped), nil},
		"zlib":              {Deflate, written(func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) }), func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) }},
		"bare deflate": {Deflate, written(func(w io.Writer) io.WriteCloser {
			f, _ := flate.NewWriter(w, flate.BestSpeed)
			return f
		}), func(r io.Reader) (io.Reader, error) { return flate.NewReader(r), nil }},
		"zstd with a size": {Zstd, zstdSized, unzstd},
		"zstd stream":      {Zstd, zstdStreamed, unzstd},
		"zstd frames":      {Zstd, inTwo(zstdSized, zstdStreamed), unzstd},
		"zstd after a skippable frame": {Zstd, func(plain []byte) []byte {
			return append([]byte("\x50\x2a\x4d\x18\x02\x00\x00\x00ab"), inTwo(zstdSized, zstdSized)(plain)...)
		}, unzstd},
		"snappy block": {Snappy, func(plain []byte) []byte { return snappy.Encode(nil, plain) }, nil},
		"snappy frames": {Snappy, written(func(w io.Writer) io.WriteCloser { return snappy.NewBufferedWriter(w) }),
			func(r io.Reader) (io.Reader, error) { return snappy.NewReader(r), nil }},
	}
)

// text has runs, words and noise, so that every kind of block is used.
func text(random *rand.Rand, size int) (out []byte) {
	for len(out) < size {
		switch n := random.IntN(20_000); random.IntN(3) {
		case 0:
			out = append(out, make([]byte, 10*n)...)
		case 1:
			out = append(out, bytes.Repeat([]byte("http_requests_total{job=\"api\"} 17\n"), n/20)...)
		default:
			for range n / 16 {
				out = binary.LittleEndian.AppendUint32(out, random.Uint32())
			}
		}
	}
	return out[:size]
}

func decoding(kind Kind, e Encoding, limit int64) *Meter {
	return new(NewMeter(Plan{Kind: kind, Cap: limit, Room: 1 << 30, Scale: Unscaled, Encoding: e}, false))
}

// addInTurns takes a chunk as the module does.
func (m *Meter) addInTurns(chunk []byte, last bool, work int64) Need {
	for again := true; again; again = m.HasWorkLeft() {
		m.LimitWork(work)
		chunk = chunk[m.Count(chunk):]
	}
	return m.Weigh(last)
}

func (f format) decodable(start []byte) (n int64) {
	if f.reader == nil {
		return 0
	}
	if r, err := f.reader(bytes.NewReader(start)); err == nil {
		n, _ = io.Copy(io.Discard, r)
	}
	return n
}

func compressedMessage(payload []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{1}, uint32(len(payload))), payload...)
}

func TestWeightCoversAllThatCanBeDecodedWhereverChunksSplit(t *testing.T) {
	for name, f := range formats {
		random := rand.New(rand.NewPCG(1, 2))
		for _, size := range []int{1, 895, 5000, 70_000, 400_000} {
			wire := f.encode(text(random, size))
			for kind, prefix := range map[Kind]int{Growing: 0, Messages: prefixSize} {
				m, sent, need := decoding(kind, f.Encoding, 1<<20), compressedMessage(wire)[prefixSize-prefix:], Need{}
				for from, to := 0, 0; to < len(sent); from = to {
					to = min(from+1+random.IntN(len(sent))>>random.IntN(12), len(sent))
					need = m.addInTurns(sent[from:to], to == len(sent), 1<<random.IntN(20))
					require.False(t, need.TooLarge)
					if to > prefix {
						require.GreaterOrEqual(t, need.Bytes, f.decodable(sent[prefix:to]), "%s, %d bytes, after %d", name, size, to)
					}
				}
				assert.EqualValues(t, max(size, len(wire)), need.Bytes, "%s, %d bytes", name, size)
			}
		}
	}
}

func TestCompressedAndPlainMessagesShareAStream(t *testing.T) {
	wire := slices.Concat(compressedMessage(gzipped(make([]byte, 5000))), frames(30), compressedMessage(nil), compressedMessage(gzipped(make([]byte, 700))))
	m := decoding(Messages, Gzip, 5000)
	assert.Equal(t, Need{Bytes: 5730, Size: 5000}, m.addInTurns(wire, false, 10))
	assert.EqualValues(t, 700, m.addInTurns(compressedMessage(gzipped(make([]byte, 700))), false, 10).Bytes)
	assert.Zero(t, m.ReleaseIdle())
	assert.True(t, m.addInTurns(compressedMessage(gzipped(make([]byte, 5001))), false, 10).TooLarge)
	assert.EqualValues(t, 5730, decoding(GrowingMessages, Gzip, 5000).Add(wire, false).Bytes)
}

func TestBombIsRefusedAfterDecodingLittleMoreThanTheCap(t *testing.T) {
	const limit = 1 << 20
	plain := make([]byte, 32*limit)
	for name, f := range formats {
		m := decoding(Growing, f.Encoding, limit)
		assert.True(t, m.Add(f.encode(plain), false).TooLarge, name)
		if name == "gzip" || name == "zlib" || name == "zstd stream" {
			assert.LessOrEqual(t, m.decoder.written, int64(limit+128<<10), name)
		}
	}
}

func TestBombIsDecodedInFlatMemory(t *testing.T) {
	const limit = 256 << 20
	for _, name := range []string{"gzip", "zstd stream"} {
		wire := bytes.Repeat(formats[name].encode(make([]byte, 16<<20)), 64)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		assert.True(t, decoding(Growing, formats[name].Encoding, limit).Add(wire, true).TooLarge, name)
		runtime.ReadMemStats(&after)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(2<<20), name)
	}
}

func TestBodyThatCannotBeCountedWeighsTheCap(t *testing.T) {
	hugeWindow := []byte("\x28\xb5\x2f\xfd\x00\xa0\x09\x00\x00a")
	assert.EqualValues(t, 9999, decoding(Growing, Zstd, 9999).Add(hugeWindow, true).Bytes)
	assert.EqualValues(t, 9999, decoding(Growing, Snappy, 9999).Add([]byte(javaMagic+"more"), true).Bytes)
	growingWindow := []byte("\x28\xb5\x2f\xfd\x00\x00\x09\x00\x00a\x28\xb5\x2f\xfd\x00\x68\x09\x00\x00a")
	assert.EqualValues(t, 9999, decoding(Growing, Zstd, 9999).Add(growingWindow, true).Bytes)
	assert.Equal(t, Need{Bytes: 1 << 30, Size: 1}, decoding(Messages, Unknown, 1<<29).Add(bytes.Repeat(compressedMessage([]byte("a")), 20), false))
	assert.EqualValues(t, 9999, decoding(Growing, Unknown, 9999).Add([]byte("a"), false).Bytes)
	assert.EqualValues(t, 9999+3, decoding(Messages, Unknown, 9999).Add(append(compressedMessage([]byte("a")), frames(3)...), false).Bytes)

	wire := compressedMessage(gzipped(make([]byte, 100_000)))
	m := decoding(Messages, Gzip, 1<<20)
	m.LimitWork(10)
	rest := append(wire, wire...)[m.Count(wire):]
	require.True(t, m.HasWorkLeft())
	m.SkipDecoding()
	assert.InDelta(t, 1<<20+50_000, m.Add(rest, false).Bytes, 50_000, "the cap, and an estimate for the second message")
	assert.EqualValues(t, 100_000, m.addInTurns(wire, false, 1<<20).Bytes, "the next chunk is decoded again")
}

func TestBodyThatIsCutShortIsJudgedByItsRatioSoFar(t *testing.T) {
	const limit = 8 << 20
	for _, name := range []string{"gzip", "zlib", "bare deflate", "zstd stream"} {
		f := formats[name]
		for _, plain := range [][]byte{make([]byte, 2*limit), text(rand.New(rand.NewPCG(1, 2)), 2*limit)} {
			for size, tooLarge := range map[int]bool{limit / 2: false, 2 * limit: true} {
				for kind, prefix := range map[Kind]int{Growing: 0, Messages: prefixSize} {
					m, wire := decoding(kind, f.Encoding, limit), compressedMessage(f.encode(plain[:size]))[prefixSize-prefix:]
					m.LimitWork(2 << 20)
					rest := wire[m.Count(wire):]
					require.True(t, m.HasWorkLeft())
					m.SkipDecoding()
					need := m.Add(rest, true)
					assert.Equal(t, tooLarge, need.TooLarge, "%s, %d bytes", name, size)
					assert.GreaterOrEqual(t, need.Bytes, int64(limit))
				}
			}
		}
	}
}

func TestManyTinyMessagesTakeManyTurns(t *testing.T) {
	for encoding, message := range map[Encoding][]byte{Deflate: {3, 0}, Snappy: {0xff, 6}} {
		m, wire := decoding(Messages, encoding, 1<<29), bytes.Repeat(compressedMessage(message), 10_000)
		m.LimitWork(512 << 10)
		taken := m.Count(wire)
		assert.Less(t, taken, 7*200)
		require.True(t, m.HasWorkLeft())
		m.SkipDecoding()
		need := m.Add(wire[taken:], false)
		assert.False(t, need.TooLarge)
		assert.Less(t, need.Bytes, int64(1<<29+1<<20), "the chunk weighs the cap only once")
	}
}

func TestLaterMessagesInAChunkAreEstimatedToo(t *testing.T) {
	const limit = 8 << 20
	small, bomb := compressedMessage(gzipped(make([]byte, limit/2))), compressedMessage(gzipped(make([]byte, 4*limit)))
	m, wire := decoding(Messages, Gzip, limit), slices.Concat(small, bomb)
	m.LimitWork(2 << 20)
	wire = wire[m.Count(wire):]
	m.SkipDecoding()
	assert.True(t, m.Add(wire, false).TooLarge)

	m = decoding(Messages, Gzip, limit)
	m.LimitWork(2 * limit)
	m.Count(bytes.Repeat(bomb, 10))
	assert.False(t, m.HasWorkLeft(), "only the first bomb is decoded")
	assert.True(t, m.Weigh(false).TooLarge)
}

func TestShadowModeSeesAboutTheTrueSizeWhereDecodingStops(t *testing.T) {
	const size = 16 << 20
	plain := text(rand.New(rand.NewPCG(1, 2)), size)
	for name, f := range formats {
		need := decoding(Growing, f.Encoding, size/4).Add(f.encode(plain), true)
		assert.InEpsilon(t, size, need.Size, 0.3, name)
		assert.Equal(t, need.Size, need.Bytes, name)
	}
	m, wire := decoding(Growing, Gzip, 8*size), gzipped(plain)
	m.Shadow = true
	m.LimitWork(size / 4)
	wire = wire[m.Count(wire):]
	m.SkipDecoding()
	assert.InEpsilon(t, size, m.Add(wire, true).Bytes, 0.3)
}

func TestEstimateIsBounded(t *testing.T) {
	const limit = 1 << 20
	uneven := gzipped(append(make([]byte, 2*limit), text(rand.New(rand.NewPCG(1, 2)), 8*limit)...))
	assert.EqualValues(t, maxEstimateFactor*limit, decoding(Growing, Gzip, limit).Add(uneven, true).Size)
}

func TestServiceStaysWithinAPoolThatIsNoLargerThanTheCap(t *testing.T) {
	const room = 1_000_000
	for _, name := range []string{"gzip", "zlib"} {
		f := formats[name]
		m, wire, passed := new(NewMeter(Plan{Kind: Growing, Cap: room, Room: room, Scale: Unscaled, Encoding: f.Encoding}, false)), f.encode(make([]byte, 2*room)), 0
		for !m.Add(wire[passed:passed+1], false).TooLarge {
			passed++
		}
		assert.LessOrEqual(t, f.decodable(wire[:passed]), int64(room), name)
	}
}

func TestStatedSizeIsNeverExtrapolated(t *testing.T) {
	const size = 4 << 20
	m, wire := decoding(Growing, Zstd, 2*size), zstdSized(text(rand.New(rand.NewPCG(1, 2)), size))
	m.LimitWork(5000)
	wire = wire[m.Count(wire):]
	m.SkipDecoding()
	assert.False(t, m.Add(wire, true).TooLarge)
}

func TestCorruptBodyWeighsWhatWasSentOrDecoded(t *testing.T) {
	assert.Equal(t, Need{Bytes: 12, Keep: 12, Size: 12}, decoding(Growing, Gzip, 1<<20).Add([]byte("not any gzip"), true))
	assert.EqualValues(t, 5000, decoding(Growing, Gzip, 1<<20).Add(append(gzipped(make([]byte, 5000)), "rubbish at the end"...), true).Bytes)
}

func TestEncodingsAreReadAsPeopleSendThem(t *testing.T) {
	for value, want := range map[string]Encoding{
		"": Identity, "identity": Identity, "GZIP": Gzip, "identity, x-gzip": Gzip, "snappy": Snappy, "br": Unknown, "gzip,gzip": Unknown,
	} {
		assert.Equal(t, want, Identity.Then([]byte(value)), value)
	}
	assert.Equal(t, Unknown, Gzip.Then([]byte("zstd")), "a repeated header")
}

func TestClosingLeavesNoGoroutine(t *testing.T) {
	before := runtime.NumGoroutine()
	for _, f := range formats {
		wire := f.encode(make([]byte, 1<<20))
		for range 20 {
			starved, limited := decoding(Growing, f.Encoding, 1<<30), decoding(Growing, f.Encoding, 1<<30)
			starved.Count(wire[:len(wire)/2])
			limited.LimitWork(1)
			limited.Count(wire)
			starved.Close()
			limited.Close()
		}
	}
	// The last few may not have returned yet.
	assert.Less(t, runtime.NumGoroutine(), before+10)
}

func FuzzDecoding(f *testing.F) {
	for _, format := range formats {
		wire := format.encode(text(rand.New(rand.NewPCG(1, 2)), 3000))
		f.Add(wire, uint8(format.Encoding-Gzip), uint8(7), false)
		f.Add(compressedMessage(wire), uint8(format.Encoding-Gzip), uint8(200), true)
	}
	f.Fuzz(func(t *testing.T, wire []byte, encoding, step uint8, call bool) {
		const limit = 1 << 18
		kind, e := map[bool]Kind{false: Growing, true: GrowingMessages}[call], Gzip+Encoding(encoding%4)
		whole, split := decoding(kind, e, limit), decoding(kind, e, limit)
		defer whole.Close()
		defer split.Close()
		want := whole.addInTurns(wire, true, 1<<40)
		if service := map[Encoding]string{Gzip: "gzip", Deflate: "zlib", Snappy: "snappy frames"}[e]; service != "" && !call && !want.TooLarge {
			require.GreaterOrEqual(t, want.Bytes, formats[service].decodable(wire))
		}
		skipping := decoding(kind, e, limit)
		defer skipping.Close()
		skipping.LimitWork(int64(step) << 8)
		if rest := wire[skipping.Count(wire):]; skipping.HasWorkLeft() {
			skipping.SkipDecoding()
			require.GreaterOrEqual(t, skipping.Add(rest, true).Bytes, int64(limit))
		}
		for chunk := range slices.Chunk(wire, 1+int(step)) {
			if split.addInTurns(chunk, false, 1000).TooLarge {
				require.True(t, want.TooLarge)
				return
			}
		}
		got := split.Weigh(true)
		if require.Equal(t, want.TooLarge, got.TooLarge); !want.TooLarge {
			require.Equal(t, want.Bytes, got.Bytes)
		}
	})
}
