package policy

import (
	"errors"
	"net/netip"
	"strings"
)

// Attribute is something that Envoy knows of a request and a client cannot set.
// Each is one bit, so a value can also be a set of them.
type Attribute uint8

// The attributes that a policy can read.
const (
	Address Attribute = 1 << iota
	Identity
	Route
)

var attributeNames = [...]string{AddressAttribute, IdentityAttribute, RouteAttribute}

// Names gives the set's members as Envoy's request_attributes spells them.
func (a Attribute) Names() (names []string) {
	for i, name := range attributeNames {
		if a&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// Envoy's names.
const (
	AddressAttribute  = "source.address"
	IdentityAttribute = "connection.uri_san_peer_certificate"
	RouteAttribute    = "xds.route_name"
	// ClaimsNamespace is where the jwt_authn filter leaves what it has verified.
	ClaimsNamespace = "envoy.filters.http.jwt_authn"
	// LogNamespace is the metadata that says why a request was refused. Its ShadowField says whether shadow mode admitted it anyway.
	LogNamespace = "plimsoll"
	ShadowField  = "shadow"
	// A generated filter calls the server with one of these as its :authority, to say which value of
	// watch_bodies it was generated for. Extra gRPC metadata would cost Envoy microseconds a request.
	WatchingAuthority    = "watch-bodies.plimsoll"
	NotWatchingAuthority = "no-watch-bodies.plimsoll"
)

// source is a range of addresses or an identity.
type source struct {
	addresses netip.Prefix
	identity  string
	wildcard  bool // identity is a prefix
}

func (s *source) UnmarshalText(t []byte) error {
	written := string(t)
	if strings.Contains(written, "://") {
		s.identity, s.wildcard = strings.CutSuffix(written, "*")
		if strings.Contains(s.identity, "*") || s.wildcard && !strings.HasSuffix(s.identity, "/") {
			return errors.New("a wildcard must be the last whole segment, as in spiffe://cluster.local/ns/shop/*")
		}
		return nil
	}
	if addr, err := netip.ParseAddr(written); err == nil {
		s.addresses = netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen())
	} else if s.addresses, err = netip.ParsePrefix(written); err != nil {
		return errors.New("write a range such as 10.4.0.0/24, or an identity such as spiffe://cluster.local/ns/shop/*")
	}
	// Callers' addresses are compared as IPv4 even where they are written as IPv6.
	const mappedBits = 96
	if r := s.addresses; r.Addr().Is4In6() && r.Bits() >= mappedBits {
		s.addresses = netip.PrefixFrom(r.Addr().Unmap(), r.Bits()-mappedBits)
	}
	return nil
}

// reads is the attribute that s is compared with.
func (s source) reads() Attribute {
	if s.identity != "" {
		return Identity
	}
	return Address
}

func (s source) matches(req *Request) bool {
	if s.identity == "" {
		return s.addresses.Contains(req.Address)
	}
	return req.Identity == s.identity || s.wildcard && strings.HasPrefix(req.Identity, s.identity)
}

func (s source) covers(other source) bool {
	if s.identity == "" {
		return s.addresses.Overlaps(other.addresses) && s.addresses.Bits() <= other.addresses.Bits()
	}
	return s == other || s.wildcard && strings.HasPrefix(other.identity, s.identity)
}
