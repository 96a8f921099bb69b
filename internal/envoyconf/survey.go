package envoyconf

import (
	"fmt"
	"strings"
)

// contents is what a file holds that matters here.
type contents struct {
	listeners, envoyFilters, extensionPolicies []tree
	// These are by name.
	clusters, routeTables, discovered map[string]tree

	recognised bool
	// dynamic is true if a control plane supplies part of the configuration.
	dynamic bool
	dump    bool
}

// survey knows things by their shape, so that what is around them makes no
// difference: a bootstrap, a dump, a List, or a tool's own output.
func survey(root tree) *contents {
	c := &contents{clusters: map[string]tree{}, routeTables: map[string]tree{}, discovered: map[string]tree{}}
	c.visit(root, "")
	return c
}

func (c *contents) visit(t tree, key string) {
	if _, ok := t.v.([]any); ok {
		for _, item := range t.items() {
			c.visit(item, key)
		}
		return
	}
	if t.fields() == nil {
		return
	}
	typeName := t.get("@type").text()
	switch kind := t.get("kind").text(); {
	case kind == "EnvoyFilter":
		c.envoyFilters, c.recognised = append(c.envoyFilters, t), true
	case kind == "EnvoyExtensionPolicy":
		c.extensionPolicies, c.recognised = append(c.extensionPolicies, t), true
	case kind != "" && t.get("items").v == nil: // some other resource
	case t.get("filter_chains").exists() || t.get("default_filter_chain").exists():
		c.listeners, c.recognised = append(c.listeners, t), true
	case t.get("virtual_hosts").exists():
		c.routeTables[t.name()] = t
	case key == "clusters" || key == "cluster" || strings.HasSuffix(typeName, ".v3.Cluster"):
		c.clusters[t.name()] = t
	case key == "ecdsFilter":
		c.discovered[t.name()] = t
	default:
		c.dump = c.dump || strings.HasSuffix(typeName, ".ClustersConfigDump")
		c.dynamic = c.dynamic || key == "dynamicResources"
		c.recognised = c.recognised || c.dump || c.dynamic || key == "staticResources" || strings.HasSuffix(kind, "List")
		for _, name := range t.keys() {
			switch key := camel(name); key {
			case "warmingState", "drainingState", "errorState", "dynamicWarmingClusters": // not in force
			default:
				c.visit(tree{t.fields()[name]}, key)
			}
		}
	}
}

func (c *contents) sites() (sites []*site, err error) {
	for i, listener := range c.listeners {
		sites = append(sites, c.listenerSites(listener, i)...)
	}
	patches := patchesOf(c.envoyFilters)
	if len(patches) > maxPatches {
		return nil, fmt.Errorf("more than %d EnvoyFilter patches", maxPatches)
	}
	for _, p := range patches {
		if s := p.site(patches); s != nil {
			sites = append(sites, s)
		}
	}
	for _, resource := range c.extensionPolicies {
		sites = append(sites, gatewaySites(resource)...)
	}
	return sites, nil
}
