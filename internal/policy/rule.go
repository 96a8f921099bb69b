package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"plimsoll/internal/body"
	"plimsoll/internal/ledger"
)

// MaxRules is far more than anyone writes by hand.
const MaxRules = 20_000

// Rule is one entry of rules, or the default that applies when none matches.
type Rule struct {
	Name    string // empty when no rule matched
	Exempt  bool
	Release Release

	position, line int
	match          matcher
	pool           *Pool
	priority       *ledger.Priority
	scale          body.Scale
	body           bodyRule
	maxBody        Size // only with a fixed body, and 0 for no cap
	raisesPriority bool // its priority is above the default
}

func (p *Policy) setRules(r *reader, files []ruleFile) {
	p.defaultRule = &Rule{pool: p.Pools[0], scale: body.Unscaled}
	if len(files) > MaxRules {
		r.failf("rules", "there may be %d at most", MaxRules)
		return
	}
	pools, named := map[string]*Pool{}, map[string]bool{}
	for _, pool := range p.Pools {
		pools[pool.Name] = pool
	}
	for i, f := range files {
		at := fmt.Sprintf("rules[%d]", i)
		rule := &Rule{
			Name: cmp.Or(string(f.Name), at), Exempt: bool(f.Exempt), Release: f.Release,
			position: i, line: r.lines[at], match: p.newMatcher(r, at+".match", f.Match),
			pool: pools[string(f.Pool)], scale: body.Scale(f.Scale), body: f.Body, maxBody: f.MaxBody,
		}
		if named[rule.Name] {
			r.failf(at+".name", "another rule is named %q too; rename one", rule.Name)
		}
		named[rule.Name] = true
		if r.has(at + ".priority") {
			rule.priority = new(ledger.Priority(f.Priority))
			rule.raisesPriority = *rule.priority < p.priority.byDefault
		}
		if rule.pool == nil {
			r.failf(at+".pool", "there is no such pool as %.80q; add it under pools, or name one of these: %s", f.Pool, p.poolNames())
		}
		rule.check(r, at)
		p.rules = append(p.rules, rule)
		p.index.add(rule)
	}
}

// poolNames lists the first few, for a message.
func (p *Policy) poolNames() string {
	const shown = 20
	var names []string
	for _, pool := range p.Pools[:min(shown, len(p.Pools))] {
		names = append(names, pool.Name)
	}
	if len(p.Pools) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(p.Pools)-shown))
	}
	return strings.Join(names, ", ")
}

func (rule *Rule) check(r *reader, at string) {
	if weight := rule.scale.Of(int64(rule.body.size)); rule.pool != nil && weight > rule.pool.Limit.Bytes {
		r.failf(at+".body", "a weight of %v can never fit in the pool's %v", Size(weight), Size(rule.pool.Limit.Bytes))
	}
	switch key := at + ".max_body"; {
	case !r.has(key) || r.failed(key) || r.failed(at+".body"):
	case !rule.body.fixed:
		r.failf(key, "in a rule it goes only with body: SIZE; to cap bodies that are weighed by their size, set it on their pool")
	case rule.maxBody == 0:
		r.failf(key, "must be more than 0; leave it out for no cap")
	}
	// A stray dash in the YAML makes two rules of a match and its exempt, and the second would exempt everything.
	if rule.Exempt && !r.has(at+".match") {
		r.failf(at+".exempt", "has no match, so it would exempt every request; add one, or write match: {} if that is meant")
	}
	for _, key := range []string{"pool", "priority", "scale", "release", "body"} {
		if rule.Exempt && r.has(at+"."+key) {
			r.failf(at+"."+key, "means nothing for an exempt request; remove it, or exempt")
		}
	}
}

// rulesFor finds the request's rule, and the rule that gives its priority. They differ if the first
// raises the priority, but does not match the path as it was sent. The request then loses the
// higher priority, but keeps the rest of the rule, or an odd spelling could choose its pool.
func (p *Policy) rulesFor(req *Request) (rule, forPriority *Rule) {
	if len(p.rules) == 0 {
		return p.defaultRule, p.defaultRule
	}
	t := newTarget(req)
	first := func(strictOnPriority bool) *Rule {
		return cmp.Or(p.index.first(&t, func(r *Rule) bool {
			privileged := r.Exempt || r.raisesPriority && strictOnPriority
			return r.match.matches(&t) && (!privileged || r.match.matchesAsSent(&t))
		}), p.defaultRule)
	}
	rule = first(false)
	if rule.raisesPriority && !rule.match.matchesAsSent(&t) {
		return rule, first(true)
	}
	return rule, rule
}

// coveredBy finds an earlier rule that matches all that rule does. It takes each
// comparison from the budget.
func (p *Policy) coveredBy(rule *Rule, budget *int) *Rule {
	// Such a rule matches every request that this one does, so one sample request is enough to find it in the index.
	m := &rule.match
	sample := target{Request: &Request{Route: string(firstOf(m.Route))}, host: firstOf(m.Host)}
	sample.path = cmp.Or(firstOf(m.Path).normal, firstOf(m.Prefix).normal, firstOf(m.Regex).directory()+"/"+firstOf(m.Regex).segment())
	for _, f := range m.fields {
		sample.fields = append(sample.fields, field{f.name, firstOf(f.values).example()})
	}
	if first := p.index.first(&sample, func(r *Rule) bool {
		*budget--
		return r == rule || r.position < rule.position && r.match.covers(m)
	}); first != rule {
		return first
	}
	return nil
}

func firstOf[T any](list []T) (first T) {
	if len(list) > 0 {
		first = list[0]
	}
	return first
}

// markPossible records which priorities the policy lets into each pool.
func (p *Policy) markPossible() {
	requestable := p.priority.requestable()
	for _, rule := range slices.Concat(p.rules, []*Rule{p.defaultRule}) {
		if rule.Exempt || rule.pool == nil {
			continue
		}
		for _, priority := range ledger.Priorities {
			if rule.priority == nil && requestable[priority] || rule.priority != nil && *rule.priority == priority {
				rule.pool.Possible[priority] = true
			}
		}
	}
}
