package rig

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"
)

// A Fleet is replicas that share one store and stand before one Service.
type Fleet struct {
	Service  *Service
	Store    *Valkey
	Replicas []*Replica

	loads []func()
}

// A Replica is a server with its own Envoy, which fails closed, or the module in one. It has its own link to the store.
type Replica struct {
	Stack
	Link *Link

	options ServerOptions
}

// StartFleet starts a store, a Service and a replica for each of servers, or leaves nothing running.
func StartFleet(servers ...ServerOptions) (_ *Fleet, err error) {
	f := &Fleet{}
	defer func() {
		if err != nil {
			_ = f.Stop() // the first error says more
		}
	}()
	if f.Store, err = StartValkey(""); err != nil {
		return nil, err
	}
	if f.Service, err = StartService(ServiceOptions{}); err != nil {
		return nil, err
	}
	for _, server := range servers {
		if _, err := f.Add(server); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// Add starts one more replica.
func (f *Fleet) Add(server ServerOptions) (_ *Replica, err error) {
	r := &Replica{Service: f.Service, options: server}
	if r.Link, err = StartLink(f.Store.Addr); err != nil {
		return nil, err
	}
	f.Replicas = append(f.Replicas, r)
	r.options.Policy = r.WithStore(server.Policy)
	return r, r.start()
}

// WithStore adds the fleet's store to a policy that names none.
func (r *Replica) WithStore(policy string) string {
	if strings.Contains(policy, "fleet:") {
		return policy
	}
	return policy + "\nfleet: {url: 'valkey://" + r.Link.Addr + "'}\n"
}

// start uses the same addresses each time. Envoy outlives a server, but not the module.
func (r *Replica) start() error {
	server, err := StartServer(r.options)
	if err != nil {
		return err
	}
	r.Server, r.options.Addr = server, server.Addr
	opts := EnvoyOptions{Service: r.Service.Addr}
	switch {
	case server.IsModule() && r.Envoy != nil:
		opts.Addr = r.Envoy.Addr
	case r.Envoy != nil:
		return nil
	case !server.IsModule():
		opts.Edits = []Edit{func(c *Config) { c.Filter.FailureModeAllow = false }}
	}
	server.Attach(&opts)
	envoy, err := StartEnvoy(opts)
	if err == nil {
		r.Envoy = envoy
	}
	return err
}

// Stop ends everything, and returns the errors of Server.Stop.
func (f *Fleet) Stop() (err error) {
	for _, r := range f.Replicas {
		err = errors.Join(err, r.Stop())
		r.Link.Stop()
	}
	for _, stop := range f.loads {
		stop()
	}
	if f.Service != nil {
		f.Service.Stop()
	}
	if f.Store != nil {
		f.Store.Stop()
	}
	return err
}

// Offer sends a replica load until stop is called or the fleet stops, and for a few minutes at most.
// Its clients are patient, since the Service would go on counting a request that one gave up.
func (f *Fleet) Offer(r *Replica, classes ...Class) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	load := Load{Addr: r.Envoy.Addr, Duration: 3 * Patience, Deadline: Patience, Seed: uint64(len(f.loads)), Classes: classes}
	var running sync.WaitGroup
	running.Go(func() { _, _ = load.Run(ctx) }) // the Service is the witness
	f.loads = append(f.loads, func() { cancel(); running.Wait() })
	return cancel
}

// AwaitLeases waits until each replica has a lease and knows of all the others.
func (f *Fleet) AwaitLeases() error {
	n := float64(len(f.Replicas))
	for _, r := range f.Replicas {
		if err := AwaitSum("plimsoll_fleet_replicas", n, n, r); err != nil {
			return err
		}
		if err := AwaitSum("plimsoll_fleet_lease_age_seconds", 0, time.Second.Seconds(), r); err != nil {
			return err
		}
	}
	return AwaitSum("plimsoll_fleet_fallback", 0, 0, f.Replicas...)
}

// AwaitInFlight waits until some replicas have at least n requests between them, and the Service has as many.
func AwaitInFlight(n int, replicas ...*Replica) error {
	if err := AwaitSum("plimsoll_requests_in_flight", float64(n), math.Inf(1), replicas...); err != nil {
		return err
	}
	return awaitRange("requests in the service", float64(n), math.Inf(1), func() (float64, error) {
		return float64(replicas[0].Service.Held().Requests), nil
	})
}

// AwaitSeen waits until n more requests have reached the Service.
func (f *Fleet) AwaitSeen(n int) error {
	return awaitRange("requests seen", float64(f.Service.Seen()+n), math.Inf(1), func() (float64, error) { return float64(f.Service.Seen()), nil })
}

// AwaitSum waits until a metric, added up over replicas, is within a range.
func AwaitSum(metric string, least, most float64, replicas ...*Replica) error {
	return awaitRange(metric, least, most, func() (float64, error) { return Sum(metric, replicas...) })
}

// Sum adds a metric up over replicas.
func Sum(metric string, replicas ...*Replica) (sum float64, err error) {
	for _, r := range replicas {
		value, err := r.Server.Metric(metric)
		if err != nil {
			return 0, err
		}
		sum += value
	}
	return sum, nil
}

func awaitRange(what string, least, most float64, get func() (float64, error)) error {
	return Poll(func() error {
		got, err := get()
		if err == nil && (got < least || got > most) {
			err = fmt.Errorf("%s: still %v, want %v to %v", what, got, least, most)
		}
		return err
	})
}
