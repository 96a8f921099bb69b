package deploy

import (
	"encoding/json"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

// platformsEnvoy is of the line that Istio 1.31 and Envoy Gateway 1.9 ship.
const platformsEnvoy = "1.39.3"

// servicePort is that of the gateways' listeners, and of the service.
const servicePort = 8080

// A dump is a control plane's output, in the form of Envoy's config_dump.
type dump struct {
	t    *testing.T
	tree any
}

// find returns the objects, at any depth, that match.
func find(tree any, match func(object) bool) (found []object) {
	children, _ := tree.([]any)
	objects, _ := tree.([]object)
	for _, o := range objects {
		children = append(children, o)
	}
	if o, ok := tree.(object); ok {
		if match(o) {
			return []object{o}
		}
		children = slices.Collect(maps.Values(o))
	}
	for _, child := range children {
		found = append(found, find(child, match)...)
	}
	return found
}

func isOurFilter(o object) bool {
	kind, _ := at(o, "typedConfig", "@type").(string)
	return strings.HasSuffix(kind, ".ExternalProcessor") || strings.HasSuffix(kind, ".DynamicModuleFilter")
}

func (d dump) json(value any) []byte {
	text, err := json.Marshal(value)
	require.NoError(d.t, err)
	return text
}

// having finds the objects that have a key.
func having(tree any, key string) []object {
	return find(tree, func(o object) bool { return o[key] != nil })
}

// A pod is what stands around a proxy.
type pod struct {
	service string
	server  *rig.Server // nil unless the proxy calls one
	// secrets are what a control plane would deliver, by the names that the proxy asks for.
	secrets func(name string) rig.Credentials
}

// A proxyRun is a dump at work in a real Envoy.
type proxyRun struct {
	*rig.Envoy
	// admin is Plimsoll's own address. Scrapes is where a sidecar takes connections that were meant for that port.
	admin, scrapes string
}

// run starts Envoy on the dump's whole listener for the service, with all its routes and clusters. It changes only
// addresses and secrets, and takes out Istio's own filters, which a stock Envoy lacks.
func (d dump) run(p pod) proxyRun {
	t, addr, envoyAdmin := d.t, freeAddr(d.t), freeAddr(d.t)
	r, module := proxyRun{admin: freeAddr(t), scrapes: freeAddr(t)}, (*rig.Server)(nil)
	text := string(d.json(d.tree))
	if p.server != nil {
		r.admin = p.server.Admin
	} else if strings.Contains(text, "DynamicModuleFilter") {
		library, err := rig.Library()
		rig.Check(t, err)
		text = strings.ReplaceAll(text, libraryInPod, library)
		text, module = regexp.MustCompile(`"(127\.0\.0\.1)?:19090(\\?")`).ReplaceAllString(text, `"`+r.admin+"$2"), &rig.Server{Admin: r.admin}
	}
	tree := parse(t, text)[0]
	dropIstiosOwn(tree)
	listener := d.listener(tree, addr, r.scrapes)
	resources := object{"listeners": []object{listener}, "clusters": clusters(tree, p, r.admin)}
	resources["secrets"] = secrets(resources, p)
	var err error
	r.Envoy, err = rig.StartEnvoy(rig.EnvoyOptions{Version: platformsEnvoy, Addr: addr, Admin: envoyAdmin, Module: module, Bootstrap: d.json(object{
		"node": object{"id": "test", "cluster": "test"}, "admin": object{"address": socket(envoyAdmin)}, "staticResources": resources,
	})})
	rig.Check(t, err)
	t.Cleanup(r.Stop)
	return r
}

func port(addr string) int { return int(netip.MustParseAddrPort(addr).Port()) }

func socket(addr string) object {
	return object{"socketAddress": object{"address": "127.0.0.1", "portValue": port(addr)}}
}

func dropIstiosOwn(tree object) {
	for _, key := range []string{"filters", "httpFilters"} {
		for _, o := range having(tree, key) {
			o[key] = slices.DeleteFunc(o[key].([]any), func(f any) bool { return strings.HasPrefix(at(f, "name").(string), "istio") })
			dropIstiosOwn(object{"within": o[key]})
		}
	}
}

// listener gives a gateway's, or a sidecar's inbound one. That tells ports apart by where a connection
// was headed, so here it listens on one address for the service and on another for Plimsoll's admin port.
func (d dump) listener(tree object, addr, scrapes string) object {
	found := find(tree, func(o object) bool { return o["name"] == "virtualInbound" && o["filterChains"] != nil })
	if len(found) == 0 {
		found = find(having(tree, "activeState"), func(o object) bool { return at(o, "address", "socketAddress", "portValue") == servicePort })
	}
	require.Len(d.t, found, 1, "listeners")
	listener := found[0]
	delete(listener, "@type")
	listener["address"], listener["additionalAddresses"] = socket(addr), []object{{"address": socket(scrapes)}}
	ports := map[any]int{servicePort: port(addr), 9090: port(scrapes), 19090: port(scrapes)}
	for _, match := range having(listener, "destinationPort") {
		if local, ok := ports[match["destinationPort"]]; ok {
			match["destinationPort"] = local
		}
	}
	for _, span := range find(listener, func(o object) bool { return o["start"] == servicePort }) {
		span["start"], span["end"] = port(addr), port(addr)+1
	}
	for _, manager := range having(listener, "rds") {
		tables := find(tree, func(o object) bool {
			return o["virtualHosts"] != nil && o["name"] == at(manager, "rds", "routeConfigName")
		})
		require.Len(d.t, tables, 1, "route tables")
		delete(tables[0], "@type")
		delete(manager, "rds")
		manager["routeConfig"] = tables[0]
	}
	return listener
}

// clusters gives each one endpoint on loopback.
func clusters(tree object, p pod, admin string) (all []object) {
	for _, entry := range having(tree, "dynamicActiveClusters")[0]["dynamicActiveClusters"].([]any) {
		cluster := at(entry, "cluster").(object)
		name, addr := cluster["name"].(string), p.service
		if strings.HasSuffix(name, "-metrics") {
			addr = admin
		} else if strings.Contains(name, "plimsoll") {
			addr = p.server.Addr
		}
		if cluster["type"] == "ORIGINAL_DST" {
			delete(cluster, "lbPolicy")
		}
		for _, key := range []string{"@type", "type", "edsClusterConfig", "upstreamBindConfig"} {
			delete(cluster, key)
		}
		// The metadata of Envoy Gateway's endpoints chooses their TLS.
		endpoint := object{"endpoint": object{"address": socket(addr)}}
		for _, assignment := range find(tree, func(o object) bool { return o["clusterName"] == name && o["endpoints"] != nil }) {
			if metadata := at(assignment, "endpoints", 0, "lbEndpoints", 0, "metadata"); metadata != nil {
				endpoint["metadata"] = metadata
			}
		}
		cluster["loadAssignment"] = object{"clusterName": name, "endpoints": []object{{"loadBalancingWeight": 1, "lbEndpoints": []object{endpoint}}}}
		all = append(all, cluster)
	}
	return all
}

// secrets makes static ones of those that would be discovered.
func secrets(resources object, p pod) []object {
	byName := map[string]object{}
	for _, context := range having(resources, "commonTlsContext") {
		for _, wanted := range having(context, "sdsConfig") {
			delete(wanted, "sdsConfig")
			name := wanted["name"].(string)
			own := p.secrets(name)
			byName[name] = object{"name": name, "tlsCertificate": object{
				"certificateChain": object{"inlineString": own.Cert}, "privateKey": object{"inlineString": own.Key},
			}}
			if name == at(context, "commonTlsContext", "combinedValidationContext", "validationContextSdsSecretConfig", "name") {
				byName[name] = object{"name": name, "validationContext": object{"trustedCa": object{"inlineString": own.CA}}}
			}
		}
	}
	return slices.Collect(maps.Values(byName))
}
