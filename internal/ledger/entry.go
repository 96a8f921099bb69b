package ledger

import (
	"container/list"
	"time"

	"plimsoll/internal/ledger/capacity"
)

// Request is what a caller asks a pool for.
type Request struct {
	Priority Priority
	Tenant   Tenant
	Bytes    int64
	// Guess is what a body of unknown size may come to. It is reserved only while bytes are plentiful.
	Guess int64
	// MayGrowTo is the most bytes that the request's first Resize can ask for.
	MayGrowTo int64
	// Undecoded marks a compressed body that is weighed as it is sent, so that the operator can be told.
	Undecoded bool
	// Oversized marks a request that can never fit. Only shadow mode admits it.
	Oversized bool
	// MaxBody is the cap on a body's size that the request has exceeded. It is 0 if there is none, or if the request
	// is too large only for the pool's bytes.
	MaxBody int64
	// Deadline, if not 0, is how long from its arrival the request may wait to be let
	// in. It does not apply once some of its body is in, as a proxy's timeout starts when the body ends.
	Deadline time.Duration
	// Rule and Method say which requests take about as long as this one. Method is for gRPC.
	Rule, Method string
	// Verb and Path tell kinds of request apart more finely, to measure the service.
	Verb, Path string
	// Waker, if set, is woken when a wait has ended or the request is evicted.
	Waker Waker
}

// Entry is one request's record in a Book, from its arrival to its release.
type Entry struct {
	Request
	// Err is the outcome of the last Admit or Resize, once it is no longer waiting.
	Err error
	// Shadowed is the refusal that it would have had outside shadow mode, if any.
	Shadowed *ShedError

	tenant   *tenant
	held     Amount
	hadBytes bool
	size     int64 // of its body or largest message, before any scale
	arrival  uint64
	arrived  time.Duration
	overtook int64 // its part of Book.overtaken
	guessed  int64 // its part of Book.guessed
	waiter   *waiter
	asleep   bool // the Pool has told its caller to wait

	inStalled  *list.Element
	evictedFor Resource
	evicting   Amount // its part of Book.evicting

	since, delivered time.Duration // when it was admitted, and when the service had all of it
	stage            stage
	outcome          capacity.Outcome
	waited           bool // it was queued before its admission
	attention        Attention
	bytesShort       bool // see Book.bytesShort
	probe            bool // it took the place of abandoned work
	ticket           capacity.Ticket
}

// Waiting reports whether the last Admit or Resize is still undecided.
func (e *Entry) Waiting() bool { return e.waiter != nil }
