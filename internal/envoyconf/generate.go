package envoyconf

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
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
	TLS        TLS
	// StreamWindow is for Envoy and Istio, in place of the platform's usual one.
	StreamWindow int64

	// Listen and Service are for Envoy, by default 127.0.0.1:10000 and 127.0.0.1:8080.
	Listen, Service string
	// EnvoyAdmin is Envoy's own admin address, by default 127.0.0.1:9901.
	EnvoyAdmin string
	// RouteTimeout is for Envoy's HTTP route. With 0 there is none.
	RouteTimeout time.Duration
	// Module, if it names a library, has Envoy load that in place of calling the server.
	Module Module
	// Admin is Plimsoll's admin address. The module serves it, and an Istio sidecar lets scrapes through to it.
	Admin string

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

func (o Options) isModule() bool { return o.Module.Library != "" }

var resourceName = regexp.MustCompile(`^([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?)?$`)

// common checks the options that all platforms share, and returns their template values.
func (o Options) common() (templateValues, error) {
	var errs []error
	for _, flag := range [][2]string{{"--name", o.Name}, {"--namespace", o.Namespace}, {"--gateway", o.Gateway}} {
		if !resourceName.MatchString(flag[1]) {
			errs = append(errs, fmt.Errorf("%s: %q is not a name of lower-case letters, digits, dots and dashes", flag[0], flag[1]))
		}
	}
	if o.StreamWindow != 0 && (o.StreamWindow < minStreamWindow || o.StreamWindow > maxStreamWindow) {
		errs = append(errs, errors.New("--stream-window: write a size from 64KiB to 1GiB"))
	}
	if o.isModule() && (o.Address != "" || o.FailClosed || o.TLS != TLS{}) {
		errs = append(errs, errors.New("--address, --fail-closed and TLS are for the server, and with --module there is none"))
	}
	values := templateValues{"name": quote(o.name())}
	if o.Namespace != "" {
		values["namespace"] = "namespace: " + quote(o.Namespace)
	}
	return values, errors.Join(errs...)
}

// serverFilter gives the filter that calls the server, and its cluster. It calls secure for the cluster's TLS.
func (o Options) serverFilter(p *policy.Policy, secure func(address) (string, error)) (filter, cluster string, err error) {
	server, err := parseAddress("--address", cmp.Or(o.Address, "127.0.0.1:9002"))
	if err != nil {
		return "", "", err
	}
	values := templateValues{
		"name": quote(o.name()), "filter": typedConfig(Filter(p, o), filterComments),
		"breakers": render("breakers", nil), "endpoints": server.endpoints(quote(o.name())),
	}
	values["tls"], err = secure(server)
	return render("server", values), render("server-cluster", values), err
}

// disableBodyCopies adds the settings that keep Envoy from copying a body that the server watches.
func (values templateValues) disableBodyCopies() {
	values["no_copy"], values["no_copy_reply"] = render("no-copy", nil), render("no-copy-reply", nil)
}

// Envoy writes a whole bootstrap, for Envoy in front of one service.
func Envoy(p *policy.Policy, o Options) (string, error) {
	values, err := o.common()
	if o.isModule() {
		p, err = withBodiesWatched(p), errors.Join(err, o.fillModule(p, values))
	} else {
		filter, cluster, badServer := o.serverFilter(p, o.TLS.fromFiles)
		values["plimsoll"], values["server_cluster"], err = items(filter), items(cluster), errors.Join(err, badServer)
		if p.WatchBodies {
			values.disableBodyCopies()
		}
	}
	listen, badListen := parseBound("--listen", cmp.Or(o.Listen, defaultListen))
	admin, badAdmin := parseBound("--envoy-admin", cmp.Or(o.EnvoyAdmin, defaultEnvoyAdmin))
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
	values["breakers"] = render("breakers", nil)
	values["idle"] = seconds(max(defaultStreamIdleTimeout, MessageTimeout(p), o.RouteTimeout))
	if len(p.Reads.Claims) > 0 {
		values["claims"] = "# The policy reads claims: add " + policy.ClaimsNamespace + " here, with payload_in_metadata."
	}
	return render("envoy", values), nil
}

// fillModule puts the module where the server's filter would stand.
func (o Options) fillModule(p *policy.Policy, values templateValues) error {
	admin := cmp.Or(o.Admin, "127.0.0.1:9090")
	settings, err := moduleSettings(admin, "policy_file", o.Module.PolicyFile)
	for _, taken := range []string{cmp.Or(o.Listen, defaultListen), cmp.Or(o.EnvoyAdmin, defaultEnvoyAdmin)} {
		if samePort(admin, taken) {
			err = errors.Join(err, fmt.Errorf("--admin: Envoy itself listens on %s", taken))
		}
	}
	values["plimsoll"] = items(o.moduleFilters(p, settings)...)
	return err
}
