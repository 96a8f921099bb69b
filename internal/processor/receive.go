package processor

import (
	"encoding/binary"
	"slices"
	"time"

	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
)

// All that Envoy buffered during a wait comes as one message, as large as the client's
// HTTP/2 window. gRPC would hold the whole of it, so this file reads messages itself.

// transport is the part of gRPC's own stream that is used here. Its type is internal to gRPC.
type transport interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	WriteStatus(*status.Status) error
}

// pieceSize is the most of a body that a stream holds at once, apart from what gRPC has not handed over.
const pieceSize = 64 << 10

// A messageHeader is gRPC's prefix to a message: a flag for compression, which Envoy does not use, and a 32-bit
// length.
type messageHeader [5]byte

// receive puts the next message in s.current, or reports false at the end of the stream. Envoy uses the same ways of
// ending a stream for a success as for an abort, so none of them is treated as an error.
func (s *stream) receive() bool {
	s.current.free()
	if s.transport.ReadMessageHeader(s.header[:]) != nil || s.begun && !s.awaitResume() {
		return false
	}
	size := int(binary.BigEndian.Uint32(s.header[1:]))
	// In full duplex a chunk must be kept whole, to be echoed. Only after the first message do we know the mode.
	if size > pieceSize && s.begun && !s.anyDuplex() {
		wire, ok := s.receiveLarge(size)
		s.current.buffer = mem.SliceBuffer(wire)
		return ok
	}
	data, err := s.transport.Read(size)
	s.current.buffer = data.MaterializeToBuffer(mem.DefaultBufferPool())
	data.Free()
	return err == nil
}

// receiveLarge counts a body's chunk piece by piece, and returns the message without it.
func (s *stream) receiveLarge(size int) (wire []byte, ok bool) {
	head, ok := s.read(chunkHeadSize)
	if !ok {
		return nil, false
	}
	c, isChunk := findChunk(head, size)
	if !isChunk {
		rest, ok := s.read(size - len(head))
		return slices.Concat(head, rest), ok
	}
	s.countPieces(c.phase, mem.BufferSlice{mem.SliceBuffer(head[c.start:])})
	for at := len(head); at < c.end; at += pieceSize {
		data, err := s.transport.Read(min(c.end-at, pieceSize))
		if err != nil {
			return nil, false
		}
		s.countPieces(c.phase, data)
		data.Free()
	}
	rest, ok := s.read(size - c.end)
	// Rebuild the message around the fields that follow the chunk, such as end_of_stream.
	wire = protowire.AppendTag(nil, protowire.Number(c.phase), protowire.BytesType)
	return append(protowire.AppendVarint(wire, uint64(c.bodyEnd-c.end)), rest...), ok
}

func (s *stream) read(n int) ([]byte, bool) {
	data, err := s.transport.Read(n)
	defer data.Free()
	return data.Materialize(), err == nil
}

// countPieces runs the decoders, so it is guarded. If a panic closes the stream, the read loop ends after this message.
func (s *stream) countPieces(p phase, data mem.BufferSlice) {
	if p != requestBody {
		return
	}
	s.guarded(func(time.Duration) state {
		for _, piece := range data {
			s.exchange.Count(piece.ReadOnlyData())
		}
		return open
	})
}

// received is a message as it came, in a pooled buffer.
type received struct{ buffer mem.Buffer }

func (r *received) free() {
	if r.buffer != nil {
		r.buffer.Free()
		r.buffer = nil
	}
}
