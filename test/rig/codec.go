package rig

import (
	"bytes"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/grpc/encoding"
)

// A Codec is an encoding, for HTTP and for gRPC.
type Codec struct {
	name   string
	writer func(io.Writer) (io.WriteCloser, error)
	reader func(io.Reader) (io.Reader, error)
}

// Codecs has those that Plimsoll can count, by name.
var Codecs = map[string]Codec{}

func init() {
	for _, c := range []Codec{
		{
			"gzip", func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil },
			func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
		},
		{
			"deflate", func(w io.Writer) (io.WriteCloser, error) { return zlib.NewWriter(w), nil },
			func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) },
		},
		{
			"zstd", func(w io.Writer) (io.WriteCloser, error) {
				return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(128<<10))
			},
			func(r io.Reader) (io.Reader, error) { return zstd.NewReader(r, zstd.WithDecoderConcurrency(1)) },
		},
		{"snappy", func(w io.Writer) (io.WriteCloser, error) { return &snappyBlock{to: w}, nil }, readSnappyBlock},
		{
			"x-snappy-framed", func(w io.Writer) (io.WriteCloser, error) { return snappy.NewBufferedWriter(w), nil },
			func(r io.Reader) (io.Reader, error) { return snappy.NewReader(r), nil },
		},
	} {
		Codecs[c.name] = c
		encoding.RegisterCompressor(c)
	}
}

// Name implements encoding.Compressor, as the next two do.
func (c Codec) Name() string { return c.name }

// Compress starts a body.
func (c Codec) Compress(w io.Writer) (io.WriteCloser, error) { return c.writer(w) }

// Decompress reads a body as it comes.
func (c Codec) Decompress(r io.Reader) (io.Reader, error) { return c.reader(r) }

// Encode compresses all that it reads.
func (c Codec) Encode(plain io.Reader) ([]byte, error) {
	var out bytes.Buffer
	w, err := c.writer(&out)
	if err != nil {
		return nil, err
	}
	if _, err := io.Copy(w, plain); err != nil {
		return nil, err
	}
	err = w.Close()
	return out.Bytes(), err
}

// snappyBlock is the form that Prometheus sends.
type snappyBlock struct {
	plain []byte
	to    io.Writer
}

func (b *snappyBlock) Write(p []byte) (int, error) {
	b.plain = append(b.plain, p...)
	return len(p), nil
}

func (b *snappyBlock) Close() error {
	_, err := b.to.Write(snappy.Encode(nil, b.plain))
	return err
}

func readSnappyBlock(r io.Reader) (io.Reader, error) {
	block, err := io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	plain, err := snappy.Decode(nil, block)
	return bytes.NewReader(plain), err
}
