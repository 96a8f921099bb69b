package body

import (
	"bufio"
	"bytes"
	"errors"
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

// Then adds the encodings that a header's value lists to e. More than one, apart from identity, makes Unknown.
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

// errUnmeasurable is for a body that we will not decode, though the service may be able to.
var errUnmeasurable = errors.New("the body's size cannot be found")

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
	return errUnmeasurable
}
