package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"plimsoll/internal/envoyconf"
	"plimsoll/internal/policy"
)

type generateCommand struct {
	Envoy   generateEnvoy   `cmd:"" help:"Print a whole Envoy bootstrap that suits a policy."`
	Istio   generateIstio   `cmd:"" help:"Print an Istio EnvoyFilter that suits a policy."`
	Gateway generateGateway `cmd:"" help:"Print an Envoy Gateway EnvoyExtensionPolicy that suits a policy."`
}

type generateFlags struct {
	policyFlag
	tlsFlags
	moduleFlags
	Address    string `placeholder:"HOST:PORT" help:"Where the server is: HOST:PORT or unix:PATH (default 127.0.0.1:9002). For gateway, SERVICE[.NAMESPACE]:PORT (default NAME:9002)."`
	Name       string `default:"plimsoll" help:"The name of the filter, its cluster and the resource."`
	FailClosed bool   `help:"Fail requests while the server is down, rather than let them through uncounted."`
}

type windowFlag struct {
	StreamWindow policy.Size `placeholder:"SIZE" help:"HTTP/2's stream window, which is also the most of a body that Envoy buffers (default 256KiB; for istio, 1MiB)."`
}

type namespaceFlag struct {
	Namespace string `placeholder:"NAME" help:"The resource's namespace. Without one, kubectl chooses."`
}

// The server reads PLIMSOLL_TLS_* and PLIMSOLL_ADMIN, so the flags below use other environment variables.
type tlsFlags struct {
	TLSCA   string `name:"tls-ca" placeholder:"CA" env:"PLIMSOLL_PROXY_TLS_CA" help:"Call the server over TLS, and trust this CA. For envoy a file; otherwise a Secret that has ca.crt."`
	TLSName string `placeholder:"NAME" env:"PLIMSOLL_PROXY_TLS_NAME" help:"The name in the server's certificate (default the host of --address)."`
}

type moduleFlags struct {
	Module string `placeholder:"PATH" help:"Have the proxy load this libplimsoll.so, in place of calling a server."`
	Admin  string `placeholder:"HOST:PORT" env:"PLIMSOLL_MODULE_ADMIN" help:"Where the module serves metrics and the status page (default 127.0.0.1:9090 for envoy, otherwise port 19090). An Istio sidecar lets Prometheus reach /metrics there, for a server too."`
}

// A generator writes the configuration for a policy, with the options that the flags gave.
type generator func(*policy.Policy) (string, error)

// newGenerator adds the flags that every platform shares to o.
func (f *generateFlags) newGenerator(write func(*policy.Policy, envoyconf.Options) (string, error), o envoyconf.Options) generator {
	o.Address, o.Name, o.FailClosed, o.Admin = f.Address, f.Name, f.FailClosed, f.Admin
	o.TLS.CA, o.TLS.ServerName, o.Module.Library = cmp.Or(o.TLS.CA, f.TLSCA), f.TLSName, cmp.Or(o.Module.Library, f.Module)
	return func(p *policy.Policy) (string, error) { return write(p, o) }
}

// validate tries the flags on the default policy. It runs while they are parsed, so that a bad one counts
// as wrong usage. ErrWatchingNotChosen is about the policy and not the flags, so it is ignored here.
func (g generator) validate() error {
	if _, err := g(policy.Default()); !errors.Is(err, envoyconf.ErrWatchingNotChosen) {
		return err
	}
	return nil
}

func (g generator) print(policyFile string) error {
	p, err := policy.Load(policyFile)
	if err != nil {
		return err
	}
	text, err := g(p)
	if err == nil {
		_, err = fmt.Print(text)
	}
	return err
}

type generateEnvoy struct {
	generateFlags
	windowFlag
	// PLIMSOLL_LISTEN is the server's own address.
	Listen       string        `default:"127.0.0.1:10000" env:"PLIMSOLL_ENVOY_LISTEN" help:"Where Envoy listens for clients."`
	Service      string        `default:"127.0.0.1:8080" help:"The service to protect."`
	EnvoyAdmin   string        `default:"127.0.0.1:9901" help:"Where Envoy serves its own admin pages."`
	RouteTimeout time.Duration `default:"0s" help:"The longest that a whole HTTP response may take. 0s is no limit."`
	TLSCert      string        `placeholder:"FILE" env:"PLIMSOLL_PROXY_TLS_CERT" help:"Envoy's certificate, for mutual TLS."`
	TLSKey       string        `placeholder:"FILE" env:"PLIMSOLL_PROXY_TLS_KEY" help:"That certificate's key."`
}

func (c *generateEnvoy) generator() generator {
	return c.newGenerator(envoyconf.Envoy, envoyconf.Options{
		Listen: c.Listen, Service: c.Service, EnvoyAdmin: c.EnvoyAdmin, RouteTimeout: c.RouteTimeout, StreamWindow: int64(c.StreamWindow),
		Module: envoyconf.Module{Library: absolute(c.Module), PolicyFile: absolute(c.Policy)},
		TLS:    envoyconf.TLS{CA: absolute(c.TLSCA), Cert: absolute(c.TLSCert), Key: absolute(c.TLSKey)},
	})
}

// absolute is for a path that Envoy will open, since Envoy may run in another directory.
func absolute(path string) string {
	if whole, err := filepath.Abs(path); err == nil && path != "" {
		return whole
	}
	return path
}

func (c *generateEnvoy) Validate() error {
	if c.Admin != "" && c.Module == "" {
		return errors.New("--admin is for --module; for Envoy's own admin pages, use --envoy-admin")
	}
	return c.generator().validate()
}

func (c *generateEnvoy) Run() error {
	if info, err := os.Stat(c.Policy); c.Module != "" && err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("--policy: Envoy will read %s itself, so it must be a file", c.Policy)
	}
	return c.generator().print(c.Policy)
}

type generateIstio struct {
	generateFlags
	namespaceFlag
	windowFlag
	Selector     map[string]string `mapsep:"," placeholder:"KEY=VALUE" help:"Labels of the pods to patch. Without any, the whole namespace."`
	Context      string            `enum:"sidecar,gateway" default:"sidecar" help:"What to patch: sidecar (its inbound side) or gateway."`
	TLSCert      string            `placeholder:"SECRET" env:"PLIMSOLL_PROXY_TLS_CERT" help:"A Secret with the proxy's certificate and key, for mutual TLS."`
	MeshIdentity string            `placeholder:"URI" help:"Call a server that is in the mesh with Istio's mutual TLS, and require this SPIFFE identity of it."`
}

func (c *generateIstio) generator() generator {
	return c.newGenerator(envoyconf.Istio, envoyconf.Options{
		Namespace: c.Namespace, Selector: c.Selector, AtGateway: c.Context == "gateway", StreamWindow: int64(c.StreamWindow),
		TLS: envoyconf.TLS{Cert: c.TLSCert, MeshIdentity: c.MeshIdentity},
	})
}

func (c *generateIstio) Validate() error { return c.generator().validate() }
func (c *generateIstio) Run() error      { return c.generator().print(c.Policy) }

type generateGateway struct {
	generateFlags
	namespaceFlag
	Gateway string `default:"eg" help:"The Gateway to attach to, in the same namespace."`
}

func (c *generateGateway) generator() generator {
	return c.newGenerator(envoyconf.Gateway, envoyconf.Options{Namespace: c.Namespace, Gateway: c.Gateway})
}

func (c *generateGateway) Validate() error {
	if c.Admin != "" && c.Module == "" {
		return errors.New("--admin is for --module")
	}
	return c.generator().validate()
}

func (c *generateGateway) Run() error { return c.generator().print(c.Policy) }
