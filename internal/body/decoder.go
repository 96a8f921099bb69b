package body

import (
	"bufio"
	"errors"
	"io"
	"sync"

	"plimsoll/internal/guard"
)

// A decoder finds the decoded size of one body or message, from the pieces that it is fed, and keeps none of it.
//
// The libraries pull their input, so they run in a goroutine that takes turns with the caller. The two
// never run at once. It is not iter.Pull, which is fatal if Envoy enters the module from within a hook.
type decoder struct {
	encoding Encoding
	most     int64 // it stops once the size is past this

	size int64
	// ahead is the most that the service may have decoded beyond size, until the input ends.
	ahead int64
	// uncounted is true if the size cannot be found.
	uncounted bool
	// ratio, if not 0, is what it had made of each byte when it was cut short. The rest is taken to be alike.
	ratio float64
	// behind is true if it ran out of work before it ran out of input.
	behind, done bool

	input        []byte
	buffer       *bufio.Reader
	read         int64 // into the buffer
	ended        bool
	work         int64 // that is left in this turn
	resume, rest chan struct{}
}

// These are amounts of work, in bytes written.
const (
	// inputCost is for each byte read, since input that decodes to nothing takes time too.
	inputCost = 8
	// startCost is for each decoder, since a chunk may hold thousands of tiny messages.
	startCost = 16 << 10
)

// feed decodes as much of piece as the work allows, and takes that from it. It returns how much of piece it took.
func (d *decoder) feed(piece []byte, work *int64) (taken int) {
	switch {
	case d.done || len(piece) == 0 && !d.behind:
		d.size += int64(d.ratio * float64(len(piece)))
		return len(piece)
	case d.resume == nil:
		if size, ok := snappyBlockSize(piece); ok && d.encoding == Snappy {
			_ = d.add(size) // there is no more to stop
			d.done = true
			return len(piece)
		}
		d.resume, d.rest = make(chan struct{}), make(chan struct{})
		*work -= startCost
		go d.run()
	}
	d.input, d.work = piece, *work
	d.takeTurn()
	if taken, *work, d.input = len(piece)-len(d.input), d.work, nil; d.done {
		return len(piece)
	}
	return taken
}

// end is for when there will be no more input. It must be called, or the goroutine would stay.
func (d *decoder) end() {
	if d.behind {
		d.cutShort()
	}
	if d.ended = true; d.resume != nil && !d.done {
		d.takeTurn()
	}
	d.done, d.behind = true, false
}

// cutShort goes over to an estimate, so that a body that is on course to pass the cap is still refused.
func (d *decoder) cutShort() {
	waiting := int64(d.buffer.Buffered())
	d.uncounted, d.ratio = true, float64(d.size)/float64(max(d.read-waiting, 1))
	d.size += int64(d.ratio * float64(waiting))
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

var buffers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

func (d *decoder) run() {
	<-d.resume
	err := errUncounted // which stands after a panic
	defer func() {
		// Any other error is a corrupt body, which is the service's to refuse.
		d.uncounted, d.done, d.behind = d.uncounted || errors.Is(err, errUncounted), true, false
		close(d.rest)
	}()
	defer guard.Recover()
	d.buffer = buffers.Get().(*bufio.Reader)
	defer buffers.Put(d.buffer)
	d.buffer.Reset(d)
	err = d.encoding.measure(d, d.buffer)
}

// Read is for the goroutine.
func (d *decoder) Read(p []byte) (int, error) {
	for !d.ended && (len(d.input) == 0 || d.work <= 0) {
		d.wait(len(d.input) > 0)
	}
	if d.ended {
		return 0, io.EOF
	}
	n := copy(p, d.input)
	d.input, d.read, d.work = d.input[n:], d.read+int64(n), d.work-inputCost*int64(n)
	return n, nil
}

// Write is for the goroutine.
func (d *decoder) Write(p []byte) (int, error) {
	if err := d.add(uint64(len(p))); err != nil {
		return 0, err
	}
	for d.work -= int64(len(p)); d.work <= 0 && !d.ended; {
		d.wait(true)
	}
	return len(p), nil
}

var errEnough = errors.New("no more needs to be decoded")

// mostBelieved keeps sums of the sizes that bodies state from overflowing.
const mostBelieved = 1 << 40

func (d *decoder) add(bytes uint64) error {
	if d.size += int64(min(bytes, mostBelieved)); d.size > d.most || d.uncounted {
		return errEnough
	}
	return nil
}

// known is the least that it decodes to, or the cap if that cannot be found.
func (d *decoder) known() int64 {
	if d.uncounted {
		return max(d.size, d.most)
	}
	return d.size
}

// weight is the most that the service can have decoded so far, but no more than room for what it only may have.
func (d *decoder) weight(room int64) int64 {
	if d.done {
		return d.known()
	}
	return max(d.size, min(d.size+d.ahead, room))
}
