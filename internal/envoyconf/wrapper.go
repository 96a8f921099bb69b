package envoyconf

import (
	"slices"
	"strings"
)

// An httpFilter is one entry of http_filters, or a filter that such an entry wraps.
type httpFilter struct {
	// name is for the user. Routes know a wrapped filter only by the name of its entry.
	name, entry string
	position    int // of the entry, in its list
	typeName    string
	settings    tree
	// disabled is true if it runs only on the routes that enable it.
	disabled bool
	// bypasses has a finding for each way in which its wrappers let requests skip it.
	bypasses findings
}

// httpFilters gives the filters that entries can run, in order, with their wrappers taken off.
func (c *contents) httpFilters(entries ...tree) (filters []httpFilter) {
	for i, entry := range entries {
		f := httpFilter{name: entry.name(), entry: entry.name(), position: i, disabled: entry.get("disabled").isTrue()}
		filters = append(filters, c.unwrap(f, firstPresent(entry.get("typed_config"), c.extensionConfigs[f.name].get("typed_config")), 0)...)
	}
	return filters
}

// maxWrappers limits the nesting of composite filters, which could otherwise name each other in a loop.
const maxWrappers = 2

func (c *contents) unwrap(f httpFilter, config tree, depth int) []httpFilter {
	f.typeName, f.settings = config.unpack()
	wrapper, matcher := f.settings, firstPresent(f.settings.get("xds_matcher"), f.settings.get("matcher"))
	if strings.HasSuffix(f.typeName, ".ExtensionWithMatcher") {
		f.typeName, f.settings = wrapper.get("extension_config", "typed_config").unpack()
		if skips(matcher) {
			f.bypasses = append(slices.Clip(f.bypasses), skippedByMatcher)
		}
	}
	if !strings.HasSuffix(f.typeName, ".composite.v3.Composite") || depth == maxWrappers {
		return []httpFilter{f}
	}
	return c.delegates(f, matcher, depth)
}

// delegates gives the filters among which a composite filter chooses.
func (c *contents) delegates(composite httpFilter, matcher tree, depth int) (filters []httpFilter) {
	actions, uses := actionsOf(matcher), map[string]int{}
	for _, action := range actions {
		_, action = action.unpack()
		named := composite.settings.get("named_filter_chains", action.get("filter_chain_name").text())
		for _, delegate := range firstPresent(action.get("dynamic_config"), action.get("filter_chain", "typed_config"),
			named.get("typed_config"), action.get("typed_config")).items() {
			f := composite
			if delegate.name() != f.name {
				f.name += "/" + delegate.name()
			}
			if sample := action.get("sample_percent"); sample.exists() && fraction(sample.get("default_value")) < 1 {
				f.bypasses = append(slices.Clip(f.bypasses), sampled)
			}
			c.delegateCount++
			if c.delegateCount > maxDelegates {
				return nil
			}
			filters = append(filters, c.unwrap(f, firstPresent(delegate.get("typed_config"), c.extensionConfigs[delegate.name()].get("typed_config")), depth+1)...)
		}
	}
	for _, f := range filters {
		uses[f.name]++
	}
	for i, f := range filters {
		if uses[f.name] < len(actions) || !hasDefault(matcher) {
			filters[i].bypasses = append(slices.Clip(f.bypasses), conditional)
		}
	}
	return filters
}

const useExempt = "remove that; to let requests by, give them a rule with `exempt: true`"

var (
	skippedByMatcher = Finding{noFilter, "a matcher skips the filter for some requests", "those " + uncounted, useExempt}
	sampled          = Finding{noFilter, "sample_percent runs the filter for only some requests", "the other " + uncounted,
		"remove it; for a trial, put `mode: shadow` in the policy"}
	conditional = Finding{uncovered, "a composite filter runs the filter only for the requests that match", "the other " + uncounted,
		"run it under on_no_match too, if they go to the same service"}
)

// actionsOf gives the typed_config of each action in a matcher of any kind.
func actionsOf(matcher tree) (actions []tree) {
	if action := matcher.get("action", "typed_config"); action.exists() {
		return []tree{action}
	}
	for _, child := range matcher.children() {
		actions = append(actions, actionsOf(child)...)
	}
	return actions
}

func skips(matcher tree) bool {
	return slices.ContainsFunc(actionsOf(matcher), func(action tree) bool {
		typeName, _ := action.unpack()
		return strings.HasSuffix(typeName, ".SkipFilter")
	})
}

// hasDefault reports a matcher that has an action for every request.
func hasDefault(matcher tree) bool {
	otherwise := matcher.get("on_no_match")
	return otherwise.get("action").exists() || otherwise.exists() && hasDefault(otherwise.get("matcher"))
}

// fraction reads a FractionalPercent.
func fraction(percent tree) float64 {
	numerator, denominator := percent.get("numerator").number(0), percent.get("denominator")
	switch {
	case denominator.isEnum("TEN_THOUSAND", 1):
		return numerator / 10_000
	case denominator.isEnum("MILLION", 2):
		return numerator / 1_000_000
	}
	return numerator / 100
}
