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

// statusRange is a range of HTTP statuses. The zero value is empty.
type statusRange struct{ from, before int16 }

func (s statusRange) has(status int) bool { return int(s.from) <= status && status < int(s.before) }

// releaseStatuses returns the statuses that release r's reservation as soon as the response's headers come.
func releaseStatuses(release policy.Release, r *policy.Request) statusRange {
	switch {
	case release == policy.AtResponseHeaders:
		return statusRange{0, math.MaxInt16}
	case release == policy.AtEndOrTunnel && r.Upgrade:
		return statusRange{http.StatusSwitchingProtocols, http.StatusSwitchingProtocols + 1}
	case release == policy.AtEndOrTunnel && r.Tunnel():
		return statusRange{http.StatusOK, http.StatusMultipleChoices}
	}
	return statusRange{}
}

// needsAnswer reports whether to ask for the response's headers: to notice abandoned work, to time the service for
// the adaptive limit, or to test whether Envoy sends them.
func (x *Exchange) needsAnswer() bool {
	// A body that is weighed as it comes may yet turn out to be heavy.
	mayBeHeavy := x.pool.Heavy(x.heldBytes) || x.watchToWeigh
	visibility := x.front.Answers()
	mayLinger := x.pool.Linger > 0 && (visibility == Free || mayBeHeavy || x.reservation.Attention() != ledger.Relaxed)
	return mayLinger || x.pool.AdaptiveMin > 0 || visibility == NeedsTest
}

// A Response is the part of a response's headers that an exchange uses.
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
		r.Status, _ = strconv.Atoi(string(value)) // Envoy has checked that it is a number
	case policy.GRPCStatusHeader:
		n, err := strconv.ParseUint(string(value), 10, 8)
		r.Code, r.HasCode = code.Code(n), err == nil
	}
}

// minCallTimeout tells Envoy's timeout of a gRPC call from the service's own error. The two can look alike, so one
// that comes sooner than this is taken to be the service's.
const minCallTimeout = 500 * time.Millisecond

// outcome says how the service has answered. A timeout is no answer, since the service may still be working.
func (r Response) outcome(call bool, took time.Duration) (_ ledger.Progress, answered bool) {
	// A gRPC response that ends with its headers has no message, and is nearly always an error.
	failedCall := call && r.Last && (!r.HasCode || r.Code != code.Code_OK)
	switch {
	case r.Status == http.StatusGatewayTimeout || r.Status == http.StatusRequestTimeout,
		failedCall && (r.Code == code.Code_DEADLINE_EXCEEDED || r.Code == code.Code_CANCELLED),
		failedCall && (r.Code == code.Code_UNAVAILABLE || !r.HasCode) && took >= minCallTimeout:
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
		progress, isAnswer := r.outcome(x.protocol != policy.HTTP, now-x.admittedAt)
		if !isAnswer {
			return x.step()
		}
		x.reservation.SetProgress(progress, now)
	}
	x.answerPending = false
	if x.state == paused {
		x.afterPause = answered
	} else {
		x.state = answered
	}
	if x.releaseOn.has(r.Status) {
		x.Release(now)
	}
	return x.step()
}

// AwaitsAnswer reports that the request would count as abandoned if it ended now.
func (x *Exchange) AwaitsAnswer() bool { return x.answerPending && x.state.admitted() }

// Age is the time since the request's headers came.
func (x *Exchange) Age(now time.Duration) time.Duration { return now - x.arrivedAt }

// minAbandonedAge is the age below which a request is never abandoned, since no client gives up so soon. It has more
// likely had one of Envoy's own replies, which Envoy 1.36 does not show us, or a 504 that was no timeout.
const minAbandonedAge = 10 * time.Millisecond

// End must be called when the proxy has finished with the request, for whatever reason. It releases the reservation,
// unless the request is abandoned work.
func (x *Exchange) End(now time.Duration) {
	if !x.AwaitsAnswer() || x.Age(now) < minAbandonedAge {
		x.Release(now)
	} else if work := x.reservation.Abandon(now); work != nil {
		x.gate.redirects.onAbandoned(redirectEvent{x.path, now, x.ledger(), work})
	}
	x.close()
}
