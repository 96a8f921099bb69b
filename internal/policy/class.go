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

// maxOversizedLength caps the length that is recorded for an oversized body, in bytes. Shadow mode
// admits such bodies, and sums of whatever lengths clients declare could overflow.
const maxOversizedLength = 1 << 40

// weigh follows the table "What a request weighs" in docs/policy.md. The order of the cases matters:
// a client must not escape its Content-Length by adding an Upgrade header or a gRPC content type.
func (rule *Rule) weigh(req *Request) body.Plan {
	room := rule.scale.Within(rule.pool.Limit.Bytes)
	plan := body.Plan{Cap: min(rule.pool.MaxBody, room), Room: room, Scale: rule.scale}
	switch declared := req.ContentLength != ""; {
	case !req.HasBody, req.Tunnel() && !declared:
		plan.Kind = body.None
	case rule.body.fixed:
		return rule.weighFixed(plan, req)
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
		return rule.weighDecoded(plan, req)
	}
	return plan
}

// declaredLength takes a Content-Length that cannot be read as oversized.
func declaredLength(req *Request, most int64) (_ int64, oversized bool) {
	length, err := strconv.ParseUint(req.ContentLength, 10, 63)
	if err != nil || int64(length) > most {
		return max(min(int64(length), maxOversizedLength), most+1), true
	}
	return int64(length), false
}

// weighFixed is for a rule with body: SIZE. The body is watched only if the rule has a max_body and the request has no Content-Length.
func (rule *Rule) weighFixed(plan body.Plan, req *Request) body.Plan {
	plan.Kind, plan.Size = body.Fixed, int64(rule.body.size)
	if rule.maxBody == 0 {
		return plan
	}
	plan.Cap = int64(rule.maxBody)
	if req.ContentLength == "" {
		plan.Kind = body.Capped
	} else {
		_, plan.Oversized = declaredLength(req, plan.Cap)
	}
	return plan
}

// weighDecoded is for a compressed body in a pool with weigh: decoded. Its decoded size is not known
// yet, so it starts with no weight, and reserves bytes as it is decoded.
func (rule *Rule) weighDecoded(plan body.Plan, req *Request) body.Plan {
	plan.Shadow = rule.pool.Shadow
	switch {
	case req.encoding == body.Identity && req.Protocol() == HTTP:
		// It has grpc-encoding but is not gRPC, so nothing will be decoded.
	case req.Tunnel():
		// A tunnel's handshake cannot be watched. A real one has no body, so assume the worst of one that has.
		if plan.Size > 0 {
			plan.Kind, plan.Size = body.Fixed, plan.Cap
		}
	case req.encoding == body.Identity && req.IsCall():
		plan.Kind, plan.Size, plan.Encoding = body.Messages, 0, req.messageEncoding
		if rule.body.grow {
			plan.Kind = body.GrowingMessages
		}
	case req.encoding == body.Unknown || req.messageEncoding != body.Identity && req.Protocol() != HTTP:
		// We cannot decode it, so it weighs as much as a body may.
		plan.Kind, plan.Size, plan.Encoding = body.Growing, plan.Cap, body.Unknown
	default:
		plan.Kind, plan.Size, plan.Encoding = body.Growing, 0, req.encoding
	}
	return plan
}
