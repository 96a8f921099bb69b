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
// Pieces are pushed to us, but the decompression libraries pull from an io.Reader. So they run in a goroutine that
// takes turns with the caller, and the two never run at once. iter.Pull would do the same, but it causes a fatal
// error if Envoy enters the module again from within a hook.
//
// Switching goroutines costs more than decoding a small body does. So a small first piece is decoded inline, as if it
// were the whole body. A copy is kept, to be decoded again by the goroutine if more follows.
type decoder struct {
	encoding Encoding
	limit    int64 // it stops once it has decoded more than this

	progress
	// unmeasurable is true if the size cannot be found. The body then weighs at least limit.
	unmeasurable bool
	// estimating is true once decoding has stopped early. Each further byte then adds ratio to the size.
	estimating bool
	ratio      float64
	// hasWorkLeft is true if the last turn reached its limit on work before it had decoded all of its input.
	hasWorkLeft bool
	done        bool // nothing more will be decoded

	firstPiece []byte // the copy of a piece that was decoded inline
	input      []byte // what is left of the current piece
	buffer     *bufio.Reader
	ended      bool  // no more input will come
	work       int64 // how much more this turn may do
	// resume gives the turn to the goroutine, and yield gives it back. They are nil until the goroutine starts.
	resume, yield chan struct{}
}

// progress starts again if the first piece has to be decoded again.
type progress struct {
	size          int64 // the decoded size so far, whether measured, stated or estimated
	read, written int64 // bytes into and out of the library, which give the ratio
	// margin is the most that the service may have decoded beyond size, until the input ends.
	// It is 0 while sizes are only being read from headers.
	margin int64
}

// These are in units of work. One unit is the time to decode a byte that repeats the one before it, which is
// about a quarter of a nanosecond.
const (
	// decodingCost is charged for each compressed byte that is decoded, which is where most of the time goes.
	decodingCost = 28
	// startCost is charged for each decoder, since a chunk may hold thousands of tiny messages.
	startCost = 16 << 10
	// maxInlineWork is the most to spend on decoding a first piece inline.
	maxInlineWork = 512 << 10
)

// maxInlinePiece is the largest first piece to decode inline, in bytes as sent.
const maxInlinePiece = 8 << 10

// feed decodes as much of piece as *work allows, and subtracts what it spent. It returns how much of piece it took.
func (d *decoder) feed(piece []byte, work *int64) (taken int) {
	if d.done || len(piece) == 0 && !d.hasWorkLeft {
		d.estimate(len(piece))
		return len(piece)
	}
	d.work, taken = *work, len(piece)
	if d.resume != nil || !d.tryInline(piece) {
		if d.resume == nil {
			d.progress, d.resume, d.yield = progress{}, make(chan struct{}), make(chan struct{})
			go d.run()
		}
		d.input = piece
		d.takeTurn()
		if !d.done {
			taken -= len(d.input)
		}
	}
	*work, d.input = d.work, nil
	return taken
}

// tryInline tries to measure the first piece without a goroutine, and reports whether it did.
func (d *decoder) tryInline(piece []byte) bool {
	if d.firstPiece != nil {
		return false
	}
	if size, ok := snappyBlockSize(piece); ok && d.encoding == Snappy {
		d.grow(float64(size))
		d.done = true
		return true
	}
	d.work -= startCost
	if len(piece) > maxInlinePiece || d.work <= 0 {
		return false
	}
	// Keep at least half of the work back, so that the goroutine can still make progress if this attempt fails.
	kept := max(d.work/2, d.work-maxInlineWork)
	d.input, d.work = piece, d.work-kept
	err := d.measure()
	d.work += kept
	if errors.Is(err, errOutOfWork) {
		return false
	}
	d.done = d.unmeasurable || d.estimating
	if !d.done {
		d.firstPiece = bytes.Clone(piece)
	}
	return true
}

// end says that no more input will come. It must be called, or the goroutine leaks.
func (d *decoder) end() {
	if d.hasWorkLeft {
		d.estimateTheRest()
	}
	d.ended = true
	if d.resume != nil && !d.done {
		d.takeTurn()
	}
	d.done, d.hasWorkLeft, d.firstPiece = true, false, nil
}

