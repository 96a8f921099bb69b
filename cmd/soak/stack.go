package main

import (
	"context"
	"io"
	"net/http"
	"time"

	"plimsoll/test/rig"
)

// A stack is the processes under test. Envoy and the server come back at the addresses that they had.
type stack struct {
	service *service
	valkey  *rig.Valkey
	server  *rig.Server
	envoy   *rig.Envoy

	admin    *rig.Server // only the server's admin address, for use across restarts
	policies []policyVersion
	restarts []time.Time // each is after one server ended and before the next began
	kills    []time.Time // the same, for Envoy
}

func startStack() (_ *stack, err error) {
	s := &stack{}
	defer func() {
		if err != nil {
			s.stop()
		}
	}()
	if s.service, err = startService(); err != nil {
		return nil, err
	}
	if s.valkey, err = rig.StartValkey(""); err != nil {
		return nil, err
	}
	s.policies = []policyVersion{newPolicyVersion(s.valkey.URL(), func() int { return 1 })}
	if err := s.startServer("", ""); err != nil {
		return nil, err
	}
	s.admin = &rig.Server{Admin: s.server.Admin}
	return s, s.startEnvoy("", "")
}

func (s *stack) startServer(addr, admin string) error {
	opts := rig.ServerOptions{Policy: s.policies[len(s.policies)-1].text, Addr: addr, Admin: admin, Module: *module}
	if !*module {
		opts.Flags = []string{"--drain-delay=200ms", "--drain-timeout=1500ms", "--pprof"}
	}
	server, err := rig.StartServer(opts)
	if err == nil {
		s.server = server
	}
	return err
}

func (s *stack) startEnvoy(addr, admin string) error {
	opts := rig.EnvoyOptions{
		Addr: addr, Admin: admin, Service: s.service.addr,
		Edits: []rig.Edit{rig.Forward("x-tenant"), func(c *rig.Config) {
			c.Filter.FailureModeAllow = *module // so that the server's outage is not an uncounted pass
			c.Manager.AccessLog = nil
		}},
	}
	s.server.Attach(&opts)
	if *module {
		// An old listener stays for as long as its drain, which by default is ten minutes.
		opts.Workers, opts.Discovery, opts.Flags = 4, true, []string{"--disable-hot-restart", "--drain-time-s", "15"}
	}
	envoy, err := rig.StartEnvoy(opts)
	if err == nil {
		s.envoy = envoy
	}
	return err
}

func (s *stack) stop() {
	if s.envoy != nil {
		s.envoy.Stop()
	}
	if s.server != nil {
		_ = s.server.Stop() // it reports only races, and the soak runs without the detector
	}
	if s.valkey != nil {
		s.valkey.Stop()
	}
	if s.service != nil {
		s.service.Close()
	}
}

var adminClient = &http.Client{Timeout: rig.Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// fetch reads a page of the admin port and throws it away.
func fetch(admin *rig.Server, path string) error {
	resp, err := adminClient.Get("http://" + admin.Admin + path)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

// poll does what an open status page and Prometheus would.
func poll(ctx context.Context, admin *rig.Server) {
	for sleep(ctx, time.Second) {
		for _, path := range []string{"/", "/status.json", "/metrics"} {
			_ = fetch(admin, path) // the server may be down
		}
	}
}
