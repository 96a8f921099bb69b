package envoyconf

import (
	"fmt"
	"slices"
	"strings"

	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"

	"plimsoll/internal/policy"
)

// This file finds the filters and route settings that damage a body when Plimsoll watches or pauses it.
// test/harm reproduces each case in a real Envoy.

// A release is Envoy's 1.minor.patch. Only a dump gives it, and otherwise it is zero.
type release struct{ minor, patch int }

// The minor releases of Envoy that matter.
const (
	moduleSince         = 38 // the first that can load the module
	redirectCopyFixedIn = 38 // before it, a buffer limit of 0 does not stop the copy that is kept for a redirect
	heldHeadersFixedIn  = 40 // see holdsHeaders
)

// mayPrecede reports whether the release is older than 1.minor, or unknown.
func (r release) mayPrecede(minor int) bool { return r.minor < minor }

// holdsHeaders reports a release that sends a watched request's headers only with its first chunk.
func (r release) holdsHeaders() bool { return r.minor == 39 || r.minor == 38 && r.patch >= 4 }

// upgradeAdvice words the fix for a problem that Envoy 1.minor no longer has.
func (r release) upgradeAdvice(minor int) string {
	if r.minor == 0 {
		return fmt.Sprintf("if Envoy is 1.%d or later, check its /config_dump, which says so", minor)
	}
	return fmt.Sprintf("use Envoy 1.%d or later", minor)
}

const (
	sentTwice    = "a watched body, or its start, can reach the service twice, and the client is not told"
	cutShort     = "a body can reach the service empty or cut short"
	stopWatching = "set watch_bodies: false in the policy"
)

func forbidsWatching(f *filterv3.ExternalProcessor) bool {
	return f.GetGrpcService().GetEnvoyGrpc().GetAuthority() == policy.NotWatchingAuthority
}

// streamsBodies reports whether bodies pass through the server, because it asks to watch them or because the filter always sends them.
func streamsBodies(p *policy.Policy, f *filterv3.ExternalProcessor) bool {
	mode := f.GetProcessingMode().GetRequestBodyMode()
	return f != nil && p.WatchBodies && !forbidsWatching(f) || mode == streamed || mode == fullDuplex
}

// judgeNeighbours looks at the filter's place among the others.
func (inst *instance) judgeNeighbours(p *policy.Policy, f *filterv3.ExternalProcessor) (found findings) {
	if p.WatchBodies && forbidsWatching(f) {
		found.add(unwatched, "the policy watches bodies, and the filter was generated for one that does not",
			"bodies of undeclared length and gRPC messages go unseen, so max_body and bytes do not hold", "run `extproc generate` again, or "+stopWatching)
	}
	limitsRequests := func(settings tree) bool {
		mode := settings.get("enable_mode")
		return mode.isEnum("REQUEST", 1) || mode.isEnum("REQUEST_AND_RESPONSE", 3)
	}
	if inst.hasActive(inst.before, ".bandwidth_limit.v3.BandwidthLimit", limitsRequests) {
		found.add(alteredBody, "bandwidth_limit stands before the filter", cutShort, "move it after the filter")
	}
	streams := func(settings tree) bool {
		mode := settings.get("processing_mode", "request_body_mode")
		return mode.isEnum(streamed.String(), 1) || mode.isEnum(fullDuplex.String(), 4)
	}
	if slices.ContainsFunc(inst.before, func(other httpFilter) bool { return other.typeName == filterType && streams(other.settings) }) {
		fix := "move it after the filter"
		if streamsBodies(p, f) {
			fix += ", and " + stopWatching
		}
		found.add(alteredBody, "an ext_proc filter that streams bodies stands before the filter", cutShort, fix)
	}
	if !streamsBodies(p, f) {
		return found
	}
	if inst.hasActive(inst.after, ".buffer.v3.Buffer", tree.exists) {
		found.add(alteredBody, "the buffer filter stands after the filter", "a watched body gets a wrong Content-Length, and its request hangs or fails",
			"move it before the filter, or "+stopWatching)
	}
	if slices.ContainsFunc(inst.before, func(other httpFilter) bool {
		return other.typeName == filterType && other.position != inst.position && other.settings.get("processing_mode", "request_trailer_mode").isEnum(send.String(), 1) &&
			other.settings.get("processing_mode", "request_body_mode").isEnum(none.String(), 0)
	}) {
		found.add(alteredBody, "an ext_proc filter that is sent trailers and no body stands before the filter, which watches bodies", cutShort,
			"set its request_trailer_mode to SKIP, or "+stopWatching)
	}
	// A composite filter can list ours more than once.
	others := slices.DeleteFunc(slices.Clone(inst.after), func(other httpFilter) bool { return other.position == inst.position })
	for _, pausing := range pausingFilters {
		if inst.hasActive(others, pausing.typeSuffix, pausing.pausesHeaders) {
			found = append(found, pausingFilterAfter(pausing.name))
		}
	}
	if inst.release.holdsHeaders() {
		found.add(heldHeaders, "this Envoy holds a watched request's headers until its body begins",
			"a gRPC stream on which the service speaks first hangs, and a client may wait in vain for 100 Continue",
			"give such requests a rule with `body: 0`, or "+stopWatching+", or "+inst.release.upgradeAdvice(heldHeadersFixedIn))
	}
	return found
}

