package e2e

import (
	"net/http"
	"path/filepath"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"plimsoll/test/rig"
)

// credentials are a loopback certificate, its key and its authority, in PEM form.
type credentials struct{ cert, key, ca string }

func loopback(a *rig.Authority) credentials {
	issued := a.Issue("127.0.0.1")
	return credentials{issued.Cert, issued.Key, issued.CA}
}

func (c credentials) forEnvoy() *tlsv3.CommonTlsContext {
	common := &tlsv3.CommonTlsContext{ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{
		ValidationContext: &tlsv3.CertificateValidationContext{TrustedCa: inline(c.ca)},
	}}
	if c.cert != "" {
		common.TlsCertificates = []*tlsv3.TlsCertificate{{CertificateChain: inline(c.cert), PrivateKey: inline(c.key)}}
	}
	return common
}

func tlsSocket(t *testing.T, context proto.Message) *corev3.TransportSocket {
	config, err := anypb.New(context)
	require.NoError(t, err)
	return &corev3.TransportSocket{Name: "envoy.transport_sockets.tls", ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: config}}
}

func (c credentials) write(t *testing.T, dir string) {
	for name, text := range map[string]string{"cert": c.cert, "key": c.key, "ca": c.ca} {
		require.NoError(t, overwrite(filepath.Join(dir, name), text))
	}
}

// accepts reports whether a new Envoy with these credentials gets a verdict.
func (s *stack) accepts(c credentials) bool {
	envoy, err := rig.StartEnvoy(rig.EnvoyOptions{Version: s.Version, Processor: s.Server.Addr, Service: s.Service.Addr, Edits: []rig.Edit{func(config *rig.Config) {
		config.Filter.FailureModeAllow = false
		config.Cluster("plimsoll").TransportSocket = tlsSocket(s.t, &tlsv3.UpstreamTlsContext{CommonTlsContext: c.forEnvoy()})
	}}})
	require.NoError(s.t, err)
	defer envoy.Stop()
	view := *s
	view.Stack = &rig.Stack{Envoy: envoy}
	return view.do(request{}).status == http.StatusOK
}

func withTLS(dir string, files ...string) rig.ServerOptions {
	var flags []string
	for _, name := range files {
		flags = append(flags, "--tls-"+name, filepath.Join(dir, name))
	}
	return withFlags(pool(""), flags...)
}

func TestTLS(t *testing.T) {
	dir, server := t.TempDir(), loopback(rig.NewAuthority(t))
	server.write(t, dir)
	onEveryEnvoy(t, withTLS(dir, "cert", "key"), func(t *testing.T, s *stack) {
		assert.True(t, s.accepts(credentials{ca: server.ca}))
	})
}

func TestMutualTLSReloadsAndKeepsTheOldFilesWhenTheNewAreBad(t *testing.T) {
	const failed = "plimsoll_tls_reload_failed"
	dir, old, next := t.TempDir(), loopback(rig.NewAuthority(t)), loopback(rig.NewAuthority(t))
	old.write(t, dir)
	onLatestEnvoy(t, withTLS(dir, "cert", "key", "ca"), func(t *testing.T, s *stack) {
		assert.False(t, s.accepts(credentials{ca: old.ca}), "no certificate")
		assert.False(t, s.accepts(credentials{next.cert, next.key, old.ca}), "another authority's")

		credentials{next.cert, old.key, next.ca}.write(t, dir)
		s.awaitMetric(failed, 1)
		openTab(t, "http://"+s.Server.Admin+"/").awaitText("The TLS files are bad")
		assert.True(t, s.accepts(old))

		next.write(t, dir)
		s.awaitMetric(failed, 0)
		assert.True(t, s.accepts(next))
		assert.False(t, s.accepts(credentials{old.cert, old.key, next.ca}), "the old authority's")
	})
}
