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
	// allHosts is true unless it names a route table or a virtual host.
	allHosts bool
}

func patchesOf(envoyFilters []tree) (patches []patch) {
	for _, resource := range envoyFilters {
		for i, p := range resource.get("spec", "config_patches").items() {
			patches = append(patches, patch{
				place:   fmt.Sprintf("EnvoyFilter %s, patch #%d", resource.get("metadata").name(), i+1),
				applyTo: p.get("apply_to").text(), context: p.get("match", "context").text(), operation: p.get("patch", "operation").text(),
				match: p.get("match", "listener", "filter_chain", "filter"), value: p.get("patch", "value"),
				allHosts: !p.get("match", "route_configuration").exists(),
			})
		}
	}
	return patches
}

// instance describes a filter that p inserts. The other patches supply its cluster, its connection manager and its routes.
func (p patch) instance(filter httpFilter, all []patch) *instance {
	inst := &instance{httpFilter: filter, place: p.place, filter: filterDecoder(filter.settings), istio: true, clusters: map[string]tree{}}
	manager := map[string]any{} // what the patches merge into it
	inst.manager = tree{manager}
	host := map[string]any{} // and into every virtual host
	var changes findings
	routes := []route{{place: "the routes that no patch names"}}
	for _, other := range all {
		switch {
		case other.applyTo == "CLUSTER" && other.operation == "ADD":
			// Clusters are shared by a sidecar's two sides, but not with a gateway.
			if other.anywhere() || p.anywhere() || (other.context == "GATEWAY") == (p.context == "GATEWAY") {
				inst.clusters[other.value.name()] = other.value
			}
		case !other.anywhere() && !p.anywhere() && other.context != p.context: // for other listeners
		case other.applyTo == "NETWORK_FILTER":
			_, merged := other.value.get("typed_config").unpack()
			for key, value := range merged.fields() {
				manager[camel(key)] = value
			}
		case other.applyTo == "HTTP_FILTER":
			if other.match.get("sub_filter").name() == inst.entry && slices.Contains([]string{"MERGE", "REMOVE", "REPLACE"}, other.operation) && other.place != p.place {
				changes.add(unseen, other.place+" changes the filter", "the result was not judged", checkTheDump)
			}
		default:
			r := route{}.within(other.value, inst.entry, other.place)
			switch other.applyTo {
			case "VIRTUAL_HOST":
				if limit := bufferLimit(other.value); limit.exists() && other.allHosts && other.operation == "MERGE" {
					host["request_body_buffer_limit"] = limit.v
				}
				r.host = other.value
			case "HTTP_ROUTE":
				r.entry = other.value
			}
			if len(r.overrides) > 0 || r.action().exists() || bufferLimit(other.value).number(0) > 0 || r.setting("retry_policy").exists() {
				routes = append(routes, r)
			}
		}
	}
	inst.everyHost = tree{host}
	inst.routes = func() []route { return routes }
	inst.judgePlacement = func(pol *policy.Policy) findings {
		found := append(p.judgeInsertion(pol), changes...)
		if pol.Reads.Attributes&policy.Address != 0 && p.context != "GATEWAY" {
			if inst.manager.get("use_remote_address").isTrue() {
				found.add(changedAddress, "a patch sets use_remote_address on a sidecar",
					"a DENY rule on remoteIpBlocks stops matching, and the service is told that https requests are http", "remove the patch, and "+useIdentities)
			} else {
				found = append(found, addressByXFF)
			}
		}
		for _, key := range p.value.keys() {
			if !slices.Contains([]string{"name", "typedConfig", "disabled", "isOptional"}, camel(key)) {
				found = append(found, inst.judgeUnknown([]string{key})...)
			}
		}
		return found
	}
	return inst
}

func (p patch) anywhere() bool { return p.context == "" || p.context == "ANY" }

func (p patch) judgeInsertion(pol *policy.Policy) (found findings) {
	const fix = "use INSERT_BEFORE, with the filter " + managerFilter + " and the subFilter " + routerFilter
	network, next := p.match.name(), p.match.get("sub_filter").name()
	switch {
	case network != "" && network != managerFilter:
		found.add(noFilter, "no network filter is named "+network, "Istio inserts nothing and says nothing, so "+uncounted, fix)
	case next != routerFilter && strings.Contains(next, "rout"):
		found.add(noFilter, "no HTTP filter is named "+next, "Istio inserts nothing and says nothing, so "+uncounted, fix)
	case p.operation == "ADD" || p.operation == "INSERT_AFTER" && (next == "" || next == routerFilter):
		found = append(found, afterRouter)
	case p.operation == "INSERT_FIRST" || p.operation == "INSERT_BEFORE" && (next == "" || next == policy.ClaimsNamespace):
		if len(pol.Reads.Claims) > 0 {
			found = append(found, beforeClaims)
		} else {
			found.add(costly, "the filter stands before authentication", "strangers take room", fix)
		}
	case next != routerFilter:
		found.add(unseen, "the filter goes only where Istio has put "+next, "elsewhere, "+uncounted, fix)
	}
	if p.context != "GATEWAY" && p.context != "SIDECAR_INBOUND" {
		found.add(costly, "the patch reaches a sidecar's outbound side", "the service's own calls take room too", "set match.context to SIDECAR_INBOUND or GATEWAY")
	}
	return found
}
