package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/procfs"

	"plimsoll/test/rig"
)

var held = flag.Int("held", 10_000, "the requests to hold when measuring memory")

func memoryStatus(p *rig.Process) (procfs.ProcStatus, error) {
	proc, err := procfs.NewProc(p.Pid())
	if err != nil {
		return procfs.ProcStatus{}, err
	}
	return proc.NewStatus()
}

func resident(p *rig.Process) (float64, error) {
	status, err := memoryStatus(p)
	return float64(status.VmRSS), err
}

// peakMemory is in resident bytes, of the first Envoy and any server together.
func (e *entrant) peakMemory() (uint64, error) {
	envoy, err := memoryStatus(e.envoys[0].Process)
	if err != nil || e.server == nil {
		return envoy.VmHWM, err
	}
	server, err := memoryStatus(e.server)
	return envoy.VmHWM + server.VmHWM, err
}

// memory holds many requests while others come and go, so that the figure includes the
// garbage that a busy program carries.
func memory(out table) error {
	out.rowf("\tMiB added when idle\tKiB added for each of %d held requests\tof which in the server", *held)
	var bare footprint
	for i, who := range append([]contender{noFilter(busy)}, bothFronts("", plainPolicy, busy)...) {
		f, err := footprintOf(who)
		if err != nil {
			return err
		}
		if i == 0 {
			bare = f
			out.rowf("%s\t(of %.1f)\t(of %.1f)\t", who.name, f.idle/(1<<20), f.each/1024)
		} else {
			out.rowf("%s\t%.1f\t%.1f\t%.1f", who.name, (f.idle-bare.idle)/(1<<20), (f.each-bare.each)/1024, f.serverEach/1024)
		}
		if who.name == "module" {
			out.atMost("the module's KiB for a held request", (f.each-bare.each)/1024, 2)
		}
	}
	return nil
}

// A footprint is in resident bytes, of Envoy and any server together.
type footprint struct{ idle, each, serverEach float64 }

func footprintOf(who contender) (f footprint, err error) {
	err = withService(func(service *rig.Service) error {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		e, err := contest{service: service.Addr}.start(ctx, who)
		defer e.stop()
		if err != nil {
			return err
		}
		var errs []error
		read := func() (all, server float64) {
			all, err := resident(e.envoys[0].Process)
			if errs = append(errs, err); e.server != nil {
				server, err = resident(e.server)
			}
			errs = append(errs, err)
			return all + server, server
		}
		idle, _ := read()
		_, err = e.play(busy, time.Second)
		warm, warmServer := read()
		if err := errors.Join(err, holdAtService(ctx, e.envoys[0], service, *held)); err != nil {
			return err
		}
		_, err = e.play(busy, 5*time.Second)
		loaded, loadedServer := read()
		f = footprint{idle, (loaded - warm) / float64(*held), (loadedServer - warmServer) / float64(*held)}
		return errors.Join(append(errs, err)...)
	})
	return f, err
}

// holdAtService is hold for requests that are all admitted.
func holdAtService(ctx context.Context, envoy *rig.Envoy, service *rig.Service, requests int) error {
	gate := service.NewGate(rig.BeforeHeaders)
	if err := hold(ctx, envoy, gate, requests); err != nil {
		return err
	}
	return rig.Poll(func() error {
		if n := gate.Arrived(); n < requests {
			return fmt.Errorf("only %d requests are held", n)
		}
		return nil
	})
}

// hold sends requests, each for a tenant of its own, that stay until ctx ends. It
// returns when Envoy has them all.
func hold(ctx context.Context, envoy *rig.Envoy, gate *rig.Gate, requests int) error {
	const asked = "http.ingress.downstream_rq_total"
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
