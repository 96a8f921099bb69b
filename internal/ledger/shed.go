package ledger

import "errors"

// Reason says why a request was refused.
type Reason uint8

// The reasons, and their number.
const (
	QueueFull  Reason = iota // no room to wait, or displaced from the queue
	Timeout                  // waited as long as it may
	Overloaded               // its queue had stopped draining
	Deadline                 // waited as long as its client will
	TooLarge                 // can never fit
	Deadlock                 // every holder of bytes was waiting for more
	Stalled                  // its body stopped coming, and another request needed the bytes
	NoRoom                   // it could not wait; in shadow mode, it would have waited or been shed
	Draining                 // the server is stopping
	Fault                    // the server could not handle it

	NumReasons = iota
)

func (r Reason) String() string {
	return [NumReasons]string{"queue_full", "timeout", "overloaded", "deadline", "too_large", "deadlock", "stalled", "no_room", "draining", "error"}[r]
}

// ErrLoadShed matches every refusal.
var ErrLoadShed = errors.New("load shed")

// ShedError is a refusal, with its reason and the resource that was lacking.
type ShedError struct {
	Reason   Reason
	Resource Resource
}

func (e ShedError) Error() string {
	return ErrLoadShed.Error() + ": " + e.Reason.String() + " (" + e.Resource.String() + ")"
}

func (e ShedError) Unwrap() error { return ErrLoadShed }

// ErrTooLarge refuses what can never fit.
var ErrTooLarge = ShedError{TooLarge, Bytes}

// IsLoadShed tells a refusal from a cancellation.
func IsLoadShed(err error) bool { return errors.Is(err, ErrLoadShed) }

// A Bound is the setting that a refused request ran into.
type Bound uint8

// The bounds.
const (
	NoBound    Bound = iota // it was refused for some other reason, such as a stall
	PoolLimit               // the pool's own limit on the resource
	Threshold               // its priority's share of that limit
	TenantCap               // its tenant's share of that limit
	BodyCap                 // Request.MaxBody
	LargerBody              // it would have fitted, but a body ahead of it was waiting for bytes
)

// Shed describes one refusal to the OnShed hook.
type Shed struct {
	ShedError
	Request
	Bound       Bound
	Used, Limit Amount
	Utilization float64 // percent, of the fuller resource
	Shadow      bool    // it was let in all the same
}
