package policy

import (
	"cmp"
	"fmt"
	"io"
	"strconv"

	"plimsoll/internal/body"
)

// Explain prints what the policy makes of a request, and why.
func (p *Policy) Explain(w io.Writer, req *Request) error {
	req.Unwatched = !p.WatchBodies
	c, t := p.Classify(req), newTarget(req)
	var text string
	row := func(name, format string, args ...any) {
		text += fmt.Sprintf("%-10s%s\n", name+":", fmt.Sprintf(format, args...))
	}

	if t.path != t.sent {
		row("path", "matched as %q", t.path)
	}
	if first := p.index.first(&t, func(r *Rule) bool { return r.match.matches(&t) }); first != nil && (first.Exempt || first.raisesPriority) && !first.match.matchesAsSent(&t) {
		row("note", "the rule on line %d exempts or lifts only a path that is spelt as it has it", first.line)
	}
	if c.Rule == p.defaultRule {
		row("rule", "none matches")
	} else {
		row("rule", "%s, on line %d", c.Rule.Name, c.Rule.line)
	}
	if c.Rule.Exempt {
		row("exempt", "never counted, and never shed")
	} else {
		ceiling := c.Pool.Limit.Percent(c.Pool.Thresholds[c.Priority])
		row("pool", "%s", c.Pool.Name)
		row("priority", "%v (%s), admitted while under %d requests and %s are in use",
			c.Priority, p.explainBasis(c.Basis), ceiling.Requests, Size(ceiling.Bytes).Rounded())
		if name := p.ShowTenant(c.Tenant.Name); p.HasTenants() {
			row("tenant", "%s, weight %v", cmp.Or(name, "the one shared by requests with none"), cmp.Or(c.Tenant.Weight, 1))
		}
		row("weight", "%s", explainWeight(c.Body, p.WatchBodies))
		row("release", "%s", explainRelease(c.Rule.Release, req))
	}
	if c.Pool.Shadow && !c.Rule.Exempt {
		row("mode", "shadow, so this is only what would happen: nothing is refused or delayed")
	}
	_, err := io.WriteString(w, text)
	return err
}

func (p *Policy) explainBasis(b Basis) string {
	return [...]string{
		ByDefault:   "the default",
		AsRequested: "from " + p.priority.field,
		NotTrusted:  "the default, as the caller is not in priority.trust",
		ByRule:      "set by a rule",
	}[b]
}

func explainWeight(plan body.Plan, watched bool) string {
	if plan.Oversized {
		return fmt.Sprintf("refused with 413, as the most that is allowed is %v", Size(plan.Cap))
	}
	why := [...]string{
		body.None:            "no body",
		body.Fixed:           "set by the rule",
		body.Capped:          fmt.Sprintf("set by the rule, for a body of up to %v", Size(plan.Cap)),
		body.Declared:        "its Content-Length",
		body.Undeclared:      fmt.Sprintf("then the body as it arrives, up to %v, all of which is reserved at once while bytes are plentiful", Size(plan.Cap)),
		body.Growing:         fmt.Sprintf("then the body as it arrives, up to %v", Size(plan.Cap)),
		body.Messages:        fmt.Sprintf("then the gRPC messages under way, each up to %v", Size(plan.Cap)),
		body.GrowingMessages: fmt.Sprintf("then all its gRPC messages, each up to %v", Size(plan.Cap)),
	}[plan.Kind]
	switch {
	case plan.Kind == body.Capped && !watched:
		why = "set by the rule, with no cap, since watch_bodies is false"
	case plan.Encoding == body.Unknown && plan.Kind == body.Growing:
		why = "max_body, since its encoding is not one that can be counted"
	case plan.Encoding != body.Identity:
		why += fmt.Sprintf(" once decoded from %v", plan.Encoding)
	}
	if guess := plan.Guess(watched); !watched && guess > 0 {
		return fmt.Sprintf("%v while bytes are plentiful, or else nothing (a guess, with no cap, since watch_bodies is false)", Size(guess))
	} else if !watched && plan.Watched() && !plan.ByRule() {
		return "0B (its messages are not counted or capped, since watch_bodies is false)"
	}
	if plan.Scale != body.Unscaled && plan.Kind != body.None {
		why += ", times " + strconv.FormatFloat(float64(plan.Scale)/float64(body.Unscaled), 'f', -1, 64)
	}
	return fmt.Sprintf("%v (%s)", Size(plan.Weight()), why)
}

func explainRelease(r Release, req *Request) string {
	switch {
	case r == AtResponseHeaders:
		return "at the response's headers"
	case r == AtEndOrTunnel && req.Tunnel():
		return "once the service accepts the tunnel"
	default:
		return "when the exchange ends"
	}
}
