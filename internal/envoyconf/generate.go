package envoyconf

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"plimsoll/internal/policy"
)

// Options is what a policy does not say. Errors name each field by its flag.
type Options struct {
	// Address is the server's: HOST:PORT or unix:PATH, by default 127.0.0.1:9002.
	// For Gateway it is SERVICE[.NAMESPACE]:PORT, by default Name and 9002.
	Address string
	// Name is that of the filter, its cluster and the resource. The default is plimsoll.
	Name       string
	FailClosed bool
	// StreamWindow is for Envoy and Istio, in place of the platform's usual one.
	StreamWindow int64

	// Listen and Service are for Envoy, by default 127.0.0.1:10000 and 127.0.0.1:8080.
	Listen, Service string
	// Admin is Envoy's own admin address, by default 127.0.0.1:9901.
	Admin string
	// RouteTimeout is for Envoy's HTTP route. With 0 there is none.
	RouteTimeout time.Duration
	// Module, if it names a library, has Envoy load that in place of calling the server.
	Module Module

	// Namespace is for Istio and Gateway. Without it, kubectl chooses.
	Namespace string
	// Selector is for Istio. Without it, the whole namespace is selected.
	Selector map[string]string
	// AtGateway has Istio patch a gateway, rather than a sidecar's inbound side.
	AtGateway bool
	// Gateway is the name of the Gateway to attach to. The default is eg.
	Gateway string
}

const defaultListen, defaultEnvoyAdmin = "127.0.0.1:10000", "127.0.0.1:9901"

func (o Options) name() string { return cmp.Or(o.Name, "plimsoll") }

var resourceName = regexp.MustCompile(`^([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?)?$`)

// common checks and fills the blanks that all forms share.
func (o Options) common() (blanks, error) {
	var errs []error
	for _, flag := range [][2]string{{"--name", o.Name}, {"--namespace", o.Namespace}, {"--gateway", o.Gateway}} {
		if !resourceName.MatchString(flag[1]) {
			errs = append(errs, fmt.Errorf("%s: %q is not a name of lower-case letters, digits, dots and dashes", flag[0], flag[1]))
		}
	}
	values := blanks{"name": quote(o.name())}
	if o.Namespace != "" {
		values["namespace"] = "namespace: " + quote(o.Namespace)
	}
	return values, errors.Join(errs...)
}

// withFilter adds the filter and its cluster to common.
func (o Options) withFilter(p *policy.Policy) (blanks, error) {
	values, err := o.common()
	server, badAddress := parseAddress("--address", cmp.Or(o.Address, "127.0.0.1:9002"))
	if o.StreamWindow != 0 && (o.StreamWindow < gatewayStreamWindow || o.StreamWindow > 1<<30) {
		err = errors.Join(err, errors.New("--stream-window: write a size from 64KiB to 1GiB"))
	}
	values["filter"] = typedConfig(Filter(p, o), filterComments)
	values["breakers"] = fill("breakers", nil)
	values["endpoints"] = server.endpoints(values["name"])
	values["cluster"] = fill("cluster", values)
	if p.WatchBodies {
		values["no_copy"], values["no_copy_reply"] = fill("no-copy", nil), fill("no-copy-reply", nil)
	}
	return values, errors.Join(err, badAddress)
}

// Envoy writes a whole bootstrap, for Envoy in front of one service.
func Envoy(p *policy.Policy, o Options) (string, error) {
	values, err := o.withFilter(p)
	if o.Module.Library == "" {
		values["plimsoll"], values["server_cluster"] = fill("server", values), fill("server-cluster", values)
	} else {
		p, err = asModuleSees(p), errors.Join(err, o.fillModule(p, values))
	}
	listen, badListen := parseBound("--listen", cmp.Or(o.Listen, defaultListen))
	admin, badAdmin := parseBound("--envoy-admin", cmp.Or(o.Admin, defaultEnvoyAdmin))
	service, badService := parseAddress("--service", cmp.Or(o.Service, "127.0.0.1:8080"))
	if o.RouteTimeout < 0 || o.RouteTimeout > 0 && o.RouteTimeout < time.Millisecond {
		err = errors.Join(err, errors.New("--route-timeout: write 0s for none, or at least 1ms"))
	}
	if o.Name == "service" {
		err = errors.Join(err, errors.New("--name: the service's cluster has that name"))
	}
	if err := errors.Join(err, badListen, badAdmin, badService); err != nil {
		return "", err
	}
	values["listen"], values["admin"], values["route_timeout"] = listen.yaml(), admin.yaml(), seconds(o.RouteTimeout)
	values.setWindows(p, cmp.Or(o.StreamWindow, envoyStreamWindow))
	values["service"], values["service_grpc"] = service.endpoints("service"), service.endpoints("service_grpc")
	values["idle"] = seconds(max(5*time.Minute, MessageTimeout(p), o.RouteTimeout))
	if len(p.Reads.Claims) > 0 {
		values["claims"] = "# The policy reads claims: add " + policy.ClaimsNamespace + " here, with payload_in_metadata."
	}
	return fill("envoy", values), nil
}

