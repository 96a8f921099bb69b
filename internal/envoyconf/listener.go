package envoyconf

import (
	"slices"
	"strings"

	"plimsoll/internal/policy"
)

// chainInstances gives an instance for each filter in the chain that may be ours.
func (c *contents) chainInstances(ch *chain) (instances []*instance) {
	for i, filter := range ch.filters {
		if !filter.mayBeOurs() {
			continue
		}
		inst := &instance{
			httpFilter: filter, place: ch.place, filter: filterDecoder(filter.settings),
			chain: ch, manager: ch.manager, before: ch.filters[:i], after: ch.filters[i+1:],
			clusters: c.clusters, allClusters: c.isDump || !c.dynamic && len(c.clusters) > 0,
			routes: func() []route { return ch.routes(filter.entry) },
		}
		inst.judgePlacement = func(p *policy.Policy) findings {
			found := slices.Concat(judgeOrder(p, inst.before, inst.after), judgeManager(p, inst.manager))
			if !ch.allTables {
				found.add(unseen, "the routes are not all in this file", "their overrides and timers were not judged", checkTheDump)
			}
			return found
		}
		instances = append(instances, inst)
	}
	return instances
}

var (
	beforeClaims = Finding{missingClaims, "the filter stands before jwt_authn", noClaims, "move it to just before the router"}
	afterRouter  = Finding{noFilter, "the filter stands after the router", "Envoy refuses the listener", "move it to just before the router"}
	addressByXFF = Finding{
		forgedAddress, "Envoy takes the caller's address from X-Forwarded-For",
		"a client can claim any address, and with it trust, a rule or a tenant",
		"set use_remote_address: true on the connection manager, unless it is an Istio sidecar's; there, " + useIdentities,
	}
)

const useIdentities = "name callers by identity, as in spiffe://cluster.local/ns/shop/* or tenant: {from: identity}, or put Plimsoll at the gateway"

// hasType reports whether any filter's type name ends in suffix.
func hasType(filters []httpFilter, suffix string) bool {
	return slices.ContainsFunc(filters, func(f httpFilter) bool { return strings.HasSuffix(f.typeName, suffix) })
}

func judgeOrder(p *policy.Policy, before, after []httpFilter) (found findings) {
	if hasType(before, ".router.v3.Router") {
		found = append(found, afterRouter)
	}
	switch {
	case len(p.Reads.Claims) == 0 || hasType(before, jwtType):
	case hasType(after, jwtType):
		found = append(found, beforeClaims)
	default:
		found.add(unseen, "the policy reads claims, and there is no jwt_authn filter", "unless another filter supplies them, "+noClaims,
			"add jwt_authn above Plimsoll, with payload_in_metadata")
	}
	return found
}

func judgeManager(p *policy.Policy, manager tree) (found findings) {
	switch {
	case p.Reads.Attributes&policy.Address == 0 || manager.get("use_remote_address").isTrue():
	case manager.get("original_ip_detection_extensions").exists():
		found.add(unseen, "an extension finds the caller's address", "a client that can reach Envoy directly may be able to forge it",
			"let only your own proxies reach this listener")
	default:
		found = append(found, addressByXFF)
	}
	if !manager.get("proxy_100_continue").isTrue() {
		found.add(costly, "Envoy answers 100-continue itself", "a client that asks first uploads before it hears of its shed",
			"set proxy_100_continue: true on the connection manager")
	}
	return found
}
