package deploy

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/harm"
	"plimsoll/test/rig"
	"plimsoll/test/scenario"
)

func startService(t *testing.T) *rig.Service {
	service, err := rig.StartService(rig.ServiceOptions{})
	require.NoError(t, err)
	t.Cleanup(service.Stop)
	return service
}

// through puts a real Envoy and the service around the server at addr.
func through(t *testing.T, addr string) *scenario.Target {
	service := startService(t)
	envoy, err := rig.StartEnvoy(rig.EnvoyOptions{Processor: addr, Service: service.Addr})
	rig.Check(t, err)
	t.Cleanup(envoy.Stop)
	return scenario.Local(t, envoy, service)
}

// bearer is a token that the platforms in testdata accept.
func bearer(org string) string {
	encode := base64.RawURLEncoding.EncodeToString
	text := encode([]byte(`{"alg":"HS256"}`)) + "." + encode([]byte(`{"iss":"issuer.test","sub":"a","org":"`+org+`"}`))
	signature := hmac.New(sha256.New, []byte("test"))
	signature.Write([]byte(text))
	return "Bearer " + text + "." + encode(signature.Sum(nil))
}

// A setUp is one way to put Plimsoll on a platform. Each platform has authentication, a DENY rule and retries.
type setUp struct {
	install func(t *testing.T, policy string) (manifests string)
	// translate is the control plane. With no manifests, it gives the platform without Plimsoll.
	translate func(t *testing.T, manifests string) dump
	// serve is nil for the module.
	serve func(t *testing.T, manifests string) *rig.Server
	// policies are those that it takes, besides the ones that every set-up does.
	policies []string
}

// byAddress names the policies that only a gateway can have.
var byAddress = []string{"trust", "routes"}

const serviceIdentity = "spiffe://cluster.local/ns/shop/sa/service"

// start runs the manifests in front of a service.
func (s setUp) start(t *testing.T, manifests, service string) proxyRun {
	mesh := rig.NewAuthority(t)
	p := pod{service: service, secrets: func(string) rig.Credentials { return mesh.Issue(serviceIdentity) }}
	if s.serve != nil && manifests != "" {
		p.server = s.serve(t, manifests)
	}
	return s.translate(t, manifests).run(p)
}

func authenticated(t *testing.T, proxy proxyRun, service *rig.Service) *scenario.Target {
	target := scenario.Local(t, proxy.Envoy, service)
	target.Header.Set("Authorization", bearer("a"))
	return target
}

// get takes headers as names and values.
func get(t *testing.T, url string, headers ...string) (status int) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	require.NoError(t, err)
	resp.Body.Close()
	return resp.StatusCode
}

// strangers gives the status for each caller that the platform should refuse. Istio denies by address, and Envoy Gateway by a header.
func strangers(t *testing.T, url string) []int {
	forged := get(t, url, "Authorization", bearer("a")+"x")
	denied := get(t, url, "Authorization", bearer("a"), "X-Forwarded-For", "198.51.100.7", "X-Caller", "denied")
	return []int{forged, denied}
}

var refusals = []int{http.StatusUnauthorized, http.StatusForbidden}

// fill takes a slot for the tenant "a" until the test ends.
func fill(t *testing.T, url string, service *rig.Service) {
	gate := service.NewGate(rig.BeforeHeaders)
	t.Cleanup(gate.Open)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	req.Header = http.Header{"Authorization": {bearer("a")}, rig.GateHeader: {gate.Name}}
	go func() {
		if resp, err := new(http.Transport).RoundTrip(req); err == nil {
			resp.Body.Close()
		}
	}()
	require.NoError(t, rig.Poll(func() error {
		if gate.Arrived() == 0 {
			return assert.AnError
		}
		return nil
	}))
}

const oneSlot = "{watch_bodies: false, pools: {default: {requests: 1, queue: {size: 0}}}}"

