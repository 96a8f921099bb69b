package body

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// Encoding is how a body, or a gRPC message, is compressed.
type Encoding uint8

// The encodings.
const (
	Identity Encoding = iota
	Gzip
	Deflate
	Zstd
	Snappy
	Unknown // or more than one
)

func (e Encoding) String() string {
	return [...]string{"identity", "gzip", "deflate", "zstd", "snappy", "an unknown encoding"}[e]
}

var encodingNames = map[string]Encoding{
	"": Identity, "identity": Identity, "gzip": Gzip, "x-gzip": Gzip, "deflate": Deflate, "zstd": Zstd,
	"snappy": Snappy, "x-snappy-framed": Snappy, "snappy-block": Snappy,
}

// Then is the encoding of a body that has e, and also those that a header's value lists.
func (e Encoding) Then(list []byte) Encoding {
	for name := range bytes.SplitSeq(list, []byte(",")) {
		next, known := encodingNames[string(name)]
		if !known {
			next, known = encodingNames[string(bytes.ToLower(bytes.TrimSpace(name)))]
		}
		if !known || e != Identity && next != Identity {
			return Unknown
		}
		e = max(e, next)
	}
	return e
}

// Slow reports that finding the size may take decoding the whole body.
func (e Encoding) Slow() bool { return e == Gzip || e == Deflate || e == Zstd }

const (
	// flateAhead is what the library may have decoded and not yet given out: its window, and a few matches.
	flateAhead = 33 << 10
	// largestZstdWindow is the most that HTTP allows a sender (RFC 9659).
	largestZstdWindow = 8 << 20
)

// errUncounted is for a body that the service may be able to decode, though we will not.
var errUncounted = errors.New("the body's size cannot be found")

var (
	gzipReaders  = sync.Pool{New: func() any { return new(gzip.Reader) }}
	zstdDecoders = sync.Pool{New: func() any {
		// It fails only for a bad option.
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(largestZstdWindow))
		return d
	}}
)

// measure reads in to its end, and tells d the size of what it decodes to.
func (e Encoding) measure(d *decoder, in *bufio.Reader) error {
	switch e {
	case Gzip:
		return measureGzip(d, in)
	case Deflate:
		return measureDeflate(d, in)
	case Zstd:
		return measureZstd(d, in)
	case Snappy:
		return measureSnappy(d, in)
	}
	return errUncounted
}

func measureGzip(d *decoder, in *bufio.Reader) error {
	r := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(r)
	const magic = "\x1f\x8b"
	for {
		// The library refuses a header with a long name, which other decoders accept.
		head, _ := in.Peek(len(magic)) // if it is short, Reset says so
		isGzip := string(head) == magic
		err := r.Reset(in)
		if isGzip && errors.Is(err, gzip.ErrHeader) {
			return errUncounted
		} else if err != nil {
			return err
		}
		r.Multistream(false)
		d.ahead = flateAhead
		if _, err := r.WriteTo(d); err != nil {
			return err
		}
	}
}

// measureDeflate takes zlib's format, as HTTP says, or the bare stream that many senders mean by the name.
func measureDeflate(d *decoder, in *bufio.Reader) error {
	const method, checkDivisor = 8, 31 // RFC 1950
	head, err := in.Peek(2)
	if err != nil {
		return err
	}
	d.ahead = flateAhead
	var r io.Reader
	if head[0]&0x0f != method || binary.BigEndian.Uint16(head)%checkDivisor != 0 {
		r = flate.NewReader(in)
	} else if r, err = zlib.NewReader(in); err != nil {
		return err
	}
	_, err = io.Copy(d, r)
	return err
}

// measureZstd believes each frame that states its size, since a decoder holds it to that.
func measureZstd(d *decoder, in *bufio.Reader) error {
	for {
		var h zstd.Header
		err := io.ErrUnexpectedEOF
		// A whole frame can be shorter than the longest header, so this asks for no more than it needs.
		for n := 1; errors.Is(err, io.ErrUnexpectedEOF); n++ {
			head, short := in.Peek(n)
			if short != nil {
				return short
			}
			err = h.Decode(head)
		}
		switch {
		case err != nil:
		case h.Skippable:
			_, err = in.Discard(h.HeaderSize + int(h.SkippableSize))
		case !h.HasFCS:
			return decodeZstd(d, in, &h)
		default:
			if err = d.add(h.FrameContentSize); err == nil {
				err = skipZstdFrame(in, &h)
			}
		}
		if err != nil {
			return err
		}
	}
}

func skipZstdFrame(in *bufio.Reader, h *zstd.Header) error {
	const blockHeader, repeatedByte, checksum = 3, 1, 4 // RFC 8878
	skip := h.HeaderSize
	for last := false; !last; {
		if _, err := in.Discard(skip); err != nil {
			return err
		}
		head, err := in.Peek(blockHeader)
		if err != nil {
			return err
		}
		bits := int(head[0]) | int(head[1])<<8 | int(head[2])<<16
		if last, skip = bits&1 == 1, blockHeader+bits>>3; bits>>1&3 == repeatedByte {
			skip = blockHeader + 1
		}
	}
	if h.HasCheckSum {
		skip += checksum
	}
	_, err := in.Discard(skip)
	return err
}

func decodeZstd(d *decoder, in *bufio.Reader, h *zstd.Header) error {
	z := zstdDecoders.Get().(*zstd.Decoder)
	defer zstdDecoders.Put(z)
	defer z.Reset(nil) //nolint:errcheck // It only lets go of the input.
	// The decoder keeps the window, so that counts until the end. The pool's bytes then bound our own memory too.
	d.ahead = int64(min(h.WindowSize, largestZstdWindow))
	err := z.Reset(in)
	if err == nil {
		_, err = z.WriteTo(d)
	}
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) || errors.Is(err, zstd.ErrUnknownDictionary) {
		return errUncounted
	}
	return err
}

// snappyMagic begins the framed form. No sound block begins like it.
const snappyMagic = "\xff\x06\x00\x00sNaPpY"

// snappyBlockSize reads the size from the start of a body, if that is surely in the block form.
func snappyBlockSize(start []byte) (size uint64, ok bool) {
	size, n := binary.Uvarint(start)
	return size, n > 0 && start[0] != snappyMagic[0]
}

// measureSnappy reads the size that a block states, or that each chunk of the framed form does.
func measureSnappy(d *decoder, in *bufio.Reader) error {
	const chunkHeader, checksum, compressed, plain = 4, 4, 0, 1
	for n := 1; n <= len(snappyMagic); n++ {
		head, err := in.Peek(n)
		if err != nil {
			return err
		}
		if string(head) != snappyMagic[:n] {
			return addUvarint(d, in, 0)
		}
	}
	for {
		head, err := in.Peek(chunkHeader)
		if err != nil {
			return err
		}
		length := int(binary.LittleEndian.Uint32(head) >> 8)
		switch head[0] {
		case compressed:
			err = addUvarint(d, in, chunkHeader+checksum)
		case plain:
			err = d.add(uint64(max(length-checksum, 0)))
		}
		if err == nil {
			_, err = in.Discard(chunkHeader + length)
		}
		if err != nil {
			return err
		}
	}
}

// addUvarint adds the size that is written at an offset, and consumes nothing.
func addUvarint(d *decoder, in *bufio.Reader, at int) error {
	for n := 1; ; n++ {
		head, err := in.Peek(at + n)
		if err != nil {
			return err
		}
		if size, length := binary.Uvarint(head[at:]); length > 0 {
			return d.add(size)
		} else if length < 0 {
			return d.add(math.MaxUint64)
		}
	}
}
