package envoyconf

import (
	"fmt"
	"slices"
	"strings"

	"plimsoll/internal/policy"
)

// A patch is one entry of an EnvoyFilter's configPatches.
type patch struct {
	place, applyTo, context, operation string
	match, value                       tree
}

func patchesOf(envoyFilters []tree) (patches []patch) {
	for _, resource := range envoyFilters {
		for i, p := range resource.get("spec", "config_patches").items() {
			patches = append(patches, patch{
				place:   fmt.Sprintf("EnvoyFilter %s, patch #%d", resource.get("metadata").name(), i+1),
				applyTo: p.get("apply_to").text(), context: p.get("match", "context").text(), operation: p.get("patch", "operation").text(),
				match: p.get("match", "listener", "filter_chain", "filter"), value: p.get("patch", "value"),
			})
		}
	}
	return patches
}

// site is nil unless p brings in an ext_proc filter. It may draw on all the patches.
func (p patch) site(all []patch) *site {
	typeName, settings := p.value.get("typed_config").unpack()
	if p.applyTo != "HTTP_FILTER" || typeName != filterType || p.operation == "MERGE" || p.operation == "REMOVE" {
		return nil
	}
	s := &site{
		name: p.value.name(), place: p.place, filter: decoded(settings), istio: true, disabled: p.value.get("disabled").isTrue(),
		clusters: map[string]tree{},
	}
	routes, remoteAddress := []route{{place: "the routes that no patch names"}}, false
	for _, other := range all {
		switch {
		case other.applyTo == "CLUSTER" && other.operation == "ADD":
			// Clusters are shared by a sidecar's two sides, but not with a gateway.
			if other.anywhere() || p.anywhere() || (other.context == "GATEWAY") == (p.context == "GATEWAY") {
				s.clusters[other.value.name()] = other.value
			}
		case other.applyTo == "NETWORK_FILTER":
			_, manager := other.value.get("typed_config").unpack()
			remoteAddress = remoteAddress || manager.get("use_remote_address").isTrue()
		case other.applyTo != "HTTP_FILTER":
			if r := (route{}).within(other.value, s.name, other.place); len(r.overrides) > 0 {
				routes = append(routes, r)
			}
		}
	}
	s.routes = func() []route { return routes }
	s.surroundings = func(pol *policy.Policy) findings {
		found := p.judgePlace(pol)
		if pol.Reads.Attributes&policy.Address != 0 && p.context != "GATEWAY" && !remoteAddress {
			found = append(found, addressByXFF)
		}
		for _, key := range p.value.keys() {
			if !slices.Contains([]string{"name", "typedConfig", "disabled", "isOptional"}, camel(key)) {
				found = append(found, s.judgeUnknown([]string{key})...)
			}
		}
		return found
	}
	return s
}

func (p patch) anywhere() bool { return p.context == "" || p.context == "ANY" }

func (p patch) judgePlace(pol *policy.Policy) (found findings) {
	const fix = "use INSERT_BEFORE, with the filter " + managerFilter + " and the subFilter " + routerFilter
	network, next := p.match.name(), p.match.get("sub_filter").name()
	switch {
	case network != "" && network != managerFilter:
		found.add(noFilter, "no network filter is named "+network, "Istio inserts nothing and says nothing, so "+unlimited, fix)
	case next != routerFilter && strings.Contains(next, "rout"):
		found.add(noFilter, "no HTTP filter is named "+next, "Istio inserts nothing and says nothing, so "+unlimited, fix)
	case p.operation == "ADD" || p.operation == "INSERT_AFTER" && (next == "" || next == routerFilter):
		found = append(found, afterRouter)
	case p.operation == "INSERT_FIRST" || p.operation == "INSERT_BEFORE" && (next == "" || next == policy.ClaimsNamespace):
		if len(pol.Reads.Claims) > 0 {
			found = append(found, beforeClaims)
		} else {
			found.add(costly, "the filter stands before authentication", "strangers take room", fix)
		}
	case next != routerFilter:
		found.add(unseen, "the filter goes only where Istio has put "+next, "elsewhere, "+unlimited, fix)
	}
	if p.context != "GATEWAY" && p.context != "SIDECAR_INBOUND" {
		found.add(costly, "the patch reaches a sidecar's outbound side", "the service's own calls take room too", "set match.context to SIDECAR_INBOUND or GATEWAY")
	}
	return found
}
