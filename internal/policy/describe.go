package policy

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"plimsoll/internal/ledger"
)

// Share is what one priority can use of a pool.
type Share struct {
	Priority  ledger.Priority
	Threshold int
	Ceiling   ledger.Amount
}

// Shares covers the priorities that can reach the pool.
func (p *Pool) Shares() (shares []Share) {
	for _, priority := range ledger.Priorities {
		if p.Possible[priority] {
			shares = append(shares, Share{priority, p.Thresholds[priority], p.Limit.Percent(p.Thresholds[priority])})
		}
	}
	return shares
}

// maxRuleComparisons bounds the search for unreachable rules, which is quadratic for rules that the index cannot tell apart.
const maxRuleComparisons = 3_000_000

// Warnings lists what is valid but probably not meant.
func (p *Policy) Warnings() (warnings []string) {
	budget := maxRuleComparisons
	for _, rule := range p.rules {
		if budget < 0 {
			warnings = append(warnings, fmt.Sprintf("the rules from line %d on are too many to check for unreachable ones", rule.line))
			break
		}
		if earlier := p.coveredBy(rule, &budget); earlier != nil {
			warnings = append(warnings, fmt.Sprintf("rule %s on line %d is unreachable: %s on line %d matches all that it does; move it above",
				rule.Name, rule.line, earlier.Name, earlier.line))
		}
	}
	for _, rule := range p.rules {
		for _, name := range rule.match.patternLookalikes() {
			warnings = append(warnings, fmt.Sprintf("rule %s on line %d: a value for %s looks like a pattern, but must match letter for letter; %s",
				rule.Name, rule.line, name, `a header or a parameter also takes {prefix: ...}, or "*" alone for any value`))
		}
	}
	if i := slices.IndexFunc(p.rules, func(r *Rule) bool { return r.body.grow }); i >= 0 && !p.WatchBodies {
		warnings = append(warnings, fmt.Sprintf("rule %s on line %d: body: grow has no effect while watch_bodies is false", p.rules[i].Name, p.rules[i].line))
	}
	if i := slices.IndexFunc(p.rules, func(r *Rule) bool { return r.maxBody > 0 }); i >= 0 && !p.WatchBodies {
		warnings = append(warnings, fmt.Sprintf("rule %s on line %d: the server caps only declared lengths while watch_bodies is false", p.rules[i].Name, p.rules[i].line))
	}
	for _, pool := range p.Pools {
		shares := pool.Shares()
		if len(shares) == 0 {
			warnings = append(warnings, fmt.Sprintf("pool %s: no rule sends anything to it", pool.Name))
		}
		if pool.Decodes && !p.WatchBodies {
			warnings = append(warnings, fmt.Sprintf("pool %s: the server weighs bodies as they are sent while watch_bodies is false", pool.Name))
		}
		if pool.Shared && (pool.QueueSize == 0 || pool.QueueWait == 0) {
			warnings = append(warnings, fmt.Sprintf("pool %s: with no queue, a request that does not fit this replica's share is shed before more can be leased", pool.Name))
		}
		if len(shares) < 2 || shares[0].Priority != ledger.Critical {
			continue
		}
		// A request is admitted if use is under its ceiling beforehand, so its own body can take use past that ceiling.
		if kept := shares[0].Ceiling.Bytes - shares[1].Ceiling.Bytes; kept > 0 && pool.MaxBody > kept {
			warnings = append(warnings, fmt.Sprintf(
				"pool %s: one %v body of %v could take the %v kept for critical; lower max_body or raise bytes",
				pool.Name, shares[1].Priority, Size(pool.MaxBody), Size(kept).Rounded()))
		}
	}
	return warnings
}

// cappingRules gives, for each pool, the rules that weigh bodies by their size, and so apply the pool's max_body.
func (p *Policy) cappingRules() map[*Pool][]*Rule {
	rules := map[*Pool][]*Rule{}
	for _, rule := range slices.Concat(p.rules, []*Rule{p.defaultRule}) {
		if !rule.Exempt && !rule.body.fixed {
			rules[rule.pool] = append(rules[rule.pool], rule)
		}
		if rule.match.covers(&matcher{}) {
			break // it matches every request
		}
	}
	return rules
}

// HeaviestFixed is the most that a rule with a fixed body makes one request of the pool weigh.
func (p *Policy) HeaviestFixed(pool *Pool) (weight int64) {
	for _, rule := range p.rules {
		if rule.pool == pool && rule.body.fixed {
			weight = max(weight, rule.scale.Of(int64(rule.body.size)))
		}
	}
	return weight
}

func (rule *Rule) largestBody() int64 { return rule.weigh(&Request{}).Cap }

// describeCap gives max_body as it was written, and rounds a size that was worked out.
func (p *Pool) describeCap(size int64) string {
	if size == p.MaxBody {
		return Size(size).String()
	}
	return Size(size).Rounded()
}

// Describe prints the limits in effect.
func (p *Policy) Describe(w io.Writer) error {
	var text strings.Builder
	if p.Shadow {
		fmt.Fprintln(&text, "shadow mode: nothing is refused or delayed")
	}
	if !p.WatchBodies {
		fmt.Fprintln(&text, "bodies are not watched: only those with a Content-Length are counted and capped")
	}
	capping := p.cappingRules()
	for _, pool := range p.Pools {
		var largest int64
		for _, rule := range capping[pool] {
			largest = max(largest, rule.largestBody())
		}
		fmt.Fprintf(&text, "pool %s: %d requests, %v, bodies up to %s, %d may wait for %v\n",
			pool.Name, pool.Limit.Requests, Size(pool.Limit.Bytes), pool.describeCap(cmp.Or(largest, pool.MaxBody)), pool.QueueSize, pool.QueueWait)
		for _, rule := range capping[pool] {
			if size := rule.largestBody(); size < pool.MaxBody {
				fmt.Fprintf(&text, "  rule %s takes bodies up to %s, which at its scale fill the pool\n", rule.Name, pool.describeCap(size))
			}
		}
		if pool.Decodes {
			fmt.Fprintln(&text, "  compressed bodies weigh what they decode to")
		}
		if pool.Shadow && !p.Shadow {
			fmt.Fprintln(&text, "  shadow mode: it refuses and delays nothing")
		}
		if pool.Shared {
			fmt.Fprintf(&text, "  the limits are for the whole fleet %s\n", p.Fleet.Name)
		}
		if pool.AdaptiveMin > 0 {
			fmt.Fprintf(&text, "  the limit follows the service, down to %d requests\n", pool.AdaptiveMin)
		}
		for _, s := range pool.Shares() {
			fmt.Fprintf(&text, "  %v\t%d%%\t%d requests\t%v\n", s.Priority, s.Threshold, s.Ceiling.Requests, Size(s.Ceiling.Bytes).Rounded())
		}
	}
	if reads := p.Reads.Names(); len(reads) > 0 {
		fmt.Fprintln(&text, "Envoy must send:", strings.Join(reads, ", "))
	}
	for _, warning := range p.Warnings() {
		fmt.Fprintln(&text, "warning:", warning)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, text.String()); err != nil {
		return err
	}
	return table.Flush()
}
