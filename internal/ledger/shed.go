package ledger

import "errors"

// Reason says why a request was refused.
type Reason uint8

// The reasons, and their number.
const (
	QueueFull Reason = iota // no room to wait, or displaced from the queue
	Timeout                 // waited as long as it may
	TooLarge                // can never fit
	Deadlock                // every holder of bytes was waiting for more
	Draining                // the server is stopping
	Fault                   // the server could not handle it

	NumReasons = iota
)

func (r Reason) String() string {
	return [NumReasons]string{"queue_full", "timeout", "too_large", "deadlock", "draining", "error"}[r]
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

// IsLoadShed tells a refusal from a cancellation.
func IsLoadShed(err error) bool { return errors.Is(err, ErrLoadShed) }

// Shed describes one refusal to the OnShed hook.
type Shed struct {
	ShedError
	Priority    Priority
	Utilization float64 // percent, of the fuller resource
}
