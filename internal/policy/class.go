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
		return rule.fixed(plan, req)
	case declared:
		plan.Kind = body.Declared
		plan.Size, plan.Oversized = declaredLength(req, plan.Cap)
	case req.IsCall() && rule.body.grow:
		plan.Kind = body.GrowingMessages
	case req.IsCall():
		plan.Kind = body.Messages
	case rule.body.grow:
		plan.Kind = body.Growing
	default:
		plan.Kind = body.Undeclared
	}
	if rule.pool.Decodes && req.Compressed() && !req.Unwatched && plan.Kind >= body.Declared && !plan.Oversized {
		return rule.decoded(plan, req)
	}
	return plan
}

func declaredLength(req *Request, most int64) (_ int64, oversized bool) {
	length, err := strconv.ParseUint(req.ContentLength, 10, 63)
	if err != nil || int64(length) > most {
		return max(min(int64(length), mostOversized), most+1), true
	}
	return int64(length), false
}

// fixed has a body watched only if the rule caps a size that is not declared.
func (rule *Rule) fixed(plan body.Plan, req *Request) body.Plan {
	plan.Kind, plan.Size = body.Fixed, int64(rule.body.size)
	if rule.maxBody == 0 {
		return plan
	}
	if plan.Cap = int64(rule.maxBody); req.ContentLength == "" {
		plan.Kind = body.Capped
	} else {
		_, plan.Oversized = declaredLength(req, plan.Cap)
	}
	return plan
}

// decoded starts the body at no weight, so that it waits for its bytes in its turn once their number is known.
func (rule *Rule) decoded(plan body.Plan, req *Request) body.Plan {
	switch plan.Shadow = rule.pool.Shadow; {
	case req.encoding == body.Identity && req.Protocol() == HTTP:
		// It has grpc-encoding, but is no call.
	case req.Tunnel():
		// A handshake cannot be watched, and a real one has no body.
		if plan.Size > 0 {
			plan.Kind, plan.Size = body.Fixed, plan.Cap
		}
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
