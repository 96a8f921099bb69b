package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"

	"plimsoll/test/rig"
)

const (
	sourceAddress = "source.address"
	peerIdentity  = "connection.uri_san_peer_certificate"
)

func trusting(callers string) rig.ServerOptions {
	return policy("priority: {header: x-priority, trust: [" + callers + "]}")
}

func TestOnlyATrustedAddressMayRise(t *testing.T) {
	onEveryEnvoy(t, trusting("127.0.0.0/8"), func(t *testing.T, s *stack) {
		assert.Equal(t, "default critical", s.classOf(withPriority("critical")))

		s.reload(trusting("192.0.2.0/24"))
		assert.Equal(t, "default normal", s.classOf(withPriority("critical")))
		assert.Equal(t, "default low", s.classOf(withPriority("low")), "anyone may step back")
		for _, name := range []string{"X-Forwarded-For", "X-Envoy-External-Address", sourceAddress} {
			r := request{headers: headers{"X-Priority": "critical", name: "192.0.2.1"}}
			assert.Equal(t, "default normal", s.classOf(r), name)
		}
	}, rig.Attributes(sourceAddress), func(c *rig.Config) { c.Filter.ForwardRules = nil })
}

func TestMissingAttributeMeansUntrustedAndIsLoggedOnce(t *testing.T) {
	onEveryEnvoy(t, trusting("127.0.0.0/8"), func(t *testing.T, s *stack) {
		for range 3 {
			assert.Equal(t, "default normal", s.classOf(withPriority("critical")))
		}
		assert.Equal(t, 1, strings.Count(s.Server.Log(), "Envoy did not send an attribute"))
		assert.Contains(t, s.Server.Log(), "attribute="+sourceAddress)
	})
}

const (
	shopCart    = "spiffe://cluster.local/ns/shop/sa/cart"
	shopBilling = "spiffe://cluster.local/ns/shop/sa/billing"
)

func TestOnlyATrustedIdentityMayRise(t *testing.T) {
	ca := rig.NewAuthority(t)
	onEveryEnvoy(t, trusting("'spiffe://cluster.local/ns/shop/*'"), func(t *testing.T, s *stack) {
		r := request{headers: headers{"X-Priority": "critical", "X-Forwarded-Client-Cert": "URI=" + shopCart}}
		for identity, want := range map[string]string{
			shopCart: "default critical",
			"spiffe://cluster.local/ns/shopping/sa/cart": "default normal",
			"spiffe://other.test/ns/shop/sa/cart":        "default normal",
			"":                                           "default normal",
		} {
			assert.Equal(t, want, s.as(ca, identity).classOf(r), identity)
		}
	}, mutualTLS(t, ca), rig.Forward("x-forwarded-client-cert"))
}

func TestIdentityCanPickARuleAndATenant(t *testing.T) {
	ca := rig.NewAuthority(t)
	server := pool(halfEach, "tenant: {from: identity}", "rules: [{match: {path: /sync, source: '"+shopBilling+"'}, exempt: true}]")
	onLatestEnvoy(t, server, func(t *testing.T, s *stack) {
		cart, billing := s.as(ca, shopCart), s.as(ca, shopBilling)
		assert.Equal(t, exempt, billing.classOf(request{path: "/sync"}))
		assert.Equal(t, "default normal", cart.classOf(request{path: "/sync"}))

		h := cart.hold(1, request{})
		cart.requireFull()
		s.requireServed(billing.do(request{}))
		s.finish(h)
	}, mutualTLS(t, ca))
}

func TestClaimsComeOnlyFromAVerifiedToken(t *testing.T) {
	server := policy("priority: {claim: plan, map: {enterprise: high}}")
	onEveryEnvoy(t, server, func(t *testing.T, s *stack) {
		for claims, want := range map[string]string{
			`{"plan": "enterprise"}`: "default high",
			`{"plan": "low"}`:        "default low",
			`{"plan": "unheard-of"}`: "default normal",
			`{"plan": {"a": 1}}`:     "default normal",
			`{"sub": "critical"}`:    "default normal",
		} {
			assert.Equal(t, want, s.classOf(withClaims(claims)), claims)
		}
		assert.Equal(t, "default normal", s.classOf(withToken(`{"plan": "critical"}`, "another key")))
		assert.Equal(t, "default normal", s.classOf(request{headers: headers{"Plan": "critical", "X-Priority": "critical"}}))
	}, verifyJWTs(t), rig.Forward("plan", "authorization"))
}

func TestClaimNamesTheTenant(t *testing.T) {
	onEveryEnvoy(t, pool(halfEach, "tenant: {claim: org}"), func(_ *testing.T, s *stack) {
		h := s.hold(1, withClaims(`{"org": "acme", "sub": "ann"}`))
		s.requireShed(s.do(withClaims(`{"org": "acme", "sub": "bob"}`)), "queue_full")
		s.requireServed(s.do(withClaims(`{"org": "globex", "sub": "ann"}`)))
		s.finish(h)
	}, verifyJWTs(t))
}

const signingKey = "a key that only these tests believe"

func encode(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }

func withClaims(claims string) request { return withToken(claims, signingKey) }

func withToken(claims, key string) request {
	signed := encode(`{"alg": "HS256"}`) + "." + encode(claims)
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(signed))
	return request{headers: headers{"Authorization": "Bearer " + signed + "." + encode(string(mac.Sum(nil)))}}
}

// verifyJWTs puts Envoy's own filter first. It lets a bad token by, so that the test sees what that earns.
func verifyJWTs(t *testing.T) rig.Edit {
	const name = "envoy.filters.http.jwt_authn"
	config, err := anypb.New(&jwtv3.JwtAuthentication{
		Providers: map[string]*jwtv3.JwtProvider{"test": {
			PayloadInMetadata: "verified",
			JwksSourceSpecifier: &jwtv3.JwtProvider_LocalJwks{
				LocalJwks: inline(`{"keys": [{"kty": "oct", "alg": "HS256", "k": "` + encode(signingKey) + `"}]}`),
			},
		}},
		Rules: []*jwtv3.RequirementRule{{
			Match: &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}},
			RequirementType: &jwtv3.RequirementRule_Requires{Requires: &jwtv3.JwtRequirement{
				RequiresType: &jwtv3.JwtRequirement_AllowMissingOrFailed{AllowMissingOrFailed: &emptypb.Empty{}},
			}},
		}},
	})
	require.NoError(t, err)
	return func(c *rig.Config) {
		filter := &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: config}}
		c.Manager.HttpFilters = slices.Insert(c.Manager.HttpFilters, 0, filter)
		c.Filter.MetadataOptions.ForwardingNamespaces = &extprocv3.MetadataOptions_MetadataNamespaces{Untyped: []string{name}}
	}
}

func inline(text string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: text}}
}

// mutualTLS has Envoy verify any certificate that a caller shows, and send on its identity.
func mutualTLS(t *testing.T, a *rig.Authority) rig.Edit {
	socket := tlsSocket(t, &tlsv3.DownstreamTlsContext{CommonTlsContext: loopback(a).forEnvoy()})
	return func(c *rig.Config) {
		c.Listener().FilterChains[0].TransportSocket = socket
		rig.Attributes(peerIdentity)(c)
	}
}

// as returns a view of s for a caller with this identity, or with no certificate if it is empty.
func (s *stack) as(a *rig.Authority, identity string) *stack {
	return s.dialingWith((&tls.Dialer{Config: a.Client(identity)}).DialContext)
}
