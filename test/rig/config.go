package rig

import (
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"strings"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	modulesv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/dynamic_modules/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"plimsoll/internal/envoyconf"
	"plimsoll/internal/policy"

	// The other types that the shipped file names.
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/stream/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/set_filter_state/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
)

// A Config is the shipped envoy.yaml with its nested messages unpacked for editing.
type Config struct {
	Bootstrap *bootstrapv3.Bootstrap
	Manager   *hcmv3.HttpConnectionManager
	Filter    *extprocv3.ExternalProcessor // nil removes the filter
	// Module is nil unless Envoy loads the module. Filter then stands for nothing, and an edit
	// may change only what it forwards, since the module sees everything.
	Module *modulesv3.DynamicModuleFilter

	packedManager, packedFilter *anypb.Any
}

// An Edit changes the configuration before Envoy starts.
type Edit func(*Config)

// Forward adds to the headers that Envoy shows the processor.
func Forward(headers ...string) Edit {
	return func(c *Config) {
		allowed := c.Filter.GetForwardRules().GetAllowedHeaders()
		for _, name := range headers {
			allowed.Patterns = append(allowed.Patterns, &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: name}})
		}
	}
}

// Attributes adds to the attributes that Envoy sends with a request's headers.
func Attributes(names ...string) Edit {
	return func(c *Config) { c.Filter.RequestAttributes = append(c.Filter.RequestAttributes, names...) }
}

// Listener returns the one listener.
func (c *Config) Listener() *listenerv3.Listener {
	return c.Bootstrap.GetStaticResources().GetListeners()[0]
}

// Host returns the one virtual host.
func (c *Config) Host() *routev3.VirtualHost {
	return c.Manager.GetRouteConfig().GetVirtualHosts()[0]
}

// Route returns the named route, or nil.
func (c *Config) Route(name string) *routev3.Route { return named(c.Host().GetRoutes(), name) }

// Cluster returns the named cluster, or nil.
func (c *Config) Cluster(name string) *clusterv3.Cluster {
	return named(c.Bootstrap.GetStaticResources().GetClusters(), name)
}

func named[T interface{ GetName() string }](list []T, name string) (none T) {
	for _, item := range list {
		if item.GetName() == name {
			return item
		}
	}
	return none
}

func bootstrap(opts EnvoyOptions) (string, error) {
	if m := opts.Module; m != nil {
		p, err := policy.Load(m.PolicyFile)
		if err != nil {
			p = policy.Default() // so that the module's own refusal can be seen
		}
		return envoyconf.Envoy(p, envoyconf.Options{Module: envoyconf.Module{Library: m.Library, PolicyFile: m.PolicyFile}, Admin: m.Admin})
	}
	if opts.Policy == "" {
		return Shipped("envoy.yaml")
	}
	p, err := policy.Parse("policy", []byte(opts.Policy))
	if err != nil {
		return "", err
	}
	return envoyconf.Envoy(p, envoyconf.Options{})
}

func usualFilter() *extprocv3.ExternalProcessor {
	return envoyconf.Filter(policy.Default(), envoyconf.Options{})
}

func loadConfig(opts EnvoyOptions) (*Config, error) {
	text, err := bootstrap(opts)
	if err != nil {
		return nil, err
	}
	var tree map[string]any
	if err := yaml.Unmarshal([]byte(text), &tree); err != nil {
		return nil, err
	}
	asJSON, err := json.Marshal(tree)
	if err != nil {
		return nil, err
	}
	c := &Config{
		Bootstrap: &bootstrapv3.Bootstrap{},
		Manager:   &hcmv3.HttpConnectionManager{},
		Filter:    &extprocv3.ExternalProcessor{},
	}
	if err := protojson.Unmarshal(asJSON, c.Bootstrap); err != nil {
		return nil, err
	}
	c.packedManager = c.Listener().GetFilterChains()[0].GetFilters()[0].GetTypedConfig()
	if err := c.packedManager.UnmarshalTo(c.Manager); err != nil {
		return nil, err
	}
	c.packedFilter = named(c.Manager.GetHttpFilters(), "plimsoll").GetTypedConfig()
	if opts.Module != nil {
		c.Filter, c.Module = usualFilter(), &modulesv3.DynamicModuleFilter{}
		return c, c.packedFilter.UnmarshalTo(c.Module)
	}
	return c, c.packedFilter.UnmarshalTo(c.Filter)
}

// readdress puts in the addresses of opts, leaving no shipped one behind.
func (c *Config) readdress(opts EnvoyOptions) error {
	errs := []error{
		setAddress(c.Bootstrap.GetAdmin().GetAddress(), opts.Admin),
		setAddress(c.Listener().GetAddress(), opts.Addr),
	}
	for name, addr := range map[string]string{"plimsoll": opts.Processor, "service": opts.Service, "service_grpc": opts.Service} {
		assignment := c.Cluster(name).GetLoadAssignment()
		if assignment == nil {
			continue // the module has no cluster
		}
		if addr == "" {
			assignment.Endpoints = nil
			continue
		}
		errs = append(errs, setAddress(assignment.GetEndpoints()[0].GetLbEndpoints()[0].GetEndpoint().GetAddress(), addr))
	}
	return errors.Join(errs...)
}

func setAddress(dst *corev3.Address, addr string) error {
	if path, ok := strings.CutPrefix(addr, "unix:"); ok {
		dst.Address = &corev3.Address_Pipe{Pipe: &corev3.Pipe{Path: path}}
		return nil
	}
	parsed, err := netip.ParseAddrPort(addr)
	if err != nil {
		return err
	}
	dst.Address = &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address:       parsed.Addr().String(),
		PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(parsed.Port())},
	}}
	return nil
}

// Pack puts the edited messages back into the Bootstrap.
func (c *Config) Pack() (err error) {
	switch {
	case c.Filter == nil:
		c.Manager.HttpFilters = slices.DeleteFunc(c.Manager.HttpFilters, func(f *hcmv3.HttpFilter) bool {
			return f.GetTypedConfig() == c.packedFilter
		})
	case c.Module == nil:
		err = c.packedFilter.MarshalFrom(c.Filter)
	default:
		want := usualFilter()
		want.ForwardRules, want.RequestAttributes, want.MetadataOptions = c.Filter.GetForwardRules(), c.Filter.GetRequestAttributes(), c.Filter.GetMetadataOptions()
		if !proto.Equal(want, c.Filter) {
			return errors.New("an edit changes a setting of ext_proc, which the module does not have")
		}
		err = c.packedFilter.MarshalFrom(c.Module)
	}
	return errors.Join(err, c.packedManager.MarshalFrom(c.Manager))
}
