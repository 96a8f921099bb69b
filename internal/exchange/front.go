package exchange

import (
	"time"

	"plimsoll/internal/ledger"
)

// A Front is what carries one exchange's events from the proxy, and acts on its steps.
type Front interface {
	// Wake asks for a call of Resume. It may come from any goroutine, and after End.
	ledger.Waker
	// Bodies says how well it sees the chunks of the request's body.
	Bodies() Visibility
	// Answers says how well it sees the response's headers.
	Answers() Visibility
	// MayPause says whether it can keep back the chunk in hand. If not, growth that does not fit is refused at once.
	MayPause() bool
}

// Visibility is how well a Front sees something.
type Visibility uint8

// The degrees.
const (
	Invisible   Visibility = iota
	Unconfirmed            // it can ask, and does not know yet whether the proxy will send it
	NeedsTest              // the same, and it would like to find out
	Confirmed              // it sees what it asks for
	Free                   // the same, and seeing costs next to nothing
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

// Wants is what an exchange needs to hear of, beyond its end.
type Wants struct{ Body, Response bool }

// A Step is an exchange's answer to an event.
type Step struct {
	Action  Action
	Wants   Wants
	Refusal *Refusal
	// Shadowed is set once, when shadow mode lets by what would have been refused.
	Shadowed *LogEntry
	// WakeAt, if not 0, is when to call Resume: the end of a wait, or the next look at a slow body.
	WakeAt time.Duration
}

// A FrontEnd is what the metrics and the status page show of one way in.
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