// Making a sidecar use its peer's address would also change what an AuthorizationPolicy's remoteIpBlocks match.
var errAddressAtSidecar = errors.New("the policy reads callers' addresses, which a sidecar takes from X-Forwarded-For, so a caller could claim any; " + useIdentities)

// Istio writes an EnvoyFilter.
func Istio(p *policy.Policy, o Options) (string, error) {
	values, err := o.withFilter(p)
	if err != nil {
		return "", err
	}
	values["selector"] = "# With no workloadSelector, this applies to every workload in the namespace."
	if len(o.Selector) > 0 {
		values["selector"] = "workloadSelector:\n  labels:"
		for _, key := range slices.Sorted(maps.Keys(o.Selector)) {
			values["selector"] += "\n    " + quote(key) + ": " + quote(o.Selector[key])
		}
	}
	values["context"] = "GATEWAY"
	// In Istio's root namespace, a filter would otherwise reach like-labelled gateways everywhere.
	if o.AtGateway && o.Namespace != "" {
		values["proxy"] = "proxy: {metadata: {NAMESPACE: " + quote(o.Namespace) + "}}"
	}
	if !o.AtGateway {
		if p.Reads.Attributes&policy.Address != 0 {
			return "", errAddressAtSidecar
		}
		values["context"] = "SIDECAR_INBOUND"
	}
	// Nothing waits in shadow mode, and a trial should change nothing.
	if !p.Shadow {
		values.setWindows(p, cmp.Or(o.StreamWindow, istioStreamWindow))
		values["windows"] = fill("istio-windows", values)
	}
	if p.WatchBodies {
		values["routes"] = fill("istio-routes", values)
	}
	return fill("istio", values), nil
}

// ErrWatchingNotChosen is Gateway's error for a policy that leaves watch_bodies to its default.
var ErrWatchingNotChosen = errors.New(`the policy must set watch_bodies, because Envoy Gateway cannot make its routes safe for watching:
  watch_bodies: false   Always safe. Bodies of undeclared length and gRPC messages are not counted or capped.
  watch_bodies: true    Counts and caps them, but on a route with retries a body can reach the service twice,
                        and before a global rate limit it can arrive cut short. Choose it only if this Gateway has neither`)

// Gateway writes an EnvoyExtensionPolicy, a ClientTrafficPolicy unless nothing can wait,
// and a ReferenceGrant if the Service is in another namespace.
func Gateway(p *policy.Policy, o Options) (string, error) {
	values, err := o.common()
	if err != nil {
		return "", err
	}
	server, err := parseAddress("--address", cmp.Or(o.Address, o.name()+":9002"))
	if err != nil || !server.named() || !resourceName.MatchString(server.host) {
		return "", fmt.Errorf("--address: %q is not a Service, as in plimsoll:9002 or plimsoll.NAMESPACE:9002", o.Address)
	}
	labels := strings.Split(server.host, ".")
	values["service"], values["port"] = quote(labels[0]), strconv.FormatUint(server.port, 10)
	if len(labels) > 1 && labels[1] != o.Namespace {
		if o.Namespace == "" {
			return "", errors.New("--namespace: give the Gateway's, since --address names one for the Service")
		}
		values["from"], values["service_namespace"] = quote(o.Namespace), "namespace: "+quote(labels[1])
		values["grant"] = fill("gateway-grant", values)
	}
	f := Filter(p, o)
	values["gateway"] = quote(cmp.Or(o.Gateway, "eg"))
	values["timeout"] = seconds(f.GetMessageTimeout().AsDuration())
	values["fail_open"] = strconv.FormatBool(f.GetFailureModeAllow())
	values["request"] = listed("attributes", f.GetRequestAttributes())
	values["readable"] = listed("accessibleNamespaces", f.GetMetadataOptions().GetForwardingNamespaces().GetUntyped())
	values["writable"] = listed("writableNamespaces", f.GetMetadataOptions().GetReceivingNamespaces().GetUntyped())
	if !p.ChoseWatching {
		return "", ErrWatchingNotChosen
	}
	if !p.Shadow {
		values.setWindows(p, gatewayStreamWindow)
		values["windows"] = fill("gateway-windows", values)
	}
	return fill("gateway", values), nil
}
