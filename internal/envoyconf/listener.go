package envoyconf

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"plimsoll/internal/policy"
)

func (c *contents) listenerSites(listener tree, index int) (sites []*site) {
	chains := append(listener.get("filter_chains").items(), listener.get("default_filter_chain").items()...)
	for i, chain := range chains {
		place := "listener " + listener.label(index)
		if len(chains) > 1 {
			place += ", chain " + chain.label(i)
		}
		for _, network := range chain.get("filters").items() {
			_, manager := network.get("typed_config").unpack()
			sites = append(sites, c.managerSites(manager, place)...)
		}
	}
	return sites
}

func (c *contents) managerSites(manager tree, place string) (sites []*site) {
	filters := manager.get("http_filters").items()
	var types []string
	for _, filter := range filters {
		typeName, settings := first(filter.get("typed_config"), c.discovered[filter.name()].get("typed_config")).unpack()
		if types = append(types, typeName); typeName != filterType {
			continue
		}
		position := len(types) - 1
		table := first(manager.get("route_config"), c.routeTables[manager.get("rds", "route_config_name").text()])
		sites = append(sites, &site{
			name: filter.name(), place: place, filter: decoded(settings), disabled: filter.get("disabled").isTrue(),
			clusters: c.clusters, allClusters: c.dump || !c.dynamic && len(c.clusters) > 0,
			routes: func() []route { return routesOf(table, filter.name()) },
			surroundings: func(p *policy.Policy) findings {
				found := slices.Concat(judgeOrder(p, types[:position], types[position+1:]), judgeManager(p, manager))
				if !table.exists() {
					found.add(unseen, "the routes are not in this file", "their overrides were not judged", checkTheDump)
				}
				return found
			},
		})
	}
	return sites
}

var (
	beforeClaims = Finding{missingClaims, "the filter stands before jwt_authn", noClaims, "move it to just before the router"}
	afterRouter  = Finding{noFilter, "the filter stands after the router", "Envoy refuses the listener", "move it to just before the router"}
	addressByXFF = Finding{
		forgedAddress, "Envoy takes the caller's address from X-Forwarded-For",
		"a client can claim any address, and with it trust, a rule or a tenant", "set use_remote_address: true on the connection manager",
	}
)

// judgeOrder takes the types of the other filters.
func judgeOrder(p *policy.Policy, before, after []string) (found findings) {
	const jwt = "envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication"
	if slices.ContainsFunc(before, func(name string) bool { return strings.HasSuffix(name, ".router.v3.Router") }) {
		found = append(found, afterRouter)
	}
	switch {
	case len(p.Reads.Claims) == 0 || slices.Contains(before, jwt):
	case slices.Contains(after, jwt):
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
	if idle, wait := manager.get("stream_idle_timeout").duration(5*time.Minute), p.LongestWait(); idle > 0 && idle <= wait {
		found.add(shortTimeout, fmt.Sprintf("stream_idle_timeout is %v, and a request may wait for %v", idle, wait),
			"Envoy ends the wait with its own error, which gives no reason or delay", "raise it to at least "+seconds(MessageTimeout(p)))
	}
	if !manager.get("proxy_100_continue").isTrue() {
		found.add(costly, "Envoy answers 100-continue itself", "a client that asks first uploads before it hears of its shed",
			"set proxy_100_continue: true on the connection manager")
	}
	if window := manager.get("http2_protocol_options", "initial_stream_window_size").number(16 << 20); window > 1<<20 {
		found.add(costly, "the HTTP/2 stream window is over 1MiB", "each waiting upload can fill it, in Envoy's memory",
			"set http2_protocol_options.initial_stream_window_size: 262144 on the connection manager")
	}
	return found
}
