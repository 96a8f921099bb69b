package envoyconf

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// TLS says how the proxy secures its calls to the server. With the zero value it does not.
type TLS struct {
	// CA signed the server's certificate, and Cert and Key are the proxy's own, for mutual TLS.
	// For Envoy they are files. For a control plane they are Secrets, and Cert's has the key too.
	CA, Cert, Key string
	// ServerName must be in the server's certificate. The default is the host of its address.
	ServerName string
	// MeshIdentity is that of a server within Istio's mesh, which is called with the mesh's own certificates.
	MeshIdentity string
}

// serverName is the name to require in the server's certificate. It also checks the flags that every platform needs.
func (t TLS) serverName(server address) (address, error) {
	name := address{host: cmp.Or(t.ServerName, server.host)}
	switch {
	case t.CA == "":
		return name, errors.New("--tls-ca is needed too, or the proxy would trust any server")
	case name.isDNSName() && !dnsName.MatchString(name.host):
		return name, errors.New("--tls-name: give the DNS name or IP address that is in the server's certificate")
	}
	return name, nil
}

func (t TLS) checkSecrets() error {
	for _, flag := range [][2]string{{"--tls-ca", t.CA}, {"--tls-cert", t.Cert}} {
		if !resourceName.MatchString(flag[1]) {
			return fmt.Errorf("%s: %q is not the name of a Secret", flag[0], flag[1])
		}
	}
	return nil
}

func altName(kind, name string) string {
	return "{san_type: " + kind + ", matcher: {exact: " + quote(name) + "}}"
}

// transportSocket renders a template of a TLS context, for a server with that name.
func transportSocket(template string, name address, values templateValues) string {
	values["server_name"] = altName("IP_ADDRESS", name.host)
	if name.isDNSName() {
		values["server_name"], values["sni"] = altName("DNS", name.host), "sni: "+quote(name.host)
	}
	values["tls_context"] = render(template, values)
	return render("tls", values)
}

func (t TLS) fromFiles(server address) (string, error) {
	if t == (TLS{}) {
		return "", nil
	}
	name, err := t.serverName(server)
	values := templateValues{"ca": quote(t.CA)}
	if (t.Cert == "") != (t.Key == "") {
		err = errors.Join(err, errors.New("--tls-cert and --tls-key go together"))
	} else if t.Cert != "" {
		values["client"] = "tls_certificates:\n" + items("certificate_chain: {filename: "+quote(t.Cert)+"}\nprivate_key: {filename: "+quote(t.Key)+"}")
	}
	return transportSocket("tls-files", name, values), err
}

// Istio's proxy gets Secrets from the control plane, and the mesh's certificates from its agent. It follows both as they are renewed.
const (
	fromControlPlane = "sds_config: {ads: {}, resource_api_version: V3}"
	fromAgent        = `sds_config:
  api_config_source:
    api_type: GRPC
    grpc_services: [{envoy_grpc: {cluster_name: sds-grpc}}]
    set_node_on_first_message_only: true
    transport_api_version: V3
  initial_fetch_timeout: 0s
  resource_api_version: V3`
)

func istioSecret(name, source string) string { return "name: " + quote(name) + "\n" + source }

func clientSecret(name, source string) string {
	return "tls_certificate_sds_secret_configs:\n" + items(istioSecret(name, source))
}

func (t TLS) fromIstio(server address) (string, error) {
	switch {
	case t == TLS{}:
		return "", nil
	case t.MeshIdentity != "":
		return t.fromMesh()
	}
	name, err := t.serverName(server)
	values := templateValues{"alpn": "h2", "ca": istioSecret("kubernetes://"+t.CA+"-cacert", fromControlPlane)}
	if t.Cert != "" {
		values["client"] = clientSecret("kubernetes://"+t.Cert, fromControlPlane)
	}
	return transportSocket("tls-secrets", name, values), errors.Join(err, t.checkSecrets())
}

func (t TLS) fromMesh() (string, error) {
	switch {
	case t != TLS{MeshIdentity: t.MeshIdentity}:
		return "", errors.New("--mesh-identity uses the mesh's own certificates, so leave out the --tls flags")
	case !strings.HasPrefix(t.MeshIdentity, "spiffe://"):
		return "", errors.New("--mesh-identity: write the server's, as in spiffe://cluster.local/ns/NAMESPACE/sa/SERVICE_ACCOUNT")
	}
	// The server's sidecar knows a caller from the mesh by these protocols.
	return render("tls", templateValues{"tls_context": render("tls-secrets", templateValues{
		"alpn": "istio-h2, istio, h2", "server_name": altName("URI", t.MeshIdentity),
		"ca": istioSecret("ROOTCA", fromAgent), "client": clientSecret("default", fromAgent),
	})}), nil
}

// backendPolicy writes a BackendTLSPolicy for Envoy Gateway, in the Service's namespace.
func (t TLS) backendPolicy(server address, resource templateValues) (string, error) {
	if t == (TLS{}) {
		return "", nil
	}
	name, err := t.serverName(server)
	if !name.isDNSName() {
		err = errors.Join(err, errors.New("--tls-name: Envoy Gateway needs a DNS name"))
	}
	return render("gateway-tls", templateValues{
		"name": resource["name"], "tls_namespace": cmp.Or(resource["service_namespace"], resource["namespace"]),
		"service": resource["service"], "ca": quote(t.CA), "server_name": quote(name.host),
	}), errors.Join(err, t.checkSecrets())
}
