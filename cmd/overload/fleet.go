package main

import (
	"errors"
	"fmt"
	"net/netip"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"

	"plimsoll/test/rig"
)

// twoReplicas is two servers that share a store, behind one Envoy that asks each in turn.
func twoReplicas(name, policy string) contender {
	return contender{name: name, start: func(service string) (_ front, err error) {
		fleet := &rig.Fleet{}
		stop := func() (err error) {
			for _, r := range fleet.Replicas {
				err = errors.Join(err, r.Stop())
			}
			fleet.Store.Stop()
			return err
		}
		if fleet.Store, err = rig.StartValkey(""); err != nil {
			return front{}, err
		}
		defer func() {
			if err != nil {
				err = errors.Join(err, stop())
			}
		}()
		for range 2 {
			server, err := rig.StartServer(rig.ServerOptions{Policy: fmt.Sprintf("%sfleet: {url: %q}", policy, fleet.Store.URL())})
			if err != nil {
				return front{}, err
			}
			fleet.Replicas = append(fleet.Replicas, &rig.Replica{Server: server})
		}
		if err := fleet.AwaitLeases(); err != nil {
			return front{}, err
		}
		e, err := startEnvoy(service, fleet.Replicas[0].Server, alsoAsk(fleet.Replicas[1].Server))
		if err != nil {
			return front{}, err
		}
		return front{addr: e.Addr, stop: func() error { return errors.Join(stopEnvoy(e), stop()) }}, nil
	}}
}

// alsoAsk adds a server on the same host as the first.
func alsoAsk(server *rig.Server) rig.Edit {
	return func(c *rig.Config) {
		group := c.Cluster("plimsoll").GetLoadAssignment().GetEndpoints()[0]
		added := proto.CloneOf(group.GetLbEndpoints()[0])
		port := uint32(netip.MustParseAddrPort(server.Addr).Port())
		added.GetEndpoint().GetAddress().GetSocketAddress().PortSpecifier = &corev3.SocketAddress_PortValue{PortValue: port}
		group.LbEndpoints = append(group.LbEndpoints, added)
	}
}
