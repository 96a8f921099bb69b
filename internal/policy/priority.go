package policy

import (
	"maps"
	"slices"
	"strings"

	"plimsoll/internal/ledger"
)

// priorities says which priorities a request may ask for, and how.
type priorities struct {
	field      string                     // the header or claim; empty for none
	names      map[string]ledger.Priority // in lower case
	byDefault  ledger.Priority
	restricted bool // priority.trust is set, even if to an empty list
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
		field:      p.registerHeader(f.Header) + p.registerClaim(f.Claim),
		names:      maps.Clone(builtInNames),
		byDefault:  ledger.Priority(f.Default),
		restricted: r.has("priority.trust"),
		trust:      f.Trust,
	}
	maps.Copy(p.priority.names, mapped)
	for _, s := range f.Trust {
		p.Reads.Attributes |= s.reads()
	}
}

// requestable says which priorities a request can have when no rule sets one.
func (p *priorities) requestable() (reached [ledger.NumPriorities]bool) {
	reached[p.byDefault] = true
	if p.field != "" {
		for _, priority := range p.names {
			reached[priority] = priority >= p.byDefault || !p.restricted || len(p.trust) > 0
		}
	}
	return reached
}

// Basis is why a request has its priority.
type Basis uint8

// The possible reasons.
const (
	ByDefault Basis = iota
	AsRequested
	NotTrusted
	ByRule
)

func (p *priorities) of(req *Request) (ledger.Priority, Basis) {
	value, ok := req.singleValue(p.field)
	if !ok {
		return p.byDefault, ByDefault
	}
	switch requested, known := p.names[strings.ToLower(value)]; {
	case !known:
		return p.byDefault, ByDefault
	case requested < p.byDefault && p.restricted && !slices.ContainsFunc(p.trust, func(s source) bool { return s.matches(req) }):
		return p.byDefault, NotTrusted
	default:
		return requested, AsRequested
	}
}