// estimateTheRest assumes that the remaining input expands at the same ratio as what has been decoded.
func (d *decoder) estimateTheRest() {
	buffered := d.buffer.Buffered()
	d.estimating, d.ratio = true, float64(d.written)/float64(max(d.read-int64(buffered), 1))
	d.estimate(buffered + len(d.firstPiece) + len(d.input))
}

// maxEstimateFactor bounds an estimate to this many times the cap. An estimate can be wrong a thousandfold, which
// would ruin the statistics that shadow mode gathers.
const maxEstimateFactor = 4

func (d *decoder) estimate(sent int) {
	d.grow(min(d.ratio*float64(sent), float64(max(maxEstimateFactor*d.limit-d.size, 0))))
}

// maxSize, in bytes, bounds a decoder's size. A body can state any size at all, and sums of them must not overflow.
const maxSize = 1 << 40

func (d *decoder) grow(bytes float64) { d.size = int64(min(float64(d.size)+bytes, maxSize)) }

// weight is the most that the service can have decoded so far. The margin never takes it past room.
func (d *decoder) weight(room int64) int64 {
	switch {
	case d.unmeasurable:
		return max(d.size, d.limit)
	case d.done:
		return d.size
	}
	return max(d.size, min(d.size+d.margin, room))
}

func (d *decoder) takeTurn() {
	d.resume <- struct{}{}
	<-d.yield
}

// yieldTurn gives the turn back to the caller, and blocks until the next one.
func (d *decoder) yieldTurn(hasWorkLeft bool) {
	d.hasWorkLeft = hasWorkLeft
	d.yield <- struct{}{}
	<-d.resume
}

func (d *decoder) run() {
	<-d.resume
	panicked := true
	defer func() {
		d.unmeasurable, d.done, d.hasWorkLeft = d.unmeasurable || panicked, true, false
		close(d.yield)
	}()
	defer guard.Recover()
	_ = d.measure() // errOutOfWork, the one error that callers act on, happens only inline
	panicked = false
}

var buffers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

// measure runs the decoding. A corrupt body is left for the service to refuse, and weighs what could be decoded.
func (d *decoder) measure() error {
	d.buffer = buffers.Get().(*bufio.Reader)
	defer buffers.Put(d.buffer)
	d.buffer.Reset(d)
	err := d.encoding.measure(d, d.buffer)
	d.unmeasurable = d.unmeasurable || errors.Is(err, errUnmeasurable)
	return err
}

var (
	errEnough    = errors.New("no more needs to be decoded")
	errOutOfWork = errors.New("this needs more than one turn")
)

// Read gives the library its input. In the goroutine, it yields the turn whenever input or work runs out.
func (d *decoder) Read(p []byte) (int, error) {
	for d.resume != nil && !d.ended && (len(d.firstPiece)+len(d.input) == 0 || d.work <= 0) {
		d.yieldTurn(len(d.firstPiece)+len(d.input) > 0)
	}
	from := &d.firstPiece
	if len(d.firstPiece) == 0 {
		from = &d.input
	}
	if d.ended || len(*from) == 0 {
		return 0, io.EOF
	}
	n := copy(p, *from)
	*from = (*from)[n:]
	d.read += int64(n)
	d.work -= int64(n)
	if d.margin > 0 { // the input is being decoded, not just skipped
		d.work -= decodingCost * int64(n)
	}
	return n, nil
}

// Write counts the library's output, and discards it. In the goroutine, it yields the turn whenever work runs out.
func (d *decoder) Write(p []byte) (int, error) {
	if d.estimating {
		return 0, errEnough
	}
	d.size += int64(len(p))
	d.written += int64(len(p))
	d.work -= int64(len(p))
	if d.written > d.limit {
		d.estimateTheRest()
		return 0, errEnough
	}
	for d.work <= 0 && !d.ended {
		if d.resume == nil {
			return 0, errOutOfWork
		}
		d.yieldTurn(true)
	}
	return len(p), nil
}
