package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"plimsoll/test/rig"
)

// A contest gives each contender its own Envoy, and then has them take turns.
type contest struct {
	envoys     int // more than one, to share the load
	workers    int
	service    string
	proxy      bool // plain requests go to the service, rather than get Envoy's own answer
	edits      []rig.Edit
	contenders []contender
	// prepare, if set, runs once for each contender. What it starts ends with ctx.
	prepare func(ctx context.Context, e *entrant) error
}

// A load sends requests to an Envoy for a time.
type load func(e *entrant, envoy *rig.Envoy, d time.Duration) (turn, error)

// A turn is what one contender did in one round. Times are in microseconds.
type turn struct {
	requests, seconds float64
	p50, p99          float64
	// These are for one request. The first is that of Envoy and any server together.
	cpu, serverCPU float64
}

func (t turn) rate() float64 { return t.requests / t.seconds }

// An entrant is a running contender.
type entrant struct {
	envoys   []*rig.Envoy
	server   *rig.Process // nil unless Envoy calls one
	plimsoll *rig.Server  // nil for a peer
}

func (e *entrant) stop() {
	for _, envoy := range e.envoys {
		envoy.Stop()
	}
	if e.plimsoll != nil {
		_ = e.plimsoll.Stop() // only the race detector makes it fail
	} else if e.server != nil {
		e.server.Stop()
	}
}

func (c contest) start(ctx context.Context, who contender) (*entrant, error) {
	e := &entrant{}
	opts := rig.EnvoyOptions{Service: c.service, Workers: c.workers, Edits: append([]rig.Edit{c.answer}, c.edits...)}
	if err := who.start(e, &opts); err != nil {
		return e, err
	}
	for range max(c.envoys, 1) {
		envoy, err := rig.StartEnvoy(opts)
		if err != nil {
			return e, err
		}
		e.envoys = append(e.envoys, envoy)
	}
	if c.prepare != nil {
		return e, c.prepare(ctx, e)
	}
	return e, nil
}

func (c contest) answer(config *rig.Config) {
	config.Manager.AccessLog = nil
	// Held requests go by HTTP/2, which spares a descriptor for each.
	config.Route("grpc").Match = &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/rig."}}
	if !c.proxy {
		config.Route("http").Action = &routev3.Route_DirectResponse{DirectResponse: &routev3.DirectResponseAction{Status: 200}}
	}
}

// run returns each contender's turns, after one to warm up.
func (c contest) run() ([][]turn, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	entrants, turns := make([]*entrant, len(c.contenders)), make([][]turn, len(c.contenders))
	for i, who := range c.contenders {
		var err error
		entrants[i], err = c.start(ctx, who)
		defer entrants[i].stop()
		if err == nil {
			_, err = entrants[i].play(who.load, time.Second)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", who.name, err)
		}
	}
	for range *rounds {
		for i, who := range c.contenders {
			t, err := entrants[i].play(who.load, *length)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", who.name, err)
			}
			turns[i] = append(turns[i], t)
		}
	}
	return turns, nil
}

func (e *entrant) play(l load, d time.Duration) (turn, error) {
	allBefore, serverBefore, errBefore := e.spent()
	t, err := l.onAll(e, d)
	all, server, errAfter := e.spent()
	t.cpu, t.serverCPU = float64((all-allBefore).Microseconds())/t.requests, float64((server-serverBefore).Microseconds())/t.requests
	return t, errors.Join(errBefore, err, errAfter)
}

func (e *entrant) spent() (all, server time.Duration, err error) {
	if e.server != nil {
		server, err = cpuTime(e.server.Pid())
	}
	for _, envoy := range e.envoys {
		own, failure := cpuTime(envoy.Pid())
		all, err = all+own, errors.Join(err, failure)
	}
	return all + server, server, err
}

// onAll adds up the requests through each Envoy, and fails if any went by without a verdict.
func (l load) onAll(e *entrant, d time.Duration) (turn, error) {
	turns := make([]turn, len(e.envoys))
	var loads errgroup.Group
	for i, envoy := range e.envoys {
		loads.Go(func() error {
			before, err := envoy.Uncounted()
			if err != nil {
				return err
			}
			if turns[i], err = l(e, envoy, d); err != nil {
				return err
			}
			after, err := envoy.Uncounted()
			if err == nil && after != before {
				err = fmt.Errorf("%d requests went by without a verdict", after-before)
			}
			return err
		})
	}
	err := loads.Wait()
	for _, t := range turns[1:] {
		turns[0].requests += t.requests
	}
	return turns[0], err
}

// cpuTime is user and system time, over all threads.
func cpuTime(pid int) (total time.Duration, err error) {
	threads, err := procfs.AllThreads(pid)
	for _, thread := range threads {
		s, err := thread.Schedstat()
		if err != nil {
			return 0, err
		}
		total += time.Duration(s.RunningNanoseconds)
	}
	return total, err
}
