package envoyconf

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	"google.golang.org/protobuf/proto"

	"plimsoll/internal/policy"
)

// A route is one way to a service.
type route struct {
	place string
	// These are the route table, the virtual host and the entry of its routes, where they can be seen.
	table, host, entry tree
	// overrides has what each level says of the filter, the most specific last.
	overrides []tree
}

func (r route) action() tree { return r.entry.get("route") }

func (r route) clusters() []string { return clustersOf(r.action()) }

// setting looks in the route's action, and then in the virtual host that it inherits from.
func (r route) setting(name string) tree { return firstPresent(r.action().get(name), r.host.get(name)) }

// within returns r narrowed to a more specific level, such as a virtual host, with that level's override for the filter.
func (r route) within(level tree, filter, place string) route {
	if override := level.get("typed_per_filter_config", filter); override.exists() {
		r.overrides = append(slices.Clip(r.overrides), override)
	}
	r.place = strings.TrimPrefix(r.place+", "+place, ", ")
	return r
}

// routesOf gives a table's routes, with one for each weighted cluster. It leaves out those that Envoy answers itself.
func routesOf(table tree, filter string) (routes []route) {
	top := route{table: table}.within(table, filter, strings.TrimSpace("routes "+table.name()))
	for i, host := range table.get("virtual_hosts").items() {
		inHost := top.within(host, filter, "host "+host.label(i))
		inHost.host = host
		for i, r := range entriesOf(host) {
			inRoute := inHost.within(r, filter, "route "+r.label(i))
			inRoute.entry = r
			weighted := r.get("route", "weighted_clusters", "clusters").items()
			for i, cluster := range weighted {
				routes = append(routes, inRoute.within(cluster, filter, "cluster "+cluster.label(i)))
			}
			if len(weighted) == 0 && r.get("route").exists() {
				routes = append(routes, inRoute)
			}
		}
	}
	return routes
}

// entriesOf gives a host's routes, whether it has them in a list or in a matcher.
func entriesOf(host tree) []tree {
	entries := host.get("routes").items()
	for _, action := range actionsOf(host.get("matcher")) {
		_, action = action.unpack()
		entries = append(entries, firstPresent(action.get("routes"), action).items()...)
	}
	return entries
}

// effect is what a route's overrides come to.
type effect struct {
	disabled bool
	changes  []*filterv3.ExtProcOverrides
	// matcher replaces that of the filter's wrapper.
	matcher tree
}

func (r route) effect(d *decoder) (e effect, err error) {
	// A route can disable the filter in a FilterConfig wrapper, or in ExtProcPerRoute. Envoy tracks the two separately.
	var wrapperOff, filterOff bool
	for _, override := range r.overrides {
		kind, settings := override.unpack()
		wrapperOff = false
		if strings.HasSuffix(kind, ".FilterConfig") {
			wrapperOff = settings.get("disabled").isTrue()
			kind, settings = settings.get("config").unpack()
			if kind == "" {
				continue
			}
		}
		if matcher := firstPresent(settings.get("xds_matcher"), settings.get("matcher")); matcher.exists() {
			e.matcher = matcher
			continue
		}
		if strings.HasSuffix(kind, ".DynamicModuleFilterPerRoute") {
			return e, fmt.Errorf("%s: the module takes no settings for a route; use a rule in the policy", r.place)
		}
		perRoute := &filterv3.ExtProcPerRoute{}
		if err := d.decode(settings, perRoute); err != nil {
			return e, fmt.Errorf("%s: %w", r.place, err)
		}
		filterOff = perRoute.GetDisabled()
		if !filterOff {
			e.changes = append(e.changes, perRoute.GetOverrides())
		}
	}
	e.disabled = wrapperOff || filterOff
	return e, nil
}

