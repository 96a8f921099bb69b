package main

import (
	"sync"
	"time"

	"plimsoll/test/rig"
)

// An exchange is one request, as its client and the service both see it.
type exchange struct {
	kind
	http2            bool
	priority, tenant string
	deadline         time.Duration // told to the server, and not acted on
	patience         time.Duration // the client leaves after this, wherever the request is
	leaves           bool          // the client leaves while the service works
	hangs            bool          // the service has nothing to do but wait for the client to leave
	resets           bool          // the service breaks off
	arrived          func()        // if set, called as the service takes it up

	sent, ended time.Time
	answered    bool // the client got the service's whole answer
	refused     bool // the client got a reason

	mu    sync.Mutex
	steps []step
	held  rig.Usage
}

// A step is a change in what the service holds.
type step struct {
	rig.Usage
	at time.Time
	of *exchange
}

func (x *exchange) step(requests, bytes int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.held = rig.Usage{Requests: x.held.Requests + requests, Bytes: x.held.Bytes + bytes}
	x.steps = append(x.steps, step{rig.Usage{Requests: requests, Bytes: bytes}, time.Now(), x})
}

func (x *exchange) holding() rig.Usage {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.held
}

// drop records that the service no longer holds the exchange, if it still did.
func (x *exchange) drop() {
	if held := x.holding(); held.Requests > 0 {
		x.step(-held.Requests, -held.Bytes)
	}
}

// Write counts bytes that the service has read.
func (x *exchange) Write(p []byte) (int, error) {
	x.step(0, len(p))
	return len(p), nil
}

func (x *exchange) seen() []step {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.steps
}

// judged reports whether the server is known to have given a verdict.
func (x *exchange) judged() bool { return x.refused || len(x.seen()) > 0 }

// A record is the exchanges of one stretch that have ended.
type record struct {
	mu        sync.Mutex
	exchanges []*exchange
}

func (r *record) add(x *exchange) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.exchanges = append(r.exchanges, x)
}
