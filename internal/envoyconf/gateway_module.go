package envoyconf

import "plimsoll/internal/policy"

// registration finds the module that an EnvoyExtensionPolicy's entry names, in any EnvoyProxy.
func (c *contents) registration(entry tree) tree {
	for _, proxy := range c.proxies {
		for _, module := range proxy.get("spec", "dynamic_modules").items() {
			if module.name() == entry.name() {
				return module
			}
		}
	}
	return tree{}
}

// gatewayModule is the filter that Envoy Gateway would make of an entry.
func (c *contents) gatewayModule(entry tree, name string) httpFilter {
	type object = map[string]any
	registered := c.registration(entry)
	// judgeGatewayModule reports one that is not registered.
	kept := !registered.exists() || registered.get("do_not_close").isTrue()
	return httpFilter{name: "envoy.filters.http.dynamic_modules/" + name, typeName: moduleType, settings: tree{object{
		"dynamic_module_config": object{"name": entry.name(), "do_not_close": kept},
		"filter_name":           entry.get("filter_name").v,
		"terminal_filter":       entry.get("terminal_filter").v,
		"filter_config":         object{"@type": "type.googleapis.com/google.protobuf.Struct", "value": entry.get("config").v},
	}}}
}

func (c *contents) judgeGatewayModule(entry tree, p *policy.Policy) (found findings) {
	switch {
	case c.registration(entry).exists():
	case len(c.proxies) > 0:
		found.add(notLoaded, "no EnvoyProxy here registers the module "+entry.name(), "every route answers 500", "add it to spec.dynamicModules")
	default:
		found.add(unseen, "the EnvoyProxy is not in this file", "whether it registers the module was not judged", "add it to the file, or "+checkTheDump)
	}
	if len(p.Reads.Claims) > 0 {
		found.add(missingClaims, "Envoy Gateway has no filter that copies claims for a module", noClaims, useClaimHeaders)
	}
	return found
}
