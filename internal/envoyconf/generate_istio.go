package envoyconf

import (
	"cmp"
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"plimsoll/internal/policy"
)

// We could make a sidecar use its peer's address, but that would also change what an AuthorizationPolicy's remoteIpBlocks match.
var errAddressAtSidecar = errors.New("the policy reads callers' addresses, which a sidecar takes from X-Forwarded-For, so a caller could claim any; " + useIdentities)

// Istio writes an EnvoyFilter.
func Istio(p *policy.Policy, o Options) (string, error) {
	values, err := o.common()
	if err != nil {
		return "", err
	}
	values["selector"], values["context"] = istioSelector(o.Selector), "SIDECAR_INBOUND"
	switch {
	case o.AtGateway:
		values["context"] = "GATEWAY"
		// In Istio's root namespace, a filter would otherwise reach like-labelled gateways everywhere.
		values["proxy"] = "# In Istio's root namespace, this reaches like-labelled gateways everywhere. --namespace prevents that."
		if o.Namespace != "" {
			values["proxy"] = "proxy: {metadata: {NAMESPACE: " + quote(o.Namespace) + "}}"
		}
	case p.Reads.Attributes&policy.Address != 0:
		return "", errAddressAtSidecar
	}
	if o.isModule() {
		err = o.patchInModule(p, values)
		p = withBodiesWatched(p)
	} else {
		err = o.patchInServer(p, values)
	}
	// Nothing waits in shadow mode, and a trial should change nothing.
	if !p.Shadow {
		values.setWindows(p, cmp.Or(o.StreamWindow, istioStreamWindow))
		values.addPatch("istio-windows", "")
	}
	if p.WatchBodies && !o.isModule() {
		values.disableBodyCopies()
		values.addPatch("istio-routes", "")
	}
	return render("istio", values), err
}

func istioSelector(labels map[string]string) string {
	if len(labels) == 0 {
		return "# With no workloadSelector, this applies to every workload in the namespace."
	}
	var selector strings.Builder
	selector.WriteString("workloadSelector:\n  labels:")
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		selector.WriteString("\n    " + quote(key) + ": " + quote(labels[key]))
	}
	return selector.String()
}

func (values templateValues) addPatch(template, value string) {
	values["value"] = value
	values["patches"] += render(template, values)
}

func (o Options) patchInServer(p *policy.Policy, values templateValues) error {
	filter, cluster, err := o.serverFilter(p, o.TLS.fromIstio)
	values.addPatch("istio-cluster", cluster)
	values.addPatch("istio-filter", filter)
	switch {
	case o.Admin == "":
		return err
	case o.AtGateway:
		return errors.Join(err, errors.New("--admin is for a sidecar or --module; a gateway's server is scraped in its own pods"))
	}
	return errors.Join(err, o.patchInScrapes(o.Admin, values))
}

func (o Options) patchInModule(p *policy.Policy, values templateValues) error {
	if len(o.Selector) == 0 {
		return errors.New("--selector: name the pods that have the library, since a proxy without it rejects its listeners")
	}
	admin := ":" + podAdminPort
	if !o.AtGateway {
		admin = "127.0.0.1" + admin
	}
	settings, err := o.inlineSettings(p, admin)
	for _, filter := range o.moduleFilters(p, settings) {
		values.addPatch("istio-filter", filter)
	}
	if err != nil || o.AtGateway {
		return err
	}
	return o.patchInScrapes(cmp.Or(o.Admin, admin), values)
}

// patchInScrapes lets Prometheus reach /metrics, by giving the admin port a filter chain of its own. Istio's
// annotations could exclude the port or merge its metrics, but they would replace any that the workload already has.
func (o Options) patchInScrapes(admin string, values templateValues) error {
	if host, port, err := net.SplitHostPort(admin); err == nil && isWildcardHost(host) {
		admin = net.JoinHostPort("127.0.0.1", port)
	}
	at, err := parseAddress("--admin", admin)
	if err == nil && at.path != "" {
		err = errors.New("--admin: Prometheus needs a port, so write HOST:PORT")
	}
	values["metrics"], values["admin_port"] = quote(o.name()+"-metrics"), strconv.FormatUint(at.port, 10)
	values["endpoints"] = at.endpoints(values["metrics"])
	values.addPatch("istio-cluster", render("metrics-cluster", values))
	values.addPatch("istio-metrics", "")
	return err
}
