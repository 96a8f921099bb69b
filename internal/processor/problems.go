package processor

import (
	"net/http"

	"plimsoll/internal/exchange"
	"plimsoll/internal/policy"
)

// A problem is a kind of wrong set-up that we can infer from Envoy's behaviour.
type problem uint8

const (
	overridesOff problem = iota
	timeoutTooShort
	observabilityMode
	requestHeadersSkipped
	headersNotForwarded
	addressNotSent

	numProblems = iota
)

var problems = [numProblems]exchange.Problem{
	overridesOff: {Name: "overrides_off", Advice: "Envoy ignores mode overrides, so bodies of undeclared length are not capped, " +
		"abandoned work is not counted, and reservations may go back early. Set allow_mode_override."},
	timeoutTooShort: {Name: "timeout_too_short", Advice: "Every long wait is cut at the same time. Unless all clients give up just then, " +
		"Envoy's timer is running out and the requests go through uncounted or fail. Raise message_timeout above queue.wait."},
	observabilityMode:     {Name: "observability_mode", Advice: "Envoy ignores every verdict. Remove observability_mode, and use mode: shadow to try a policy out."},
	requestHeadersSkipped: {Name: "request_headers_skipped", Advice: "Envoy does not ask before it forwards a request. Set request_header_mode to SEND."},
	headersNotForwarded:   {Name: "headers_not_forwarded", Advice: "Envoy does not send :method or :path. Add them to forward_rules, with the rest that generate lists."},
	addressNotSent:        {Name: "address_not_sent", Advice: "The policy needs the caller's address. Add " + policy.AddressAttribute + " to request_attributes."},
}

func (p *Processor) report(which problem) {
	if p.occurrences[which].Add() {
		p.log.Error("Envoy is misconfigured", "problem", problems[which].Name, "advice", problems[which].Advice)
	}
}

// Problems lists every kind, whether or not it has been seen.
func (p *Processor) Problems() []exchange.Problem {
	all := problems
	for i := range all {
		all[i].FirstSeen, all[i].LastSeen = p.occurrences[i].Span()
	}
	return all[:]
}

// checkSetUp reports a message that a correctly configured Envoy would not have sent.
func (s *stream) checkSetUp(m *message) {
	req := &m.request
	switch {
	case m.observing:
		s.report(observabilityMode)
	case m.phase == requestHeaders:
		if req.Method == "" || req.Path == "" && !req.Tunnel() {
			s.report(headersNotForwarded)
		}
		if missing := s.exchange.Policy().Reads.Attributes &^ req.Sent; missing != 0 {
			s.reportMissing(missing)
		}
	case !s.classed:
		// The request's headers were skipped, unless this is a reply that Envoy made before the request reached
		// our filter. Such a reply has only response headers and a response body.
		if m.phase == requestBody || m.phase == requestTrailers || m.phase == responseTrailers {
			s.report(requestHeadersSkipped)
		}
	case !s.exchange.Holds() || s.anyDuplex():
		// No override is in force, so Envoy may send anything.
	case m.phase == requestBody && !s.wants.Body,
		// Only a 200 counts. Any other status may be Envoy's own reply, made before it had our override.
		m.phase == responseHeaders && !s.wants.Response && m.response.Status == http.StatusOK:
		s.report(overridesOff)
	}
}

// reportMissing takes the attributes that the policy reads and Envoy did not send. A missing address is a problem. An
// identity or a route's name can be absent even in a correct set-up, so those only get a warning, once.
func (p *Processor) reportMissing(missing policy.Attribute) {
	if missing&policy.Address != 0 {
		p.report(addressNotSent)
	}
	alreadyLogged := policy.Attribute(p.loggedAttributes.Or(uint32(missing)))
	for _, name := range (missing &^ alreadyLogged).Names() {
		p.log.Warn("Envoy did not send an attribute, so such a caller is untrusted and matches no rule on it; "+
			"list it in the filter's request_attributes (an identity also needs mutual TLS)", "attribute", name)
	}
}
