package policy

import (
	"strconv"
	"strings"
)

// A Claim is a token's payload or a value within it, in whatever form a front end gets it.
type Claim[Self any] interface {
	// Member looks inside an object.
	Member(name string) (Self, bool)
	// Text is false for anything but a string, a number or a boolean.
	Text() (string, bool)
}

// CopyClaims copies what the policy reads of a verified token into req.
func CopyClaims[C Claim[C]](p *Policy, req *Request, token C) {
	for _, name := range p.Reads.Claims {
		if value, ok := findClaim(token, name); ok {
			req.AddClaim(name, value)
		}
	}
}

// findClaim looks for a claim with the whole name, such as org.id, and otherwise for id inside org.
func findClaim[C Claim[C]](within C, name string) (string, bool) {
	if whole, ok := within.Member(name); ok {
		return whole.Text()
	}
	if outer, inner, dotted := strings.Cut(name, "."); dotted {
		if object, ok := within.Member(outer); ok {
			return findClaim(object, inner)
		}
	}
	return "", false
}

// NumberClaim gives a numeric claim as the text that a policy compares.
func NumberClaim(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }
