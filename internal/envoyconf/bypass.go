package envoyconf

import (
	"slices"
	"strings"
)

// judgeBypasses looks at the chains that lack the filter, for ways around it to the service.
func (c *contents) judgeBypasses(instances []*instance, report *Report) error {
	guarded, listeners, sniffing := map[*chain]bool{}, map[int]bool{}, map[int]bool{}
	for _, inst := range instances {
		if ch := inst.chain; ch != nil {
			guarded[ch], listeners[ch.listener] = true, true
			sniffing[ch.listener] = sniffing[ch.listener] || ch.byProtocol
		}
	}
	if len(guarded) == 0 || len(guarded) == len(c.chains) {
		return nil
	}
	protected := c.reachedBy(guarded)
	for _, ch := range c.chains {
		if guarded[ch] {
			continue
		}
		routes := ch.routes("")
		if err := report.countRoutes(routes); err != nil {
			return err
		}
		const same = ", if that is the same service"
		switch {
		case guarded[ch.replaces]:
			report.add(ch.place, Finding{noFilter, "an upgrade has its own list of filters, without this one",
				"any client can ask for the upgrade, and its " + uncounted, "add the filter to that list, or remove the list"})
		case ch.tcpProxy.exists():
			// If the listener detects protocols, as a sidecar's does, HTTP never reaches its TCP proxy.
			if !sniffing[ch.listener] && slices.ContainsFunc(clustersOf(ch.tcpProxy), protected) {
				report.add(ch.place, Finding{uncovered, "a TCP proxy leads to the service that the filter protects", "its " + uncounted,
					"serve HTTP there through a connection manager that has the filter"})
			}
		case ch.allTables && !slices.ContainsFunc(routes, func(r route) bool { return !r.isScrape() || slices.ContainsFunc(r.clusters(), protected) }):
			// It leads nowhere, or only to metrics.
		case listeners[ch.listener]:
			report.add(ch.place, Finding{uncovered, "another chain of the listener lacks the filter", "its " + uncounted, "add the filter there" + same})
		case slices.ContainsFunc(routes, func(r route) bool { return slices.ContainsFunc(r.clusters(), protected) }):
			report.add(ch.place, Finding{uncovered, "a listener without the filter leads to the service that it protects", "its " + uncounted,
				"add the filter there, unless those requests are meant to go uncounted"})
		}
	}
	return nil
}

func (r route) isScrape() bool { return r.entry.get("match", "path").text() == "/metrics" }

// reachedBy returns a test of whether the chains lead to a cluster, or to one of its endpoints by another name.
func (c *contents) reachedBy(chains map[*chain]bool) func(cluster string) bool {
	reached, endpoints := map[string]bool{}, map[address]bool{}
	for ch := range chains {
		for _, r := range ch.routes("") {
			for _, name := range r.clusters() {
				reached[name] = true
			}
		}
	}
	for name := range reached {
		for _, a := range endpointsOf(c.clusters[name]) {
			endpoints[a] = true
		}
	}
	for name, cluster := range c.clusters {
		reached[name] = reached[name] || slices.ContainsFunc(endpointsOf(cluster), func(a address) bool { return endpoints[a] })
	}
	return func(cluster string) bool { return reached[cluster] }
}

// clustersOf takes a route's action or a TCP proxy, which name their clusters alike.
func clustersOf(action tree) []string {
	names := action.get("cluster").texts()
	for _, weighted := range action.get("weighted_clusters", "clusters").items() {
		names = append(names, weighted.name())
	}
	return names
}

// endpointsOf gives the endpoints that are written in the cluster itself.
func endpointsOf(cluster tree) (addresses []address) {
	for _, locality := range cluster.get("load_assignment", "endpoints").items() {
		for _, endpoint := range locality.get("lb_endpoints").items() {
			at := endpoint.get("endpoint", "address")
			socket := at.get("socket_address")
			addresses = append(addresses, address{
				host: strings.ToLower(socket.get("address").text()), port: uint64(socket.get("port_value").number(0)),
				path: firstPresent(at.get("pipe", "path"), at.get("envoy_internal_address", "server_listener_name")).text(),
			})
		}
	}
	return addresses
}
