package policy

import (
	"strconv"

	"plimsoll/internal/body"
	"plimsoll/internal/ledger"
)

// Class is what the policy makes of one request.
type Class struct {
	Rule     *Rule
	Pool     *Pool
	Priority ledger.Priority
	Basis    Basis
	Tenant   ledger.Tenant
	Body     body.Plan
}

// Classify says where a request belongs and what it weighs.
func (p *Policy) Classify(req *Request) Class {
	rule, forPriority := p.rulesFor(req)
	c := Class{Rule: rule, Pool: rule.pool, Tenant: p.tenant.of(req), Body: rule.weigh(req)}
	if forPriority.priority != nil {
		c.Priority, c.Basis = *forPriority.priority, ByRule
	} else {
		c.Priority, c.Basis = p.priority.of(req)
	}
	return c
}

// mostOversized is the most that shadow mode believes of a length, so that sums cannot overflow.
const mostOversized = 1 << 40

// weigh goes by the first case that applies, so that no header can excuse a body
// that is plainly there.
func (rule *Rule) weigh(req *Request) body.Plan {
	room := rule.scale.Within(rule.pool.Limit.Bytes)
	plan := body.Plan{Cap: min(rule.pool.MaxBody, room), Room: room, Scale: rule.scale}
	switch declared := req.ContentLength != ""; {
	case !req.HasBody, req.Tunnel() && !declared:
		plan.Kind = body.None
	case rule.body.fixed:
		plan.Kind, plan.Size = body.Fixed, int64(rule.body.size)
	case declared:
		length, err := strconv.ParseUint(req.ContentLength, 10, 63)
		if plan.Kind, plan.Size = body.Declared, int64(length); err != nil || plan.Size > plan.Cap {
			plan.Size = max(min(plan.Size, mostOversized), plan.Cap+1)
		}
	case req.IsCall() && rule.body.grow:
		plan.Kind = body.GrowingMessages
	case req.IsCall():
		plan.Kind = body.Messages
	case rule.body.grow:
		plan.Kind = body.Growing
	default:
		plan.Kind = body.Undeclared
	}
	if rule.pool.Decodes && req.Compressed() && !req.Unwatched && plan.Kind >= body.Declared && !plan.Oversized() && !req.Tunnel() {
		return rule.decoded(plan, req)
	}
	return plan
}

// decoded starts the body at no weight, so that it waits for its bytes in its turn once their number is known.
func (rule *Rule) decoded(plan body.Plan, req *Request) body.Plan {
	switch {
	case req.encoding == body.Identity && req.Protocol() == HTTP:
		return plan // it has no messages for the other header to apply to
	case req.encoding == body.Identity && req.IsCall():
		if plan.Kind, plan.Size, plan.Encoding = body.Messages, 0, req.messageEncoding; rule.body.grow {
			plan.Kind = body.GrowingMessages
		}
	case req.encoding == body.Unknown || req.messageEncoding != body.Identity && req.Protocol() != HTTP:
		plan.Kind, plan.Size, plan.Encoding = body.Growing, plan.Cap, body.Unknown
	default:
		plan.Kind, plan.Size, plan.Encoding = body.Growing, 0, req.encoding
	}
	return plan
}
