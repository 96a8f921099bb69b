package body

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
)

// flateMargin is what the library may have decoded and not yet given out: its buffer of two windows, and a few matches.
const flateMargin = 65 << 10

var inflaters = sync.Pool{New: func() any { return flate.NewReader(nil) }}

// measureGzip skips each member's header itself. The library refuses a long name there, which other decoders accept.
func measureGzip(d *decoder, in *bufio.Reader) error {
	const trailer = 8 // bytes: a checksum and a size
	for {
		err := skipGzipHeader(in)
		if err == nil {
			err = inflate(d, in)
		}
		if err == nil {
			_, err = in.Discard(trailer)
		}
		if err == nil {
			err = skipZeros(in)
		}
		if err != nil {
			return err
		}
	}
}

// skipZeros passes over padding between members, as some decoders do.
func skipZeros(in *bufio.Reader) error {
	for {
		if c, err := in.ReadByte(); err != nil {
			return err
		} else if c != 0 {
			return in.UnreadByte()
		}
	}
}

var errNotGzip = errors.New("this is no gzip header")

func skipGzipHeader(in *bufio.Reader) error {
	// From RFC 1952.
	const (
		magic = "\x1f\x8b\x08"
		// Sizes, in bytes.
		fixedPart, extraLength, checksum = 10, 2, 2
		// Bits of the flags, which follow the magic.
		hasChecksum, hasExtra, hasName, hasComment = 2, 4, 8, 16
	)
	head, err := in.Peek(fixedPart + extraLength) // no member is shorter
	if err != nil {
		return err
	}
	if string(head[:len(magic)]) != magic {
		return errNotGzip
	}
	flags, skip := head[len(magic)], fixedPart
	if flags&hasExtra != 0 {
		skip += extraLength + int(binary.LittleEndian.Uint16(head[fixedPart:]))
	}
	_, err = in.Discard(skip)
	// The name and the comment each end with a zero byte, and may be longer than the buffer.
	for _, text := range [...]byte{hasName, hasComment} {
		for more := flags&text != 0 && err == nil; more; more = errors.Is(err, bufio.ErrBufferFull) {
			_, err = in.ReadSlice(0)
		}
	}
	if flags&hasChecksum != 0 && err == nil {
		_, err = in.Discard(checksum)
	}
	return err
}

// An inflater is what the library's NewReader returns.
type inflater interface {
	flate.Resetter
	io.WriterTo
}

func inflate(d *decoder, in *bufio.Reader) error {
	r := inflaters.Get().(inflater)
	defer inflaters.Put(r)
	d.margin = flateMargin
	err := r.Reset(in, nil)
	if err == nil {
		_, err = r.WriteTo(d)
	}
	return err
}

// measureDeflate takes zlib's format, as HTTP says, or the bare stream that many senders mean by the name.
func measureDeflate(d *decoder, in *bufio.Reader) error {
	// A zlib header names the method in its first byte, and is a multiple of 31 (RFC 1950).
	const headerSize, methodMask, method, checkDivisor = 2, 0x0f, 8, 31
	head, err := in.Peek(headerSize)
	if err != nil {
		return err
	}
	if head[0]&methodMask == method && binary.BigEndian.Uint16(head)%checkDivisor == 0 {
		_, _ = in.Discard(len(head)) // cannot fail after Peek
	}
	return inflate(d, in)
}
