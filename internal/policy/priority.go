package policy

import (
	"maps"
	"slices"
	"strings"

	"plimsoll/internal/ledger"
)

func (p *Policy) setPriorities(r *reader, f priorityFile) {
	p.priorityHeader, p.defaultPriority = string(f.Header), ledger.Priority(f.Default)
	if len(f.Map) > 0 && !r.has("priority.header") {
		r.failf("priority.map", "has nothing to read from; add priority.header")
	}
	mapped := map[string]ledger.Priority{}
	for _, written := range slices.Sorted(maps.Keys(f.Map)) {
		name := strings.ToLower(written)
		if _, repeated := mapped[name]; repeated {
			r.failf("priority.map."+written, "is here twice, as letter case is ignored; keep one")
		}
		mapped[name] = ledger.Priority(f.Map[written])
	}
	p.priorityNames = maps.Clone(builtInNames)
	maps.Copy(p.priorityNames, mapped)
}

// claimable says which priorities a request can have when no rule sets one.
func (p *Policy) claimable() (reached [ledger.NumPriorities]bool) {
	reached[p.defaultPriority] = true
	if p.priorityHeader != "" {
		for _, priority := range p.priorityNames {
			reached[priority] = true
		}
	}
	return reached
}

func (p *Policy) priorityOf(req *Request) ledger.Priority {
	if value, ok := req.only(p.priorityHeader); ok {
		if priority, ok := p.priorityNames[strings.ToLower(value)]; ok {
			return priority
		}
	}
	return p.defaultPriority
}
