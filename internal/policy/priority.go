package policy

import (
	"maps"
	"slices"
	"strings"

	"plimsoll/internal/ledger"
)

// priorities says what priority a request may claim.
type priorities struct {
	field      string                     // the header or claim; empty for none
	names      map[string]ledger.Priority // in lower case
	fallback   ledger.Priority
	restricted bool
	trust      []source
}

func (p *Policy) setPriorities(r *reader, f priorityFile) {
	r.atMostOne("priority", "header", "claim")
	r.needOne("priority", []string{"map", "trust"}, "header", "claim")
	mapped := map[string]ledger.Priority{}
	for _, written := range slices.Sorted(maps.Keys(f.Map)) {
		name := strings.ToLower(written)
		if _, repeated := mapped[name]; repeated {
			r.failf("priority.map."+written, "is here twice, as letter case is ignored; keep one")
		}
		mapped[name] = ledger.Priority(f.Map[written])
	}
	p.priority = priorities{
		field:      p.readHeader(f.Header) + p.readClaim(f.Claim),
		names:      maps.Clone(builtInNames),
		fallback:   ledger.Priority(f.Default),
		restricted: r.has("priority.trust"),
		trust:      f.Trust,
	}
	maps.Copy(p.priority.names, mapped)
	for _, s := range f.Trust {
		p.Reads.Attributes |= s.reads()
	}
}

// claimable says which priorities a request can have when no rule sets one.
func (p *priorities) claimable() (reached [ledger.NumPriorities]bool) {
	reached[p.fallback] = true
	if p.field != "" {
		for _, priority := range p.names {
			reached[priority] = priority >= p.fallback || !p.restricted || len(p.trust) > 0
		}
	}
	return reached
}

// Basis is why a request has its priority.
type Basis uint8

// The possible reasons.
const (
	ByDefault Basis = iota
	AsClaimed
	ClaimNotTrusted
	ByRule
)

func (p *priorities) of(req *Request) (ledger.Priority, Basis) {
	value, ok := req.only(p.field)
	if !ok {
		return p.fallback, ByDefault
	}
	switch claimed, known := p.names[strings.ToLower(value)]; {
	case !known:
		return p.fallback, ByDefault
	case claimed < p.fallback && p.restricted && !slices.ContainsFunc(p.trust, func(s source) bool { return s.matches(req) }):
		return p.fallback, ClaimNotTrusted
	default:
		return claimed, AsClaimed
	}
}
