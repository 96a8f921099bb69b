package body

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"sync"

	"plimsoll/internal/guard"
)

// A decoder finds the decoded size of one body or message, from the pieces that it is fed.
//
// The libraries pull their input, so they run in a goroutine that takes turns with the caller. The two
// never run at once. It is not iter.Pull, which is fatal if Envoy enters the module from within a hook.
//
// Those turns cost more than decoding a small body does. So a small first piece is decoded on the spot as if
// it were the whole, and is kept to be decoded again if more follows.
type decoder struct {
	encoding Encoding
	most     int64 // it stops once it has decoded more than this

	progress
	// uncounted is true if the size cannot be found.
	uncounted bool
	// estimating is true once decoding has stopped early. Each further byte then adds ratio to the size.
	estimating bool
	ratio      float64
	// behind is true if it ran out of work before it ran out of input.
	behind, done bool

	first, input []byte
	buffer       *bufio.Reader
	ended        bool
	work         int64 // that is left in this turn
	resume, rest chan struct{}
}

// progress starts again if the first piece has to be decoded again.
type progress struct {
	size          int64
	read, written int64
	// margin is the most that the service may have decoded beyond size, until the input ends.
	// It is 0 while sizes are only being read from headers.
	margin int64
}

// These are amounts of work. One is the time to write a byte that repeats the last, about a quarter of a nanosecond.
const (
	// decodingCost is for each byte that is read to be decoded, which is where most of the time goes.
	decodingCost = 28
	// startCost is for each decoder, since a chunk may hold thousands of tiny messages.
	startCost = 16 << 10
	// mostAtOnce is for a small first piece.
	mostAtOnce = 512 << 10
)

// smallPiece is in bytes as sent.
const smallPiece = 8 << 10

// feed decodes as much of piece as the work allows, and takes that from it. It returns how much of piece it took.
func (d *decoder) feed(piece []byte, work *int64) (taken int) {
	if d.done || len(piece) == 0 && !d.behind {
		d.estimate(len(piece))
		return len(piece)
	}
	d.work, taken = *work, len(piece)
	if d.resume != nil || !d.tryAtOnce(piece) {
		if d.resume == nil {
			d.progress, d.resume, d.rest = progress{}, make(chan struct{}), make(chan struct{})
			go d.run()
		}
		d.input = piece
		if d.takeTurn(); !d.done {
			taken -= len(d.input)
		}
	}
	*work, d.input = d.work, nil
	return taken
}

// tryAtOnce reports whether it has dealt with the piece, with no goroutine.
func (d *decoder) tryAtOnce(piece []byte) bool {
	if d.first != nil {
		return false
	}
	if size, ok := snappyBlockSize(piece); ok && d.encoding == Snappy {
		d.grow(float64(size))
		d.done = true
		return true
	}
	if d.work -= startCost; len(piece) > smallPiece || d.work <= 0 {
		return false
	}
	// Some work is kept back, so that the turn still gets somewhere if this has to be done again.
	kept := max(d.work/2, d.work-mostAtOnce)
	d.input, d.work = piece, d.work-kept
	err := d.measure()
	if d.work += kept; errors.Is(err, errOutOfWork) {
		return false
	}
	if d.done = d.uncounted || d.estimating; !d.done {
		d.first = bytes.Clone(piece)
	}
	return true
}

// end is for when there will be no more input. It must be called, or the goroutine would stay.
func (d *decoder) end() {
	if d.behind {
		d.estimateTheRest()
	}
	if d.ended = true; d.resume != nil && !d.done {
		d.takeTurn()
	}
	d.done, d.behind, d.first = true, false, nil
}

// estimateTheRest takes what has not been decoded to be like what has.
func (d *decoder) estimateTheRest() {
	buffered := d.buffer.Buffered()
	d.estimating, d.ratio = true, float64(d.written)/float64(max(d.read-int64(buffered), 1))
	d.estimate(buffered + len(d.first) + len(d.input))
}

// mostEstimated is in times the cap. An estimate can be wrong a thousandfold, and must not ruin what shadow mode has seen.
const mostEstimated = 4

func (d *decoder) estimate(sent int) {
	d.grow(min(d.ratio*float64(sent), float64(max(mostEstimated*d.most-d.size, 0))))
}

// mostBelieved keeps sums of the sizes that bodies state from overflowing.
const mostBelieved = 1 << 40

func (d *decoder) grow(bytes float64) { d.size = int64(min(float64(d.size)+bytes, mostBelieved)) }

// weight is the most that the service can have decoded so far. The margin never takes it past room.
func (d *decoder) weight(room int64) int64 {
	switch {
	case d.uncounted:
		return max(d.size, d.most)
	case d.done:
		return d.size
	}
	return max(d.size, min(d.size+d.margin, room))
}

func (d *decoder) takeTurn() {
	d.resume <- struct{}{}
	<-d.rest
}

// wait gives the turn back.
func (d *decoder) wait(behind bool) {
	d.behind = behind
	d.rest <- struct{}{}
	<-d.resume
}

func (d *decoder) run() {
	<-d.resume
	panicked := true
	defer func() {
		d.uncounted, d.done, d.behind = d.uncounted || panicked, true, false
		close(d.rest)
	}()
	defer guard.Recover()
	_ = d.measure() // only tryAtOnce can run out of work
	panicked = false
}

var buffers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

// measure takes any error but errUncounted for a corrupt body, which is the service's to refuse.
func (d *decoder) measure() error {
	d.buffer = buffers.Get().(*bufio.Reader)
	defer buffers.Put(d.buffer)
	d.buffer.Reset(d)
	err := d.encoding.measure(d, d.buffer)
	d.uncounted = d.uncounted || errors.Is(err, errUncounted)
	return err
}

var (
	errEnough    = errors.New("no more needs to be decoded")
	errOutOfWork = errors.New("this needs more than one turn")
)

// Read is for the libraries.
func (d *decoder) Read(p []byte) (int, error) {
	for d.resume != nil && !d.ended && (len(d.first)+len(d.input) == 0 || d.work <= 0) {
		d.wait(len(d.first)+len(d.input) > 0)
	}
	from := &d.first
	if len(d.first) == 0 {
		from = &d.input
	}
	if d.ended || len(*from) == 0 {
		return 0, io.EOF
	}
	n := copy(p, *from)
	if *from, d.read, d.work = (*from)[n:], d.read+int64(n), d.work-int64(n); d.margin > 0 {
		d.work -= decodingCost * int64(n)
	}
	return n, nil
}

// Write is for the libraries.
func (d *decoder) Write(p []byte) (int, error) {
	if d.estimating {
		return 0, errEnough
	}
	d.size, d.written, d.work = d.size+int64(len(p)), d.written+int64(len(p)), d.work-int64(len(p))
	if d.written > d.most {
		d.estimateTheRest()
		return 0, errEnough
	}
	for d.work <= 0 && !d.ended {
		if d.resume == nil {
			return 0, errOutOfWork
		}
		d.wait(true)
	}
	return len(p), nil
}
