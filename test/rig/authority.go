package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// An Authority signs certificates.
type Authority struct {
	t    *testing.T
	own  *x509.Certificate
	key  *ecdsa.PrivateKey
	text string
}

// Credentials are a certificate, its key and its authority's certificate, in PEM form.
type Credentials struct{ Cert, Key, CA string }

// NewAuthority makes a self-signed one.
func NewAuthority(t *testing.T) *Authority {
	a := &Authority{t: t, key: newKey(t), own: &x509.Certificate{
		Subject: pkix.Name{CommonName: "authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}}
	a.text = a.sign(a.own, a.key)
	return a
}

func newKey(t *testing.T) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	return key
}

func (a *Authority) sign(template *x509.Certificate, key *ecdsa.PrivateKey) string {
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, a.own, key.Public(), a.key)
	require.NoError(a.t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// Issue makes a certificate for an IP address, a URI or a DNS name.
func (a *Authority) Issue(name string) Credentials {
	template, key := &x509.Certificate{}, newKey(a.t)
	if ip := net.ParseIP(name); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else if uri, err := url.Parse(name); err == nil && strings.Contains(name, "://") {
		template.URIs = []*url.URL{uri}
	} else {
		template.DNSNames = []string{name}
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(a.t, err)
	return Credentials{a.sign(template, key), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})), a.text}
}

// Client trusts this authority, and shows a certificate for the identity unless that is empty.
func (a *Authority) Client(identity string) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM([]byte(a.text))
	if identity != "" {
		own := a.Issue(identity)
		pair, err := tls.X509KeyPair([]byte(own.Cert), []byte(own.Key))
		require.NoError(a.t, err)
		config.Certificates = []tls.Certificate{pair}
	}
	return config
}
