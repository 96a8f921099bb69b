package exchange

import (
	"math"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"

	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
)

// statuses is a range of HTTP statuses. The zero value is empty.
type statuses struct{ from, before int16 }

func (s statuses) has(status int) bool { return int(s.from) <= status && status < int(s.before) }

// releasing gives the statuses at whose headers the reservation goes back.
func releasing(release policy.Release, r *policy.Request) statuses {
	switch {
	case release == policy.AtResponseHeaders:
		return statuses{0, math.MaxInt16}
	case release == policy.AtEndOrTunnel && r.Upgrade:
		return statuses{http.StatusSwitchingProtocols, http.StatusSwitchingProtocols + 1}
	case release == policy.AtEndOrTunnel && r.Tunnel():
		return statuses{http.StatusOK, http.StatusMultipleChoices}
	}
	return statuses{}
}

// needsAnswer reports whether it matters if, and when, the service answers.
func (x *Exchange) needsAnswer() bool {
	// A body that is weighed as it comes may yet turn out to be heavy.
	mayBeHeavy := x.pool.Heavy(x.held) || x.weighed
	visibility := x.front.Answers()
	mayLinger := x.pool.Linger > 0 && (visibility == Free || mayBeHeavy || x.reservation.Attention() != ledger.Relaxed)
	return mayLinger || x.pool.AdaptiveMin > 0 || visibility == NeedsTest
}

// A Response is what matters of a response's headers.
type Response struct {
	Status int
	// Last is true if nothing follows them.
	Last bool
	// Code is their grpc-status, if HasCode.
	Code    code.Code
	HasCode bool
}

// CopyHeader takes one of the headers.
func (r *Response) CopyHeader(name, value []byte) {
	switch string(name) {
	case policy.StatusHeader:
		r.Status, _ = strconv.Atoi(string(value)) // Envoy lets only numbers by
	case policy.GRPCStatusHeader:
		n, err := strconv.ParseUint(string(value), 10, 8)
		r.Code, r.HasCode = code.Code(n), err == nil
	}
}

// Envoy's timeout of a gRPC call can look like the service's own error, but does not come sooner than this.
const soonestTimeout = 500 * time.Millisecond

// outcome is how the service has answered. It has not if Envoy has only given up on it.
func (r Response) outcome(call bool, took time.Duration) (_ ledger.Progress, answered bool) {
	// A call's answer with no message is nearly always an error.
	failedCall := call && r.Last && (!r.HasCode || r.Code != code.Code_OK)
	switch {
	case r.Status == http.StatusGatewayTimeout || r.Status == http.StatusRequestTimeout,
		failedCall && (r.Code == code.Code_DEADLINE_EXCEEDED || r.Code == code.Code_CANCELLED),
		failedCall && (r.Code == code.Code_UNAVAILABLE || !r.HasCode) && took >= soonestTimeout:
		return 0, false
	case r.Status >= http.StatusInternalServerError || r.Status == http.StatusTooManyRequests || failedCall:
		return ledger.Failed, true
	case r.Status >= http.StatusBadRequest:
		return ledger.Declined, true
	}
	return ledger.Answered, true
}

// Response takes the response's headers.
func (x *Exchange) Response(r Response, now time.Duration) Step {
	if !x.state.admitted() {
		return x.step()
	}
	if x.AwaitsAnswer() {
		progress, isAnswer := r.outcome(x.protocol != policy.HTTP, now-x.admitted)
		if !isAnswer {
			return x.step()
		}
		x.reservation.SetProgress(progress, now)
	}
	if x.timesAnswer = false; x.state == paused {
		x.resumes = answered
	} else {
		x.state = answered
	}
	if x.releaseOn.has(r.Status) {
		x.Release(now)
	}
	return x.step()
}

// AwaitsAnswer reports that the request would count as abandoned if it ended now.
func (x *Exchange) AwaitsAnswer() bool { return x.timesAnswer && x.state.admitted() }

// Age is the time since the request's headers came.
func (x *Exchange) Age(now time.Duration) time.Duration { return now - x.arrived }

// instant is too short a life for a client to have lost patience. Such a request has more likely
// had one of Envoy's own replies, which 1.36 does not show, or a 504 that was no timeout.
const instant = 10 * time.Millisecond

// End is for when the proxy has done with the request, however that came about.
func (x *Exchange) End(now time.Duration) {
	if !x.AwaitsAnswer() || x.Age(now) < instant {
		x.Release(now)
	} else if left := x.reservation.Abandon(now); left != nil {
		x.gate.redirects.abandoned(leg{x.path, now, x.ledger(), left})
	}
	x.close()
}
