package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"plimsoll/test/rig"
)

// A contest gives several servers turns behind one Envoy.
type contest struct {
	envoys     int // more than one, to share the load
	unix       bool
	service    string
	proxy      bool // plain requests go to the service, rather than get Envoy's own answer
	edits      []rig.Edit
	contenders []contender
	// prepare, if set, runs before each turn. What it starts ends with ctx.
	prepare func(ctx context.Context, envoy *rig.Envoy) error
}

type contender struct {
	name string
	// start runs the server at an address.
	start func(addr string) (p *rig.Process, stop func(), err error)
	load  load
}

// A load sends requests to Envoy for a time.
type load func(envoy *rig.Envoy, d time.Duration) (turn, error)

// A turn is what one contender did in one round. Times are in microseconds.
type turn struct {
	requests, seconds float64
	p50, p99          float64
	resident          float64 // the server's bytes, at the end
	cpu               float64 // the server's, for one request
}

func stockContender(l load) contender {
	return contender{"stock", func(addr string) (*rig.Process, func(), error) {
		self, err := os.Executable()
		if err != nil {
			return nil, nil, err
		}
		p, err := rig.StartProcess(nil, self, "-stock", addr)
		if err != nil {
			return nil, nil, err
		}
		return p, p.Stop, rig.Poll(func() error {
			kind, at := network(addr)
			conn, err := net.Dial(kind, at)
			if err == nil {
				conn.Close()
			}
			return err
		})
	}, l}
}

func plimsoll(name, policy string, l load) contender {
	return contender{name, func(addr string) (*rig.Process, func(), error) {
		s, err := rig.StartServer(rig.ServerOptions{Policy: policy, Flags: []string{"--listen", addr}})
		if err != nil {
			return nil, nil, err
		}
		return s.Process, func() { _ = s.Stop() }, nil
	}, l}
}

func (c contest) startEnvoy(processor string) (*rig.Envoy, error) {
	edits := append([]rig.Edit{func(config *rig.Config) {
		config.Manager.AccessLog = nil
		// Held requests go by HTTP/2, which spares a descriptor for each.
		config.Route("grpc").Match = &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/rig."}}
		if !c.proxy {
			config.Route("http").Action = &routev3.Route_DirectResponse{DirectResponse: &routev3.DirectResponseAction{Status: 200}}
		}
	}}, c.edits...)
	return rig.StartEnvoy(rig.EnvoyOptions{Processor: processor, Service: c.service, Edits: edits})
}

// run returns each contender's turns.
func (c contest) run() ([][]turn, error) {
	addr, err := rig.FreeAddr()
	if err != nil {
		return nil, err
	}
	if c.unix {
		addr = "unix:@plimsoll-bench-" + addr
	}
	envoys := make([]*rig.Envoy, max(c.envoys, 1))
	for i := range envoys {
		if envoys[i], err = c.startEnvoy(addr); err != nil {
			return nil, err
		}
		defer envoys[i].Stop()
	}
	turns := make([][]turn, len(c.contenders))
	for range *rounds {
		for i, who := range c.contenders {
			t, err := c.play(who, envoys, addr)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", who.name, err)
			}
			turns[i] = append(turns[i], t)
		}
	}
	return turns, nil
}

func (c contest) play(who contender, envoys []*rig.Envoy, addr string) (turn, error) {
	p, stop, err := who.start(addr)
	if err != nil {
		return turn{}, err
	}
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if c.prepare != nil {
		if err := c.prepare(ctx, envoys[0]); err != nil {
			return turn{}, err
		}
	}
	if _, err := who.load.onAll(envoys, time.Second); err != nil { // to warm up
		return turn{}, err
	}
	before, err := cpuTime(p.Pid())
	if err != nil {
		return turn{}, err
	}
	t, err := who.load.onAll(envoys, *length)
	if err != nil {
		return turn{}, err
	}
	after, err := cpuTime(p.Pid())
	if err != nil {
		return turn{}, err
	}
	t.cpu = float64((after - before).Microseconds()) / t.requests
	t.resident, err = resident(p)
	return t, err
}

// onAll adds up the requests through each Envoy, and fails if any went by without a verdict.
func (l load) onAll(envoys []*rig.Envoy, d time.Duration) (turn, error) {
	turns := make([]turn, len(envoys))
	var loads errgroup.Group
	for i, envoy := range envoys {
		loads.Go(func() error {
			before, err := envoy.Uncounted()
			if err != nil {
				return err
			}
			if turns[i], err = l(envoy, d); err != nil {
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
