package envoyconf

import (
	"encoding/base64"
	"encoding/json"
	"net"
	"slices"
	"strings"

	"plimsoll/internal/moduleconf"
	"plimsoll/internal/policy"
)

const (
	moduleType   = "envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter"
	envoyRefuses = "Envoy refuses the configuration"
	claimsFormat = "%DYNAMIC_METADATA(" + policy.ClaimsNamespace + ")%"
)

// withBodiesWatched returns a copy of p with watch_bodies on. The module watches bodies whatever that key says,
// so Envoy's windows must allow for it.
func withBodiesWatched(p *policy.Policy) *policy.Policy {
	watching := *p
	watching.WatchBodies = true
	return &watching
}

// samePort reports two addresses that cannot both be listened on.
func samePort(a, b string) bool {
	hostA, portA, _ := net.SplitHostPort(a) // a failure leaves no port
	hostB, portB, _ := net.SplitHostPort(b)
	return portA != "" && portA == portB && (hostA == hostB || isWildcardHost(hostA) || isWildcardHost(hostB))
}

func isWildcardHost(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

func (f httpFilter) filterName() string { return f.settings.get("filter_name").text() }

// mayBeOurs reports an ext_proc filter, or a dynamic module that goes by Plimsoll's name or has its settings.
func (f httpFilter) mayBeOurs() bool {
	if f.typeName != moduleType {
		return f.typeName == filterType
	}
	library := f.settings.get("dynamic_module_config")
	names := f.name + f.filterName() + library.name() + library.get("module", "local", "filename").text()
	settings, err := f.moduleSettings()
	return strings.Contains(names, "plimsoll") || err == nil && settings != moduleconf.Settings{}
}

// moduleSettings reads filter_config as the module would get it from Envoy.
func (f httpFilter) moduleSettings() (moduleconf.Settings, error) {
	typeName, packed := f.settings.get("filter_config").unpack()
	value := packed.get("value")
	switch {
	case value.fields() != nil:
		return moduleconf.Parse(must(json.Marshal(value.v)))
	case strings.HasSuffix(typeName, ".BytesValue"):
		text, _ := base64.StdEncoding.DecodeString(value.text()) // Envoy refuses what is not base64
		return moduleconf.Parse(text)
	}
	return moduleconf.Parse([]byte(value.text()))
}

// judgeModule judges a dynamic module's own settings, and what it needs of the filters around it.
func (inst *instance) judgeModule(p *policy.Policy) (found findings) {
	const fix = "write it as `extproc generate envoy --module` does"
	library := inst.settings.get("dynamic_module_config")
	if library.name() == "" && !library.get("module").exists() {
		found.add(notLoaded, "dynamic_module_config names no library", envoyRefuses, fix)
	}
	if !library.get("do_not_close").isTrue() {
		found.add(notLoaded, "Envoy may unload the library", "Go cannot be unloaded, so a listener's update can crash Envoy", "set do_not_close: true")
	}
	if inst.settings.get("terminal_filter").isTrue() {
		found.add(notLoaded, "the filter is marked as terminal", envoyRefuses, "remove terminal_filter")
	}
	if inst.release.minor != 0 && inst.release.mayPrecede(moduleSince) {
		found.add(notLoaded, "this Envoy is too old for the module", envoyRefuses, inst.release.upgradeAdvice(moduleSince)+", or the server")
	}
	if settings, err := inst.moduleSettings(); err != nil {
		found.add(notLoaded, err.Error(), envoyRefuses, fix)
	} else {
		found = append(found, judgeModuleSettings(p, settings)...)
	}
	if !inst.disabled && slices.ContainsFunc(inst.before, func(other httpFilter) bool {
		return other.typeName == moduleType && other.position != inst.position && !other.disabled && other.filterName() == inst.filterName()
	}) {
		found.add(countedTwice, "the module stands twice in one chain", "each request takes two slots, and can wait behind itself", "remove one")
	}
	if len(p.Reads.Claims) > 0 && inst.chain != nil && !inst.copiesClaims() {
		found.add(missingClaims, "no filter between jwt_authn and the module copies the claims", noClaims,
			"add the set_filter_state filter that `extproc generate envoy --module` writes")
	}
	return found
}

func judgeModuleSettings(p *policy.Policy, settings moduleconf.Settings) (found findings) {
	switch given := p.Text != ""; {
	case settings.Policy != "":
		if _, err := policy.ParseFile("policy", []byte(settings.Policy)); err != nil {
			found.add(notLoaded, strings.ReplaceAll(err.Error(), "\n", "; "), envoyRefuses, "correct the filter's policy")
		}
	case settings.PolicyFile == "" && given:
		found.add(otherPolicy, "filter_config has no policy", "the module applies the defaults", "set policy_file")
	case settings.PolicyFile != "" && !given:
		found.add(unseen, "the module reads "+settings.PolicyFile, "the configuration was judged by the default policy instead", "give that file as --policy")
	}
	if settings.Admin == "" {
		found.add(unlogged, "filter_config has no admin address", "there are no metrics and no status page", "set admin")
	}
	return found
}

// bufferingFilters are the filters that can take a chunk of a body and pass nothing on until later.
var bufferingFilters = []string{".Decompressor", ".GrpcJsonTranscoder", ".GrpcWeb", ".BandwidthLimit", ".ExternalProcessor"}

// judgeHiddenBodyCopy looks for a buffering filter after the module, on a route where the router keeps a copy of the body.
// The module then cannot tell that there is a copy, so a body that it pauses can be sent twice.
func (inst *instance) judgeHiddenBodyCopy(r route) (found findings) {
	keepsCopy := slices.ContainsFunc(inst.judgeBodyCopy(r), func(f Finding) bool { return f.Problem == alteredBody })
	for _, suffix := range bufferingFilters {
		if keepsCopy && inst.hasActive(inst.after, suffix, tree.exists) {
			found.add(alteredBody, "the "+suffix[1:]+" filter stands after the module, on a route with retries or redirects",
				"a body that has waited for bytes can reach the service twice, and the client is not told", "move it before the module")
		}
	}
	return found
}

func (inst *instance) copiesClaims() bool {
	for _, f := range slices.Backward(inst.before) {
		if strings.HasSuffix(f.typeName, jwtType) {
			break
		}
		if slices.ContainsFunc(f.settings.get("on_request_headers").items(), func(entry tree) bool {
			return entry.get("object_key").text() == moduleconf.ClaimsKey &&
				entry.get("format_string", "text_format_source", "inline_string").text() == claimsFormat
		}) {
			return true
		}
	}
	return false
}

// modulePolicy is the policy in the filter's own settings if there is a valid one, and otherwise the given one.
func (inst *instance) modulePolicy(given *policy.Policy) *policy.Policy {
	if settings, _ := inst.moduleSettings(); settings.Policy != "" { // judgeModule reports any error
		if own, err := policy.ParseFile("policy", []byte(settings.Policy)); err == nil {
			return withBodiesWatched(own)
		}
	}
	return withBodiesWatched(given)
}

// judgeSharing compares the module's instances. Those with one filter_name share their pools and should
// have the same settings. Those with different names share nothing, which may not be meant.
func judgeSharing(instances []*instance, report *Report) {
	byName := map[string]moduleconf.Settings{} // of the first use
	for _, inst := range instances {
		if inst.typeName != moduleType {
			continue
		}
		mine, _ := inst.moduleSettings() // judgeModule reports any error
		if earlier, known := byName[inst.filterName()]; known {
			if earlier != mine {
				report.add(inst.place, Finding{otherPolicy, "two filters have one filter_name and different settings",
					"they share one policy and admin port, those of the newer one that has served a request", "give both the same filter_config, or each its own filter_name"})
			}
			continue
		}
		for _, theirs := range byName {
			report.add(inst.place, Finding{otherServer, "two filters have different values of filter_name",
				"their requests do not count toward the same limits", "give both one filter_name, if they protect the same service"})
			if samePort(mine.Admin, theirs.Admin) {
				report.add(inst.place, Finding{unlogged, "two values of filter_name have one admin port", "only one has metrics and a status page", "give each its own"})
			}
		}
		byName[inst.filterName()] = mine
	}
}
