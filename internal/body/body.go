// Package body works out what a request's body needs reserved as it goes by. It
// counts bytes and keeps none.
package body

import "errors"

// Kind is how a body is weighed.
type Kind uint8

// The kinds. Those from Undeclared on are watched.
const (
	None       Kind = iota // no body, or a tunnel
	Declared               // by its Content-Length, which Envoy enforces
	Oversized              // declared, and can never fit
	Undeclared             // at the cap until it ends, then at its true size
)

// Plan is how one body is weighed.
type Plan struct {
	Kind Kind
	Size int64 // what to reserve at first
	Cap  int64 // the most that a watched body may be
}

// Watched reports whether the weight depends on seeing the body.
func (p Plan) Watched() bool { return p.Kind >= Undeclared }

// ErrTooLarge is for a body that has passed its cap.
var ErrTooLarge = errors.New("body too large")

// Meter follows one body.
type Meter struct {
	Plan
	total int64
}

// Add takes the next chunk, and returns the bytes that must be held before it is
// let through.
func (m *Meter) Add(chunk []byte, last bool) (need int64, err error) {
	m.total += int64(len(chunk))
	switch {
	case !m.Watched():
		return m.Size, nil
	case m.total > m.Cap:
		return 0, ErrTooLarge
	case last:
		return m.total, nil
	default:
		return m.Size, nil
	}
}
