// Package module is the front end that runs inside Envoy: it turns the hooks of a dynamic
// module into an exchange's events, and its steps into calls on Envoy. cmd/module joins it to C.
//
// A request's hooks run on one of Envoy's workers, so they never block, and a panic in one
// fails only that request. What Envoy lends to a hook is not kept past it, and other threads
// reach a request only through its [Scheduler].
package module

import (
	"plimsoll/internal/exchange"
	"plimsoll/internal/policy"
)

// Filter is Envoy's side of one request. Only that request's hooks may call it, and any
// bytes that it gives are good until the hook returns.
type Filter interface {
	// Subscribe says which hooks to call from now on. Each costs a switch from C to Go.
	Subscribe(Hooks)

	RequestHeaders(each func(name, value []byte))
	ResponseHeaders(each func(name, value []byte))
	Attribute(policy.Attribute) (value []byte, ok bool)
	FilterState(key string) (value []byte, ok bool)
	Body(part Part, each func(piece []byte))
	BufferIsEmpty() bool
	// ForgetsPauses is true of Envoy 1.38, which forgets that a request is paused when any of its response passes.
	ForgetsPauses() bool
	// PauseForgotten reports that this has happened since the last Stop.
	PauseForgotten() bool

	SetLogEntry(entry exchange.LogEntry, shadow bool)
	NewScheduler() Scheduler
	// Resume and Reply can run the request's other hooks, Destroy included, before they return.
	Resume()
	Reply(*exchange.Reply)
}

// A Part is some of a request's body.
type Part uint8

// The parts, by Envoy's numbers.
const (
	Received Part = iota // the current chunk
	Buffered             // all that is in Envoy's buffer
)

// A Scheduler has Envoy call a request's Scheduled hook. Any thread may use it.
type Scheduler interface {
	Commit()
	Delete()
}

// Hooks is a set of a Stream's hooks.
type Hooks uint8

// The hooks that Envoy calls only if subscribed to. It always calls RequestHeaders.
const (
	BodyHook       Hooks = 1 << iota // RequestBody
	ResponseHook                     // ResponseHeaders
	LifecycleHooks                   // Scheduled and Destroy
)

// Status is a hook's answer to Envoy.
type Status uint8

// The statuses.
const (
	Continue Status = iota
	Stop            // keep what has come, until Resume
	Replied         // we have answered the request, so drop what has come
)
