package envoyconf

import (
	"slices"
	"strings"
)

// A chain is one list of filters that a listener may put a request through.
type chain struct {
	place    string
	listener int
	// byProtocol is true if Envoy chooses this chain by detecting the client's protocol.
	byProtocol bool
	// It ends in one of these.
	manager, tcpProxy tree
	filters           []httpFilter
	// tables has the manager's route tables, and allTables is true if no route can come from elsewhere.
	tables    []tree
	allTables bool
	// replaces is set if this is an upgrade's own list of filters. It is the chain that other requests take.
	replaces *chain
}

func (c *contents) chainsOf(listener tree, index int) (chains []*chain) {
	written := append(listener.get("filter_chains").items(), listener.get("default_filter_chain").items()...)
	for i, w := range written {
		place := "listener " + listener.label(index)
		if len(written) > 1 {
			place += ", chain " + w.label(i)
		}
		for _, network := range w.get("filters").items() {
			ch := &chain{place: place, listener: index, byProtocol: w.get("filter_chain_match", "application_protocols").exists()}
			typeName, settings := firstPresent(network.get("typed_config"), c.extensionConfigs[network.name()].get("typed_config")).unpack()
			switch {
			case strings.HasSuffix(typeName, ".TcpProxy"):
				ch.tcpProxy = settings
				chains = append(chains, ch)
			case settings.get("http_filters").exists():
				ch.manager, ch.filters = settings, c.httpFilters(settings.get("http_filters").items()...)
				ch.tables, ch.allTables = c.tablesOf(settings)
				chains = append(append(chains, ch), c.upgradeChains(ch)...)
			}
		}
	}
	return chains
}

func (c *contents) upgradeChains(usual *chain) (chains []*chain) {
	for _, upgrade := range usual.manager.get("upgrade_configs").items() {
		// One that is not enabled counts too, since any route can enable it.
		if entries := upgrade.get("filters").items(); len(entries) > 0 {
			ch := *usual
			ch.place += ", upgrade " + upgrade.get("upgrade_type").text()
			ch.filters, ch.replaces = c.httpFilters(entries...), usual
			chains = append(chains, &ch)
		}
	}
	return chains
}

func (c *contents) tablesOf(manager tree) (tables []tree, all bool) {
	named := func(name tree) tree {
		if name.text() == "" {
			return tree{}
		}
		return c.routeTables[name.text()]
	}
	for _, scope := range manager.get("scoped_routes", "scoped_route_configurations_list", "scoped_route_configurations").items() {
		tables = append(tables, firstPresent(scope.get("route_configuration"), named(scope.get("route_configuration_name"))))
	}
	if len(tables) == 0 {
		tables = []tree{firstPresent(manager.get("route_config"), named(manager.get("rds", "route_config_name")))}
	}
	return tables, !slices.ContainsFunc(tables, func(t tree) bool { return !t.exists() || t.get("vhds").exists() })
}

// routes gives the chain's routes, each with its overrides for the entry of http_filters that has this name.
func (ch *chain) routes(entry string) (routes []route) {
	for _, table := range ch.tables {
		routes = append(routes, routesOf(table, entry)...)
		if len(routes) > maxRoutes {
			break
		}
	}
	return routes
}
