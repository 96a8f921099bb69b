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

	// Listen and Service are for Envoy, by default 127.0.0.1:10000 and 127.0.0.1:8080.
	Listen, Service string

	// Namespace is for Istio and Gateway. Without it, kubectl chooses.
	Namespace string
	// Selector is for Istio. Without it, the whole namespace is selected.
	Selector map[string]string
	// AtGateway has Istio patch a gateway, rather than a sidecar's inbound side.
	AtGateway bool
	// Gateway is the name of the Gateway to attach to. The default is eg.
	Gateway string
}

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
	values["filter"] = typedConfig(Filter(p, o), filterComments)
	values["breakers"] = fill("breakers", nil)
	values["endpoints"] = server.endpoints(values["name"])
	values["cluster"] = fill("cluster", values)
	return values, errors.Join(err, badAddress)
}

// Envoy writes a whole bootstrap, for Envoy in front of one service.
func Envoy(p *policy.Policy, o Options) (string, error) {
	values, err := o.withFilter(p)
	listen, badListen := parseAddress("--listen", cmp.Or(o.Listen, "127.0.0.1:10000"))
	service, badService := parseAddress("--service", cmp.Or(o.Service, "127.0.0.1:8080"))
	if badListen == nil && listen.named() {
		badListen = errors.New("--listen: Envoy needs an IP address, such as 0.0.0.0")
	}
	if o.Name == "service" {
		err = errors.Join(err, errors.New("--name: the service's cluster has that name"))
	}
	if err := errors.Join(err, badListen, badService); err != nil {
		return "", err
	}
	values["listen"] = listen.yaml()
	values["service"], values["service_grpc"] = service.endpoints("service"), service.endpoints("service_grpc")
	values["idle"] = seconds(max(2*time.Minute, MessageTimeout(p)))
	if len(p.Reads.Claims) > 0 {
		values["claims"] = "# The policy reads claims: add " + policy.ClaimsNamespace + " here, with payload_in_metadata."
	}
	return fill("envoy", values), nil
}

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
	if !o.AtGateway {
		values["context"] = "SIDECAR_INBOUND"
		if p.Reads.Attributes&policy.Address != 0 {
			values["remote_address"] = fill("istio-address", nil)
		}
	}
	return fill("istio", values), nil
}

// Gateway writes an EnvoyExtensionPolicy, and a ReferenceGrant if the Service is in another namespace.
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
	return fill("gateway", values), nil
}