func (s setUp) test(t *testing.T) {
	t.Parallel()
	for _, name := range append([]string{"empty", "headers", "one caller", "api.yaml", "long waits"}, s.policies...) {
		t.Run("check passes "+name, func(t *testing.T) {
			report, err := s.check(t, s.install(t, policies(t)[name]))
			require.NoError(t, err)
			assert.NotContains(t, report, "uncovered")
		})
	}
	t.Run("waiters' windows are small, and a dead replica is noticed", func(t *testing.T) {
		d := s.translate(t, s.install(t, oneSlot))
		for _, manager := range having(d.tree, "httpFilters") {
			if len(find(manager, isOurFilter)) > 0 {
				assert.LessOrEqual(t, at(manager, "http2ProtocolOptions", "initialStreamWindowSize"), 1<<20)
			}
		}
		for _, filter := range having(find(d.tree, isOurFilter), "envoyGrpc") {
			cluster := find(d.tree, func(o object) bool {
				return o["name"] == at(filter, "envoyGrpc", "clusterName") && o["connectTimeout"] != nil
			})
			assert.NotEmpty(t, having(cluster, "grpcHealthCheck"))
			assert.NotEmpty(t, having(cluster, "connectionKeepalive"))
		}
	})
	t.Run("slots and caps hold", func(t *testing.T) {
		service := startService(t)
		authenticated(t, s.start(t, s.install(t, scenario.Policy), service.Addr), service).Run()
	})
	t.Run("strangers are refused as before, and take no room", func(t *testing.T) {
		service := startService(t)
		require.Equal(t, refusals, strangers(t, s.start(t, "", service.Addr).URL()))
		url := s.start(t, s.install(t, oneSlot), service.Addr).URL()
		fill(t, url, service)
		assert.Equal(t, refusals, strangers(t, url))
		status := get(t, url, "Authorization", bearer("a"))
		assert.Equal(t, http.StatusServiceUnavailable, status)
	})
	// The module ignores watch_bodies. The server's watching stops retries, so it is compared where none are needed.
	for _, watch := range []bool{false, true} {
		t.Run(fmt.Sprint("requests are as without it, watch_bodies=", watch), func(t *testing.T) {
			trial := harm.Trial{Authorization: bearer("a"), FailsOnce: !watch}
			run := func(manifests string) map[string]string {
				return trial.Run(t, func(service string) string { return s.start(t, manifests, service).Addr })
			}
			manifests := s.install(t, fmt.Sprintf("{watch_bodies: %t, pools: {default: {requests: 32, bytes: 4MiB, max_body: 512KiB}}}", watch))
			if watch && s.serve != nil && strings.Contains(manifests, "kind: EnvoyExtensionPolicy") {
				_, err := s.check(t, manifests)
				require.ErrorContains(t, err, "altered-body", "Envoy Gateway cannot make a route with retries safe for watching")
				return
			}
			without, with := run(""), run(manifests)
			for shape := range without {
				assert.Equal(t, without[shape], with[shape], shape)
			}
		})
	}
}

func (s setUp) check(t *testing.T, manifests string) (report string, _ error) {
	d, args := s.translate(t, manifests), []string{"check"}
	if s.serve != nil {
		args = append(args, "--policy", file(t, mountedPolicy(t, manifests)))
	}
	program, err := rig.Program()
	require.NoError(t, err)
	return rig.Output(string(d.json(d.tree)), program, append(args, "-")...)
}

// assertReadsClaims needs Envoy's own verdict on a token to reach the policy.
func (s setUp) assertReadsClaims(t *testing.T) {
	service := startService(t)
	url := s.start(t, s.install(t, "{watch_bodies: false, tenant: {claim: org}, pools: {default: {requests: 2, tenant_max: 50, queue: {size: 0}}}}"), service.Addr).URL()
	fill(t, url, service)
	for org, want := range map[string]int{"a": http.StatusServiceUnavailable, "b": http.StatusOK} {
		status := get(t, url, "Authorization", bearer(org))
		assert.Equal(t, want, status, org)
	}
}
