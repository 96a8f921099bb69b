package envoyconf

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"plimsoll/internal/policy"
)

// ErrWatchingNotChosen is Gateway's error for a policy that leaves watch_bodies to its default.
var ErrWatchingNotChosen = errors.New(`the policy must set watch_bodies, because Envoy Gateway cannot make its routes safe for watching:
  watch_bodies: false   Always safe. Bodies of undeclared length and gRPC messages are not counted or capped.
  watch_bodies: true    Counts and caps them, but on a route with retries a body can reach the service twice,
                        and before a global rate limit it can arrive cut short. Choose it only if this Gateway has neither`)

var errClaimsAtGateway = errors.New("the policy reads claims, and Envoy Gateway has no filter that copies them for a module; " + useClaimHeaders)

const useClaimHeaders = "have the SecurityPolicy's claimToHeaders put them in headers, and read those"

// Gateway writes an EnvoyExtensionPolicy, and a ClientTrafficPolicy unless nothing can wait. For the server
// it adds a ReferenceGrant if the Service is in another namespace, and a BackendTLSPolicy for TLS.
func Gateway(p *policy.Policy, o Options) (string, error) {
	values, err := o.common()
	switch {
	case err != nil:
	case o.isModule():
		err = o.attachModule(p, values)
		p = withBodiesWatched(p)
	default:
		err = o.attachServer(p, values)
	}
	if err != nil {
		return "", err
	}
	values["gateway"] = quote(cmp.Or(o.Gateway, "eg"))
	if !p.Shadow {
		values.setWindows(p, gatewayStreamWindow)
		values["windows"] = render("gateway-windows", values)
	}
	return render("gateway", values), nil
}

func (o Options) attachModule(p *policy.Policy, values templateValues) (err error) {
	if len(p.Reads.Claims) > 0 {
		return errClaimsAtGateway
	}
	values["library"] = quote(o.Module.Library)
	values["module_settings"], err = o.inlineSettings(p, ":"+podAdminPort)
	values["plimsoll"] = render("gateway-module", values)
	return err
}

func (o Options) attachServer(p *policy.Policy, values templateValues) error {
	server, err := parseAddress("--address", cmp.Or(o.Address, o.name()+":9002"))
	if err != nil || !server.isDNSName() || !resourceName.MatchString(server.host) {
		return fmt.Errorf("--address: %q is not a Service, as in plimsoll:9002 or plimsoll.NAMESPACE:9002", o.Address)
	}
	labels := strings.Split(server.host, ".")
	values["service"], values["port"] = quote(labels[0]), strconv.FormatUint(server.port, 10)
	if len(labels) > 1 && labels[1] != o.Namespace {
		if o.Namespace == "" {
			return errors.New("--namespace: give the Gateway's, since --address names one for the Service")
		}
		values["from"], values["service_namespace"] = quote(o.Namespace), "namespace: "+quote(labels[1])
		values["grant"] = render("gateway-grant", values)
	}
	if values["tls"], err = o.TLS.backendPolicy(server, values); err != nil {
		return err
	}
	f := Filter(p, o)
	values["timeout"] = seconds(f.GetMessageTimeout().AsDuration())
	values["fail_open"] = strconv.FormatBool(f.GetFailureModeAllow())
	values["request"] = listed("attributes", f.GetRequestAttributes())
	values["readable"] = listed("accessibleNamespaces", f.GetMetadataOptions().GetForwardingNamespaces().GetUntyped())
	values["writable"] = listed("writableNamespaces", f.GetMetadataOptions().GetReceivingNamespaces().GetUntyped())
	values["plimsoll"] = render("gateway-server", values)
	if !p.ChoseWatching {
		return ErrWatchingNotChosen
	}
	return nil
}
