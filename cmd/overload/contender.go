package main

import (
	"errors"
	"fmt"

	"plimsoll/test/rig"
)

// The names that more than one file needs.
const (
	plimsollName = "plimsoll"
	moduleName   = "plimsoll-module"
	haproxyName  = "haproxy"
)

// A contender is one way to protect the service.
type contender struct {
	name  string
	start func(service string) (front, error)
	// asModule, if set, starts the same inside Envoy.
	asModule func(service string) (front, error)
}

// A front is a running contender.
type front struct {
	addr   string
	server *rig.Server // nil for a peer
	stop   func() error
}

const adaptivePool = "requests: 1000, adaptive: {min: 4}"

var defaultPolicy = withPolicy("plimsoll-default", "")

// plimsoll has one pool with the given keys, and every threshold at 100.
func plimsoll(pool string) contender {
	return withPolicy(plimsollName, `
priority: {header: x-priority}
tenant: {header: x-tenant}
pools: {default: {`+pool+`, thresholds: {critical: 100, high: 100, normal: 100, low: 100, best-effort: 100}}}`)
}

func withPolicy(name, policy string, edits ...rig.Edit) contender {
	starter := func(module bool) func(string) (front, error) {
		return func(service string) (front, error) {
			server, err := rig.StartServer(rig.ServerOptions{Policy: policy, Module: module})
			if err != nil {
				return front{}, err
			}
			e, err := startEnvoy(service, server, append([]rig.Edit{rig.Forward(tenantHeader)}, edits...)...)
			if err != nil {
				return front{}, errors.Join(err, server.Stop())
			}
			return front{e.Addr, server, func() error { return errors.Join(stopEnvoy(e), server.Stop()) }}, nil
		}
	}
	return contender{name, starter(false), starter(true)}
}

// lineUp adds the module beside the server that the targets judge.
func (s scenario) lineUp() (all []contender) {
	for _, c := range s.contenders {
		all = append(all, c)
		if c.name == plimsollName && c.asModule != nil {
			all = append(all, contender{name: moduleName, start: c.asModule})
		}
	}
	return all
}

// stopEnvoy fails if Envoy let requests past Plimsoll, since that spoils the figures.
func stopEnvoy(e *rig.Envoy) error {
	defer e.Stop()
	uncounted, err := e.Uncounted()
	if uncounted > 0 {
		return fmt.Errorf("%d requests went by without a verdict", uncounted)
	}
	return err
}

func peerFront(addr string, p *rig.Process) front {
	return front{addr: addr, stop: func() error { p.Stop(); return nil }}
}