// pausingFilters hold a request's headers for a while, usually to call another service. If the request
// ends meanwhile, Envoy sends it on without the chunks that the server has yet to hand back.
var pausingFilters = []struct {
	name, typeSuffix string
	pausesHeaders    func(settings tree) bool
}{
	{"another ext_proc filter", filterType, tree.exists},
	{"the global rate limit", ".ratelimit.v3.RateLimit", tree.exists},
	{"a fault filter's delay", ".fault.v3.HTTPFault", func(settings tree) bool { return settings.get("delay").exists() }},
	{"ext_authz", ".ext_authz.v3.ExtAuthz", func(settings tree) bool {
		body := settings.get("with_request_body")
		return !body.exists() || body.get("allow_partial_message").isTrue() // otherwise it waits for our chunks too
	}},
}

func pausingFilterAfter(name string) Finding {
	return Finding{alteredBody, name + " stands after the filter, which watches bodies", cutShort, "move it before the filter, or " + stopWatching}
}

// hasActive reports whether filters has one of this type that may do harm: either it is
// enabled and matters is true of its settings, or some route overrides those settings.
func (inst *instance) hasActive(filters []httpFilter, typeSuffix string, matters func(settings tree) bool) bool {
	return slices.ContainsFunc(filters, func(f httpFilter) bool {
		return strings.HasSuffix(f.typeName, typeSuffix) && (!f.disabled && matters(f.settings) ||
			slices.ContainsFunc(inst.chain.routes(f.entry), func(r route) bool { return len(r.overrides) > 0 }))
	})
}

// judgeBodyCopy looks for a route on which Envoy keeps a copy of the body, to send it again.
func (inst *instance) judgeBodyCopy(r route) (found findings) {
	fix := "set request_body_buffer_limit: 0 on the virtual host, as `extproc generate` does, or " + stopWatching
	if strings.HasPrefix(inst.name, gatewayPrefix) {
		fix = "give no route retries, or " + stopWatching
	}
	limit := firstPresent(r.entry.get("request_body_buffer_limit"), r.host.get("request_body_buffer_limit"), bufferLimit(inst.everyHost),
		r.entry.get("per_request_buffer_limit_bytes"), r.host.get("per_request_buffer_limit_bytes"))
	redirects := r.action().get("internal_redirect_policy").exists() || strings.HasPrefix(strings.ToUpper(r.action().get("internal_redirect_action").text()), "HANDLE")
	switch {
	case redirects && inst.release.mayPrecede(redirectCopyFixedIn):
		found.add(alteredBody, "a route follows redirects, for which Envoy keeps a copy of the body", sentTwice, stopWatching+", or "+inst.release.upgradeAdvice(redirectCopyFixedIn))
	case limit.exists() && limit.number(0) == 0:
	case redirects:
		found.add(alteredBody, "a route follows redirects, for which Envoy keeps a copy of the body", sentTwice, fix)
	case inst.istio:
		found.add(alteredBody, "Istio gives routes retries, for which Envoy keeps a copy of the body", sentTwice, fix)
	case r.setting("retry_policy").exists() || r.setting("retry_policy_typed_config").exists():
		found.add(alteredBody, "a route has retries, for which Envoy keeps a copy of the body", sentTwice, fix)
	default:
		found.add(mayAlterBody, "nothing stops Envoy from keeping a copy of a body", "once a route has retries, or a caller asks for them with x-envoy-retry-on, "+sentTwice, fix)
	}
	return found
}

// bufferLimit is the most of a body that Envoy keeps, as a route or a virtual host says by either name.
func bufferLimit(level tree) tree {
	return firstPresent(level.get("request_body_buffer_limit"), level.get("per_request_buffer_limit_bytes"))
}
