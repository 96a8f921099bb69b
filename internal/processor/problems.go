package processor

import (
	"plimsoll/internal/exchange"
	"plimsoll/internal/policy"
)

// problem is a wrong set-up that Envoy's behaviour has given away.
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
	if p.sightings[which].Add() {
		p.log.Error("Envoy is misconfigured", "problem", problems[which].Name, "advice", problems[which].Advice)
	}
}

// Problems lists every kind.
func (p *Processor) Problems() []exchange.Problem {
	all := problems
	for i := range all {
		all[i].FirstSeen, all[i].LastSeen = p.sightings[i].Span()
	}
	return all[:]
}

// inspect looks for what a sound Envoy would not have sent.
func (s *stream) inspect(m *message) {
	switch req := &m.request; {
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
		// A reply that Envoy makes itself may come first, but has neither of these.
		if m.phase == requestBody || m.phase == requestTrailers || m.phase == responseTrailers {
			s.report(requestHeadersSkipped)
		}
	case !s.exchange.Holds() || s.duplex() != (bodyModes{}):
	case m.phase == requestBody && !s.wants.Body,
		// Any other status may be Envoy's own, from before it heard our verdict.
		m.phase == responseHeaders && !s.wants.Response && m.response.Status == 200:
		s.report(overridesOff)
	}
}

// reportMissing only logs the absence of an identity or a route's name, which sound
// traffic can lack.
func (p *Processor) reportMissing(missing policy.Attribute) {
	if missing&policy.Address != 0 {
		p.report(addressNotSent)
	}
	for _, name := range (missing &^ policy.Attribute(p.missed.Or(uint32(missing)))).Names() {
		p.log.Warn("Envoy did not send an attribute, so such a caller is untrusted and matches no rule on it; "+
			"list it in the filter's request_attributes (an identity also needs mutual TLS)", "attribute", name)
	}
}
