package policy

import (
	"strconv"

	"plimsoll/internal/body"
	"plimsoll/internal/ledger"
)

// Class is what the policy makes of one request.
type Class struct {
	Pool     *Pool
	Priority ledger.Priority
	Body     body.Plan
}

// Classify says where a request belongs and what it weighs.
func (p *Policy) Classify(req *Request) Class {
	c := Class{Pool: p.Pools[0], Priority: p.priorityOf(req)}
	c.Body = c.weigh(req)
	return c
}

// weigh goes by the first case that applies, so that no header can excuse a body
// that is plainly there.
func (c *Class) weigh(req *Request) body.Plan {
	switch {
	case !req.HasBody:
		return body.Plan{Kind: body.None}
	case req.ContentLength != "":
		length, err := strconv.ParseUint(req.ContentLength, 10, 63)
		if err != nil || int64(length) > c.Pool.MaxBody {
			return body.Plan{Kind: body.Oversized}
		}
		return body.Plan{Kind: body.Declared, Size: int64(length)}
	case req.Tunnel():
		return body.Plan{Kind: body.None}
	default:
		return body.Plan{Kind: body.Undeclared, Size: c.Pool.MaxBody, Cap: c.Pool.MaxBody}
	}
}
