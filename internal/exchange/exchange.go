// Package exchange owns a request from its headers to its end: classing, admission, waiting,
// weighing the body, stalls, refusals, early release and abandonment.
//
// Events and a time go in, and a [Step] comes out. It never waits and
// knows no proxy's protocol, so every front end shares it. The times are those of [Gate.Pools].
package exchange

import (
	"errors"
	"sync/atomic"
	"time"

	"plimsoll/internal/body"
	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
	"plimsoll/internal/pools"
)

// A Gate is what the exchanges of one set of pools share.
type Gate struct {
	Pools *pools.Set

	exempt    atomic.Uint64
	redirects redirects
}

// Exempt counts the requests that a rule has exempted.
func (g *Gate) Exempt() uint64 { return g.exempt.Load() }

// Begin prepares an unused x. It keeps the policy now in force until it ends, whatever is reloaded meanwhile.
func (g *Gate) Begin(x *Exchange, front Front) { x.gate, x.front, x.view = g, front, g.Pools.View() }

// An Exchange is one request and its response. Only one of its methods may run at a time.
type Exchange struct {
	gate  *Gate
	front Front
	view  *pools.View

	state state
	// afterPause is the state to return to from paused.
	afterPause state
	// waitEnds is when the current wait times out, while queued or paused.
	waitEnds time.Duration

	request
	reservation ledger.Reservation
	heldBytes   int64
	arrivedAt   time.Duration
	admittedAt  time.Duration
	wants       Wants
	// answerPending is true while the ledger is waiting to hear whether the service answers.
	answerPending bool
	// loggedShadowed is true once a step has carried Shadowed.
	loggedShadowed bool
	upload         *upload // nil unless the body is watched
}

// request is what is kept of the headers.
type request struct {
	pool            *policy.Pool
	rule            *policy.Rule
	priority        ledger.Priority
	protocol        policy.Protocol
	inJSON          bool
	expectsContinue bool // the client waits for 100 Continue before it sends its body
	tunnel          bool
	releaseOn       statusRange // the responses whose headers release the reservation early
	// watchToWeigh is true if the body's weight depends on watching it, and the front end can watch it.
	watchToWeigh bool
	path         string
	plan         body.Plan
}

// state is where a request stands.
type state uint8

const (
	fresh     state = iota // its headers have yet to come
	queued                 // it waits to be admitted
	uploading              // the service has it, and more of the body is to come
	paused                 // a chunk of its body waits for bytes to be reserved
	delivered              // the service has all that there is so far
	answered               // the response has begun
	refused                // it was refused after admission, and keeps its room until the proxy has ended it
	released               // it holds nothing
)

func (s state) admitted() bool { return s >= uploading && s <= answered }

// Policy says which of a request's headers Headers needs.
func (x *Exchange) Policy() *policy.Policy { return x.view.Policy }

// Headers classes the request, and asks the ledger for a slot and its bytes.
func (x *Exchange) Headers(r *policy.Request, now time.Duration) Step {
	if x.state != fresh {
		return x.step()
	}
	if r.RedirectedFrom != "" {
		x.gate.redirects.onRedirected(r.ShownRedirect(), now)
	}
	compressed := r.Compressed()
	r.Unwatched = compressed && x.front.Bodies() == Invisible
	class := x.view.Policy.Classify(r)
	x.request = request{
		pool: class.Pool, rule: class.Rule, priority: class.Priority, plan: class.Body, path: r.ShownPath(),
		protocol: r.Protocol(), inJSON: r.InJSON(), expectsContinue: r.AsksFirst, tunnel: r.Tunnel(),
		releaseOn: releaseStatuses(class.Rule.Release, r),
	}
	if class.Rule.Exempt {
		x.gate.exempt.Add(1)
		x.state = released
		return x.step()
	}
	x.watchToWeigh = x.plan.Watched() && x.front.Bodies() != Invisible
	req := ledger.Request{
		Priority: x.priority, Tenant: class.Tenant, Bytes: x.plan.Weight(), Guess: x.plan.Guess(x.watchToWeigh), Oversized: x.plan.Oversized,
		Deadline: r.Deadline, Rule: x.rule.Name, Verb: r.Method, Path: x.path, Waker: x.front,
		Undecoded: compressed && !x.plan.ByRule() && x.plan.Encoding == body.Identity,
	}
	if x.watchToWeigh {
		req.MayGrowTo = x.plan.Heaviest()
	}
	if x.plan.Oversized {
		req.MaxBody = x.maxBodyAt(x.plan.Cap)
	}
	if r.IsCall() {
		req.Method = x.path
	}
	x.state, x.arrivedAt = queued, now
	return x.onAdmission(x.ledger().Reserve(&x.reservation, req, now), now)
}