// applied returns base with the route's overrides. It leaves out attributes, whose override Envoy does not implement.
func (e effect) applied(base *filterv3.ExternalProcessor) *filterv3.ExternalProcessor {
	if len(e.changes) == 0 || base == nil {
		return base
	}
	f := proto.CloneOf(base)
	for _, o := range e.changes {
		f.ProcessingMode = cmp.Or(o.GetProcessingMode(), f.GetProcessingMode())
		f.GrpcService = cmp.Or(o.GetGrpcService(), f.GetGrpcService())
		f.MetadataOptions = &filterv3.MetadataOptions{
			ForwardingNamespaces: cmp.Or(o.GetMetadataOptions().GetForwardingNamespaces(), f.GetMetadataOptions().GetForwardingNamespaces()),
			ReceivingNamespaces:  cmp.Or(o.GetMetadataOptions().GetReceivingNamespaces(), f.GetMetadataOptions().GetReceivingNamespaces()),
		}
		if allow := o.GetFailureModeAllow(); allow != nil {
			f.FailureModeAllow = allow.GetValue()
		}
	}
	return f
}

// judgeDiversions looks for overrides that keep a route's requests from the filter's server.
func (e effect) judgeDiversions(base *filterv3.ExternalProcessor) (found findings) {
	if skips(e.matcher) {
		found = append(found, skippedByMatcher)
	} else if e.matcher.exists() {
		found.add(unseen, "a route replaces the matcher around the filter", "which filter runs there was not judged", "remove the route's matcher")
	}
	usual := serverOf(base.GetGrpcService())
	server := usual
	for _, o := range e.changes {
		server = cmp.Or(serverOf(o.GetGrpcService()), server)
	}
	if server != usual && usual != "" {
		found.add(otherServer, fmt.Sprintf("a route sends the filter's calls to %s, not to %s", server, usual),
			"its requests do not count toward the same limits", "remove the route's grpc_service, unless that server is a Plimsoll for another service")
	}
	return found
}

func serverOf(service *corev3.GrpcService) string {
	return cmp.Or(service.GetEnvoyGrpc().GetClusterName(), service.GetGoogleGrpc().GetTargetUri())
}

// judgeRoutes judges the filter as each route configures it. A finding is placed at the route if the
// route's overrides cause it. One that the filter's own settings cause is placed at the filter,
// and is dropped if every route overrides the cause.
func (inst *instance) judgeRoutes(p *policy.Policy, f *filterv3.ExternalProcessor, report *Report) error {
	base, routes := inst.judgeSettings(p, f), inst.routes()
	if err := report.countRoutes(routes); err != nil {
		return err
	}
	if len(routes) == 0 {
		inst.judgeTimers(p, route{}, report)
		report.add(inst.place, base...)
		return nil
	}
	var notEnabled []string
	inherited := false
	for _, r := range routes {
		d := &decoder{lenient: !inst.istio}
		e, err := r.effect(d)
		if err != nil {
			return err
		}
		report.add(r.place, inst.judgeUnknown(d.unknown)...)
		switch {
		case e.disabled:
			report.add(r.place, Finding{noFilter, "the filter is disabled for a route", "its " + uncounted, useExempt})
			continue
		case inst.disabled && len(r.overrides) == 0:
			notEnabled = append(notEnabled, r.place)
			continue
		case len(e.changes) == 0:
			inherited = true
		default:
			for _, found := range inst.judgeSettings(p, e.applied(f)) {
				if slices.Contains(base, found) {
					report.add(inst.place, found)
				} else {
					report.add(r.place, found)
				}
			}
		}
		// The filter runs on this route.
		report.add(r.place, e.judgeDiversions(f)...)
		report.add(r.place, judgeDuplicates(r)...)
		inst.judgeTimers(p, r, report)
		if streamsBodies(p, e.applied(f)) {
			report.add(r.place, inst.judgeBodyCopy(r)...)
		} else if f == nil {
			report.add(r.place, inst.judgeHiddenBodyCopy(r)...)
		}
	}
	if inherited {
		report.add(inst.place, base...)
	}
	if len(notEnabled) == len(routes) {
		report.add(inst.place, Finding{noFilter, "the filter is disabled, and no route enables it", uncounted, "enable it, on the listener or for each route"})
		return nil
	}
	// A gateway's other routes may well lead to other services.
	for _, place := range notEnabled {
		report.add(place, Finding{uncovered, "a route does not enable the filter", "its " + uncounted, "enable it there, if that is the same service"})
	}
	return nil
}
