package main

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/procfs"

	"plimsoll/test/rig"
)

var held = flag.Int("held", 10_000, "the requests to hold when measuring memory")

func resident(p *rig.Process) (float64, error) {
	proc, err := procfs.NewProc(p.Pid())
	if err != nil {
		return 0, err
	}
	status, err := proc.NewStatus()
	return float64(status.VmRSS), err
}

// memory holds many requests while others come and go, so that the figure includes
// the garbage that a busy server carries.
func memory(out table) error {
	service, err := rig.StartService(rig.ServiceOptions{})
	if err != nil {
		return err
	}
	defer service.Stop()
	server, err := rig.StartServer(rig.ServerOptions{Policy: "pools: {default: {requests: 1000000}}"})
	if err != nil {
		return err
	}
	defer server.Stop() //nolint:errcheck // only the race detector makes it fail
	idle, err := resident(server.Process)
	if err != nil {
		return err
	}
	envoy, err := contest{service: service.Addr, edits: []rig.Edit{everyHeader}}.startEnvoy(server.Addr)
	if err != nil {
		return err
	}
	defer envoy.Stop()

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	gate := service.NewGate(rig.BeforeHeaders)
	if err := hold(ctx, envoy, gate, *held); err != nil {
		return err
	}
	if err := rig.Poll(func() error {
		if n := gate.Arrived(); n < *held {
			return fmt.Errorf("only %d requests are held", n)
		}
		return nil
	}); err != nil {
		return err
	}
	if _, err := busy(envoy, 5*time.Second); err != nil {
		return err
	}
	loaded, err := resident(server.Process)
	out.rowf("idle\t%.1f MiB", idle/(1<<20))
	out.rowf("each of %d held requests, under load\t%.1f KiB", *held, (loaded-idle)/float64(*held)/1024)
	return err
}

// hold sends requests, each for a tenant of its own, that stay until ctx ends. It
// returns when the server has been asked about them all.
func hold(ctx context.Context, envoy *rig.Envoy, gate *rig.Gate, requests int) error {
	const asked = "http.ingress.ext_proc.stream_msgs_sent"
	before, err := envoy.Stat(asked)
	if err != nil {
		return err
	}
	client := &http.Transport{Protocols: new(http.Protocols)}
	client.Protocols.SetUnencryptedHTTP2(true)
	context.AfterFunc(ctx, gate.Open)
	for sent := 1; sent <= requests; sent++ {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, envoy.URL()+"/rig.hold", nil)
		if err != nil {
			return err
		}
		req.Header.Set(rig.GateHeader, gate.Name)
		req.Header.Set("X-Tenant", fmt.Sprint("tenant-", sent))
		go func() {
			if resp, err := client.RoundTrip(req); err == nil {
				resp.Body.Close()
			}
		}()
		if sent%100 == 0 || sent == 1 || sent == requests {
			if err := rig.Poll(func() error {
				n, err := envoy.Stat(asked)
				if err == nil && n-before < sent {
					err = fmt.Errorf("only %d of %d requests have come", n-before, sent)
				}
				return err
			}); err != nil {
				return err
			}
		}
	}
	return nil
}
