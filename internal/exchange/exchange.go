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

// Begin readies an unused x, under the policy now in force.
func (g *Gate) Begin(x *Exchange, front Front) { x.gate, x.front, x.view = g, front, g.Pools.View() }

// An Exchange is one request and its response. Only one of its methods may run at a time.
type Exchange struct {
	gate  *Gate
	front Front
	view  *pools.View

	state state
	// resumes is the state to go back to from paused.
	resumes state
	// until is the end of the wait, while queued or paused.
	until time.Duration

	request
	reservation ledger.Reservation
	held        int64 // bytes
	arrived     time.Duration
	admitted    time.Duration
	wants       Wants
	// timesAnswer is true while the ledger has yet to hear whether the service answers.
	timesAnswer bool
	// loggedShadowed is true once a step has carried Shadowed.
	loggedShadowed bool
	upload         *upload // nil unless the body is watched
}

// request is what is kept of the headers.
type request struct {
	pool      *policy.Pool
	rule      *policy.Rule
	priority  ledger.Priority
	protocol  policy.Protocol
	inJSON    bool
	asksFirst bool
	tunnel    bool
	releaseOn statuses
	// weighed is true if the body has to be watched to be weighed, and can be.
	weighed bool
	path    string
	plan    body.Plan
}

// state is where a request stands.
type state uint8

const (
	fresh     state = iota // its headers have yet to come
	queued                 // it waits to be admitted
	uploading              // the service has it, and more of the body is owed
	paused                 // it waits for the bytes of a chunk
	delivered              // the service has all that there is so far
	answered               // the response has begun
	refused                // it keeps what it holds until the proxy has ended it
	released               // it holds nothing
)

func (s state) admitted() bool { return s >= uploading && s <= answered }

// Policy says which of a request's headers Headers needs.
func (x *Exchange) Policy() *policy.Policy { return x.view.Policy }

// Headers classes the request, and asks for its room.
func (x *Exchange) Headers(r *policy.Request, now time.Duration) Step {
	if x.state != fresh {
		return x.step()
	}
	if r.RedirectedFrom != "" {
		x.gate.redirects.followed(r.ShownRedirect(), now)
	}
	compressed := r.Compressed()
	r.Unwatched = compressed && x.front.Bodies() == Invisible
	class := x.view.Policy.Classify(r)
	x.request = request{
		pool: class.Pool, rule: class.Rule, priority: class.Priority, plan: class.Body, path: r.ShownPath(),
		protocol: r.Protocol(), inJSON: r.InJSON(), asksFirst: r.AsksFirst, tunnel: r.Tunnel(), releaseOn: releasing(class.Rule.Release, r),
	}
	if class.Rule.Exempt {
		x.gate.exempt.Add(1)
		x.state = released
		return x.step()
	}
	x.weighed = x.plan.Watched() && x.front.Bodies() != Invisible
	wish := ledger.Request{
		Priority: x.priority, Tenant: class.Tenant, Bytes: x.plan.Weight(), Guess: x.plan.Guess(x.weighed), Oversized: x.plan.Oversized,
		Deadline: r.Deadline, Rule: x.rule.Name, Verb: r.Method, Path: x.path, Waker: x.front,
		Undecoded: compressed && !x.plan.ByRule() && x.plan.Encoding == body.Identity,
	}
	if x.weighed {
		wish.MayGrowTo = x.plan.Heaviest()
	}
	if x.plan.Oversized {
		wish.MaxBody = x.maxBodyAt(x.plan.Cap)
	}
	if r.IsCall() {
		wish.Method = x.path
	}
	x.state, x.arrived = queued, now
	return x.onAdmission(x.ledger().Reserve(&x.reservation, wish, now), now)
}

func (x *Exchange) onAdmission(v ledger.Verdict, now time.Duration) Step {
	if x.until = v.Until; v.Until != 0 {
		return x.step()
	}
	if v.Err != nil {
		x.state = released
		return x.refusal(v.Err)
	}
	x.state, x.admitted = delivered, now
	if x.held = x.plan.Weight(); x.reservation.Guessed() {
		x.held = x.plan.Guess(x.weighed)
	}
	if x.plan.Kind == body.Declared {
		x.reservation.RecordSize(x.plan.Size)
	}
	x.timesAnswer = x.needsAnswer()
	x.wants = Wants{Response: x.timesAnswer || x.releaseOn != (statuses{}), Body: x.needsBody()}
	if x.wants.Body {
		x.watch(now)
	}
	return x.step()
}

// Resume follows a Wake, or the time in WakeAt. A call for no reason does no harm.
func (x *Exchange) Resume(now time.Duration) Step {
	switch {
	case x.state == queued:
		return x.onAdmission(x.reservation.Poll(now), now)
	case x.state == paused:
		return x.onGrowth(x.reservation.Poll(now), now)
	case x.state.admitted() && x.upload != nil:
		return x.lookAtUpload(now)
	}
	return x.step()
}

// Fail refuses a request that the front end cannot see through. In shadow mode it carries on.
func (x *Exchange) Fail(why ledger.ShedError, now time.Duration) Step {
	if x.state.admitted() {
		return x.revoke(why)
	}
	if x.pool == nil {
		x.pool, x.rule, x.priority = x.view.Policy.Pools[0], &policy.Rule{}, ledger.Normal
	}
	if x.Release(now); x.ledger().Refuse(ledger.Request{Priority: x.priority}, why) {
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
	if x.state = released; x.upload != nil {
		x.upload.Close()
	}
}

// Holds reports whether the request has room, or a place in the queue.
func (x *Exchange) Holds() bool { return x.state != fresh && x.state != released }

// revoke refuses an admitted request, unless shadow mode spares it.
func (x *Exchange) revoke(why ledger.ShedError) Step {
	if !x.reservation.Revoke(why) {
		return x.step()
	}
	x.state = refused
	return x.refusal(why)
}

func (x *Exchange) refusal(err error) Step {
	why, _ := errors.AsType[ledger.ShedError](err) // the ledger cancels only what we have released
	r := newRefusal(x.note(why), x.pool.Reply)
	if r.protocol, r.inJSON = x.protocol, x.inJSON; why.Reason == ledger.TooLarge {
		r.limit = x.passedLimit()
	}
	return Step{Action: Refuse, Refusal: r}
}

// step says where the request stands, when there is no refusal to give.
func (x *Exchange) step() Step {
	switch x.state {
	case queued, paused:
		return Step{Action: Hold, Wants: x.wants, WakeAt: x.until}
	case released:
		return Step{Action: Detach}
	case fresh, refused:
		return Step{}
	}
	s := Step{Wants: x.wants}
	if x.upload != nil {
		s.WakeAt = x.upload.due
	}
	if why := x.reservation.Shadowed(); why != nil && !x.loggedShadowed {
		x.loggedShadowed, s.Shadowed = true, new(x.note(*why))
	}
	return s
}

func (x *Exchange) note(why ledger.ShedError) LogEntry {
	return LogEntry{why, x.pool.Name, x.rule.Name, x.priority}
}

func (x *Exchange) ledger() *ledger.Pool { return x.view.Ledger(x.pool) }
