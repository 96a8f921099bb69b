package envoyconf

import (
	"fmt"
	"regexp"
	"strings"
)

// contents is what a file holds that matters here.
type contents struct {
	listeners, envoyFilters, extensionPolicies, clientPolicies, backendPolicies, proxies []tree
	// These are by name. extensionConfigs has the filters' settings that come by discovery (ECDS).
	clusters, routeTables, extensionConfigs map[string]tree
	// files has the entries of ConfigMaps that look like Envoy's configuration.
	files []embeddedFile
	// unjudged describes each thing that may configure the filter, but cannot be judged.
	unjudged   []string
	otherKinds map[string]bool // the Kubernetes kinds seen that cannot add the filter, for an error message

	chains        []*chain
	delegateCount int // filters found within composite filters

	release    release
	recognised bool // the file has some configuration that Check understands
	// dynamic is true if a control plane supplies part of the configuration.
	dynamic bool
	isDump  bool // it is a config_dump with clusters, and so shows those of a control plane too
}

// findContents walks the whole tree, and recognises things by their own fields. So it does not
// matter what they are nested in: a bootstrap, a dump, a List, or some tool's output.
func findContents(root tree) *contents {
	c := &contents{clusters: map[string]tree{}, routeTables: map[string]tree{}, extensionConfigs: map[string]tree{}, otherKinds: map[string]bool{}}
	c.visit(root, "")
	// The files share one limit, and a ConfigMap within one of them is not opened.
	files := c.files
	for _, file := range files {
		if inner, err := readYAML([]byte(file.text), maxYAMLValues/len(files)); err != nil {
			c.unjudged = append(c.unjudged, fmt.Sprintf("%s cannot be read: %v", file.place, err))
		} else {
			c.visit(inner, "")
		}
	}
	return c
}

type embeddedFile struct{ place, text string }

// envoyFile matches a bootstrap, or a file of listeners, routes or clusters that one refers to.
var envoyFile = regexp.MustCompile(`(static|dynamic)_?[rR]esources"?\s*:|type\.googleapis\.com/envoy\.config\.`)

func (c *contents) visitConfigMap(resource tree) {
	data := resource.get("data")
	for _, key := range data.keys() {
		if text := data.get(key).text(); envoyFile.MatchString(text) {
			c.files = append(c.files, embeddedFile{fmt.Sprintf("%s of ConfigMap %s", key, resource.get("metadata").name()), text})
		}
	}
}

// visit records t if it is something that matters, and otherwise looks inside it. key is t's name in its parent, in camelCase.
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
	case kind == "ClientTrafficPolicy":
		c.clientPolicies, c.otherKinds[kind] = append(c.clientPolicies, t), true
	case kind == "EnvoyProxy":
		c.proxies, c.otherKinds[kind] = append(c.proxies, t), true
	case kind == "BackendTrafficPolicy":
		c.backendPolicies, c.otherKinds[kind] = append(c.backendPolicies, t), true
	case key == "userAgentBuildVersion":
		c.release = release{int(t.get("version", "minor_number").number(0)), int(t.get("version", "patch").number(0))}
	case kind == "EnvoyPatchPolicy":
		c.unjudged = append(c.unjudged, "EnvoyPatchPolicy "+t.get("metadata").name()+" patches a configuration that is not in this file")
	case kind != "" && t.get("items").v == nil:
		c.otherKinds[kind] = true
		if kind == "ConfigMap" {
			c.visitConfigMap(t)
		}
	case t.get("filter_chains").exists() || t.get("default_filter_chain").exists():
		c.listeners, c.recognised = append(c.listeners, t), true
	case t.get("virtual_hosts").exists():
		c.routeTables[t.name()] = t
	case key == "clusters" || key == "cluster" || strings.HasSuffix(typeName, ".v3.Cluster"):
		c.clusters[t.name()] = t
	case key == "ecdsFilter":
		c.extensionConfigs[t.name()] = t
	default:
		c.isDump = c.isDump || strings.HasSuffix(typeName, ".ClustersConfigDump")
		c.dynamic = c.dynamic || key == "dynamicResources"
		c.recognised = c.recognised || c.isDump || c.dynamic || key == "staticResources" || strings.HasSuffix(kind, "List")
		for _, name := range t.keys() {
			switch key := camel(name); key {
			case "warmingState", "drainingState", "errorState", "dynamicWarmingClusters": // not in force
			default:
				c.visit(tree{t.fields()[name]}, key)
			}
		}
	}
}

func (c *contents) instances() (instances []*instance, err error) {
	for i, listener := range c.listeners {
		c.chains = append(c.chains, c.chainsOf(listener, i)...)
	}
	for _, ch := range c.chains {
		instances = append(instances, c.chainInstances(ch)...)
	}
	patches := patchesOf(c.envoyFilters)
	if len(patches) > maxPatches {
		return nil, fmt.Errorf("more than %d EnvoyFilter patches", maxPatches)
	}
	for _, p := range patches {
		if p.applyTo == "EXTENSION_CONFIG" {
			c.extensionConfigs[p.value.name()] = p.value
		}
	}
	for _, p := range patches {
		if p.applyTo != "HTTP_FILTER" || p.operation == "MERGE" || p.operation == "REMOVE" {
			continue
		}
		for _, filter := range c.httpFilters(p.value) {
			if filter.mayBeOurs() {
				instances = append(instances, p.instance(filter, patches))
			}
		}
	}
	if c.delegateCount > maxDelegates {
		return nil, fmt.Errorf("more than %d filters within composite filters", maxDelegates)
	}
	for _, resource := range c.extensionPolicies {
		instances = append(instances, c.gatewayInstances(resource)...)
	}
	return instances, nil
}
