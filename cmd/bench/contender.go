package main

import (
	"net"
	"os"
	"slices"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"plimsoll/test/rig"

	// The filters that the peers name.
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/adaptive_concurrency/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
)

// A contender is one thing to put in the filter's place, and the load that it gets.
type contender struct {
	name string
	// start runs whatever goes beside Envoy, and says how Envoy reaches it.
	start func(*entrant, *rig.EnvoyOptions) error
	load  load
}

func noFilter(l load) contender {
	return contender{"no filter", func(*entrant, *rig.EnvoyOptions) error { return nil }, l}
}

func envoysOwn(name, typedConfig string, l load) contender {
	return contender{name, func(_ *entrant, opts *rig.EnvoyOptions) error {
		filter := &hcmv3.HttpFilter{}
		opts.Edits = append(opts.Edits, func(c *rig.Config) { c.Manager.HttpFilters = slices.Insert(c.Manager.HttpFilters, 0, filter) })
		return protojson.Unmarshal([]byte(`{"name": "peer", "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.`+typedConfig+`}}`), filter)
	}, l}
}

func lua(l load) contender {
	return envoysOwn("Lua, reading one header", `lua.v3.Lua",
		"default_source_code": {"inline_string": "function envoy_on_request(r) r:headers():get('x-priority') end"}`, l)
}

func adaptiveConcurrency(l load) contender {
	return envoysOwn("adaptive_concurrency", `adaptive_concurrency.v3.AdaptiveConcurrency", "gradient_controller_config": {
		"concurrency_limit_params": {"concurrency_update_interval": "0.1s"}, "min_rtt_calc_params": {"interval": "30s", "min_concurrency": 100}}`, l)
}

func stockContender(l load) contender { return stockWith("stock server", l) }

// tunedStock has about the runtime settings that Plimsoll's server gives itself.
func tunedStock(l load) contender {
	return stockWith("stock server, tuned", l, "GOMAXPROCS=1", "GOGC=500")
}

func stockWith(name string, l load, env ...string) contender {
	return contender{name, func(e *entrant, opts *rig.EnvoyOptions) (err error) {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		if opts.Processor, err = rig.FreeAddr(); err != nil {
			return err
		}
		if e.server, err = rig.StartProcess(env, self, "-stock", opts.Processor); err != nil {
			return err
		}
		return rig.Poll(func() error {
			conn, err := net.Dial("tcp", opts.Processor)
			if err == nil {
				conn.Close()
			}
			return err
		})
	}, l}
}

func plimsoll(name string, server rig.ServerOptions, l load) contender {
	return contender{name, func(e *entrant, opts *rig.EnvoyOptions) (err error) {
		if e.plimsoll, err = rig.StartServer(server); err != nil {
			return err
		}
		e.server, opts.Env = e.plimsoll.Process, server.Env
		opts.Policy = server.Policy // for the configuration that generate gives it
		e.plimsoll.Attach(opts)
		return nil
	}, l}
}

// bothFronts is the server and the module with one policy. The suffix is added to their names.
func bothFronts(suffix, policy string, l load) []contender {
	return []contender{
		plimsoll("server"+suffix, rig.ServerOptions{Policy: policy}, l),
		plimsoll("module"+suffix, rig.ServerOptions{Policy: policy, Module: true}, l),
	}
}

// moduleIndex is the module's index in what besideStock returns.
const moduleIndex = 3

// besideStock is the usual contenders: no filter, the stock server, Plimsoll's server and its module.
func besideStock(policy string, l load) []contender {
	return append([]contender{noFilter(l), stockContender(l)}, bothFronts("", policy, l)...)
}
