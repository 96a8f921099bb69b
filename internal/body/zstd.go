package body

import (
	"bufio"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// largestZstdWindow is the most that HTTP allows a sender (RFC 9659).
const largestZstdWindow = 8 << 20

var zstdDecoders = sync.Pool{New: func() any {
	d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true)) // fails only for a bad option
	return d
}}

// measureZstd trusts each frame that states its size, since the service's decoder will refuse one that lies.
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
			d.grow(float64(h.FrameContentSize))
			err = skipZstdFrame(in, &h)
		}
		if err != nil {
			return err
		}
	}
}

func skipZstdFrame(in *bufio.Reader, h *zstd.Header) error {
	// From RFC 8878.
	const (
		blockHeader, checksum = 3, 4 // sizes in bytes
		repeatedByte          = 1    // the type of block that holds one byte, whatever size it states
	)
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
		// From the lowest bit: one marks the last block, two give its type, and the rest its size.
		last = bits&1 == 1
		blockType, size := bits>>1&3, bits>>3
		skip = blockHeader + size
		if blockType == repeatedByte {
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
	// The library keeps a window of output in memory, so the body reserves that as its margin until it ends. The
	// pool's bytes then bound our own memory too. A later frame with a larger window makes the body unmeasurable.
	window := min(h.WindowSize, largestZstdWindow)
	d.margin, d.read = int64(window), int64(in.Buffered()) // earlier frames must not count toward the ratio
	err := z.ResetWithOptions(in, zstd.WithDecoderMaxWindow(window))
	if err == nil {
		_, err = z.WriteTo(d)
	}
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) || errors.Is(err, zstd.ErrUnknownDictionary) {
		return errUnmeasurable
	}
	return err
}
