package envoyconf

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// address is a host and port, or else the path of a Unix socket.
type address struct {
	host, path string
	port       uint64
}

var dnsName = regexp.MustCompile(`^\w([\w.-]*)$`)

func parseAddress(flag, text string) (a address, err error) {
	if path, ok := strings.CutPrefix(text, "unix:"); ok && path != "" {
		return address{path: path}, nil
	}
	host, port, _ := net.SplitHostPort(text) // a failure leaves no port
	a.host = host
	a.port, err = strconv.ParseUint(port, 10, 16)
	if err != nil || a.port == 0 || a.isDNSName() && !dnsName.MatchString(host) {
		return a, fmt.Errorf("%s: %q is not HOST:PORT or unix:PATH", flag, text)
	}
	return a, nil
}

// parseBound is for an address that Envoy listens on.
func parseBound(flag, text string) (address, error) {
	a, err := parseAddress(flag, text)
	if err == nil && a.isDNSName() {
		err = fmt.Errorf("%s: Envoy needs an IP address, such as 127.0.0.1 or 0.0.0.0", flag)
	}
	return a, err
}

// isDNSName reports a host that has to be looked up.
func (a address) isDNSName() bool {
	_, err := netip.ParseAddr(a.host)
	return a.path == "" && err != nil
}

func (a address) yaml() string {
	if a.path != "" {
		return "pipe: {path: " + quote(a.path) + "}"
	}
	return fmt.Sprintf("socket_address: {address: %s, port_value: %d}", quote(a.host), a.port)
}

// endpoints is the part of a cluster that says where it is.
func (a address) endpoints(cluster string) string {
	values := templateValues{"name": cluster, "address": a.yaml()}
	if a.isDNSName() {
		values["lookup"] = "type: STRICT_DNS\ndns_lookup_family: V4_PREFERRED"
	}
	return render("endpoints", values)
}
