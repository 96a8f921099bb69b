package exchange

import (
	"time"

	"plimsoll/internal/ledger"
)

// A Front is the front end's side of one exchange. It passes on the proxy's events, and acts on each Step.
type Front interface {
	// Wake asks for a call of Resume. It may come from any goroutine, and after End.
	ledger.Waker
	// Bodies says whether the proxy shows it the chunks of the request's body. It never returns Free.
	Bodies() Visibility
	// Answers says whether the proxy shows it the response's headers.
	Answers() Visibility
	// MayPause says whether it can hold back the current chunk. If not, a chunk that does not fit is refused at once.
	MayPause() bool
}

// Visibility says whether a Front is shown one part of an exchange. A misconfigured Envoy silently ignores a request
// to send that part, so a Front cannot be sure until it has seen one.
type Visibility uint8

// The levels of visibility.
const (
	Invisible   Visibility = iota // it is never shown
	Unconfirmed                   // it can ask for it, but does not know yet whether the proxy will send it
	NeedsTest                     // unconfirmed, and the exchange should ask for it in order to find out
	Confirmed                     // the proxy sends it when asked
	Free                          // confirmed, and so cheap that there is no reason not to ask
)

// An Action is what the front end must do with the request.
type Action uint8

// The actions.
const (
	Continue Action = iota // let it go on
	Hold                   // keep back the headers or the chunk, until Resume says otherwise
	Refuse                 // answer it with the Refusal, and call End once the proxy has done so
	Detach                 // let it go on; it holds nothing, and no more events are needed
)

// Wants says which events an exchange needs, besides End.
type Wants struct{ Body, Response bool }

// A Step is an exchange's answer to an event.
type Step struct {
	Action  Action
	Wants   Wants
	Refusal *Refusal
	// Shadowed is the refusal that shadow mode did not enforce. At most one Step of an exchange has it.
	Shadowed *LogEntry
	// WakeAt, if not 0, is when to call Resume: the end of a wait, or the next check for a stalled upload.
	WakeAt time.Duration
}

// A FrontEnd is the server or the module as a whole, as the metrics and the status page see it.
type FrontEnd interface {
	// Open counts the exchanges under way.
	Open() int
	Problems() []Problem
}

// Problem is one kind of wrong set-up, and when a front end has seen signs of it.
type Problem struct {
	Name, Advice string
	// FirstSeen and LastSeen are zero unless the problem is active.
	FirstSeen, LastSeen time.Time
}

// Active reports that the problem was seen recently enough to be taken as still there.
func (p Problem) Active() bool { return !p.LastSeen.IsZero() }