// onAdmission acts on the ledger's verdict on a new request: wait, shed or admit.
func (x *Exchange) onAdmission(v ledger.Verdict, now time.Duration) Step {
	x.waitEnds = v.Until
	if v.Until != 0 {
		return x.step()
	}
	if v.Err != nil {
		x.state = released
		return x.refusal(v.Err)
	}
	x.state, x.admittedAt = delivered, now
	x.heldBytes = x.plan.Weight()
	if x.reservation.Guessed() {
		x.heldBytes = x.plan.Guess(x.watchToWeigh)
	}
	if x.plan.Kind == body.Declared {
		x.reservation.RecordSize(x.plan.Size)
	}
	x.answerPending = x.needsAnswer()
	x.wants = Wants{Response: x.answerPending || x.releaseOn != (statusRange{}), Body: x.needsBody()}
	if x.wants.Body {
		x.watch(now)
	}
	return x.step()
}

// Resume must be called after a Wake, and at the time in WakeAt. An extra call does no harm.
func (x *Exchange) Resume(now time.Duration) Step {
	switch {
	case x.state == queued:
		return x.onAdmission(x.reservation.Poll(now), now)
	case x.state == paused:
		return x.onGrowth(x.reservation.Poll(now), now)
	case x.state.admitted() && x.upload != nil:
		return x.checkUpload(now)
	}
	return x.step()
}

// Fail refuses a request that the front end cannot go on handling, as after a panic. In shadow mode the request
// carries on.
func (x *Exchange) Fail(why ledger.ShedError, now time.Duration) Step {
	if x.state.admitted() {
		return x.revoke(why)
	}
	if x.pool == nil { // it has not been classed, but the refusal must be counted in some pool
		x.pool, x.rule, x.priority = x.view.Policy.Pools[0], &policy.Rule{}, ledger.Normal
	}
	x.Release(now)
	if x.ledger().Refuse(ledger.Request{Priority: x.priority}, why) {
		return x.refusal(why)
	}
	return x.step()
}

// Release gives back all that the request holds, and lets it go on uncounted.
func (x *Exchange) Release(now time.Duration) {
	if x.Holds() {
		x.reservation.Release(now)
	}
	x.close()
}

func (x *Exchange) close() {
	x.state = released
	if x.upload != nil {
		x.upload.Close()
	}
}

// Holds reports whether the request has room, or a place in the queue.
func (x *Exchange) Holds() bool { return x.state != fresh && x.state != released }

// revoke refuses a request that has been admitted. In shadow mode the refusal is only recorded.
func (x *Exchange) revoke(why ledger.ShedError) Step {
	if !x.reservation.Revoke(why) {
		return x.step()
	}
	x.state = refused
	return x.refusal(why)
}

func (x *Exchange) refusal(err error) Step {
	why, _ := errors.AsType[ledger.ShedError](err) // the only other error is a cancellation, which cannot come before Release
	r := newRefusal(x.logEntry(why), x.pool.Reply)
	r.protocol, r.inJSON = x.protocol, x.inJSON
	if why.Reason == ledger.TooLarge {
		r.limit = x.exceededLimit()
	}
	return Step{Action: Refuse, Refusal: r}
}

// step says where the request stands, when there is no refusal to give.
func (x *Exchange) step() Step {
	switch x.state {
	case queued, paused:
		return Step{Action: Hold, Wants: x.wants, WakeAt: x.waitEnds}
	case released:
		return Step{Action: Detach}
	case fresh, refused:
		return Step{}
	}
	s := Step{Wants: x.wants}
	if x.upload != nil {
		s.WakeAt = x.upload.nextCheck
	}
	if why := x.reservation.Shadowed(); why != nil && !x.loggedShadowed {
		x.loggedShadowed, s.Shadowed = true, new(x.logEntry(*why))
	}
	return s
}

func (x *Exchange) logEntry(why ledger.ShedError) LogEntry {
	return LogEntry{why, x.pool.Name, x.rule.Name, x.priority}
}

func (x *Exchange) ledger() *ledger.Pool { return x.view.Ledger(x.pool) }
