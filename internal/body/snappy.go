package body

import (
	"bufio"
	"encoding/binary"
)

// These begin the framed forms. No valid block begins like any of them.
const (
	snappyMagic = "\xff\x06\x00\x00sNaPpY"
	s2Magic     = "\xff\x06\x00\x00S2sTwO" // S2 frames its chunks as Snappy does
	javaMagic   = "\x82SNAPPY\x00\x00\x00" // snappy-java has its own framing, which we do not read
)

// snappyBlockSize reads the size from the start of a body, if that is surely in the block form.
func snappyBlockSize(start []byte) (size uint64, ok bool) {
	size, n := binary.Uvarint(start)
	return size, n > 0 && start[0] != snappyMagic[0] && start[0] != javaMagic[0]
}

// measureSnappy reads the size that a block states, or that each chunk of the framed form does.
func measureSnappy(d *decoder, in *bufio.Reader) error {
	const (
		chunkHeader, checksum = 4, 4 // sizes in bytes; a header is a type and a 24-bit length
		compressed, plain     = 0, 1 // types of chunk
	)
	// Read only as much as it takes to tell the forms apart, since a block may be shorter than a magic.
	for n := 1; n <= len(snappyMagic); n++ {
		head, err := in.Peek(n)
		if err != nil {
			return err
		}
		if string(head) == javaMagic {
			return errUnmeasurable
		}
		if string(head) != snappyMagic[:n] && string(head) != s2Magic[:n] && string(head) != javaMagic[:n] {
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
			d.grow(float64(max(length-checksum, 0)))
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
			d.grow(float64(size))
			return nil
		} else if length < 0 {
			d.grow(maxSize)
			return nil
		}
	}
}
