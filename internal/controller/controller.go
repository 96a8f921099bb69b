// Package controller starts what every front end needs: the pools, the reload of their
// policy, their history, the metrics and the admin pages. It handles no signals, sets nothing
// in the Go runtime and does not wait for the fleet's store, so it can run inside another program.
package controller

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"time"

	"plimsoll/internal/admin"
	"plimsoll/internal/exchange"
	"plimsoll/internal/metrics"
	"plimsoll/internal/policy"
	"plimsoll/internal/pools"
)

// Options is a front end's part in loading and reloading the policy.
type Options struct {
	// MaxWait, if not 0, is the longest queue.wait that a policy may have.
	MaxWait time.Duration
	// Reloads, if set, forces a reload with each value.
	Reloads <-chan os.Signal
	// Reloaded, if set, is called after each reload, so that it can warn if Envoy's configuration must change too.
	Reloaded func(old, next *policy.Policy)
}

// A Controller admits requests by one policy.
type Controller struct {
	exchange.Gate
	options Options
	log     *slog.Logger
	stop    context.CancelFunc

	// mu orders reloads with Follow, so that a change to the old source cannot be applied after the move to a new one.
	mu           sync.Mutex
	stopWatching context.CancelFunc
}

// Start makes the pools, and keeps them in step with the policy until Close.
func Start(from Source, o Options, log *slog.Logger) (*Controller, error) {
	reading := from.read()
	p, err := o.parse(from, reading)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	c := &Controller{Pools: pools.New(p, log), options: o, log: log, stop: stop}
	logPolicy(log, p)
	c.watch(from, reading)
	go c.Pools.Record(ctx)
	return c, nil
}

// Close hands back any shares of a fleet's limits.
func (c *Controller) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopWatching()
	c.stop()
	c.Pools.Close()
}

// Host is what the admin pages show of the program that the controller runs in.
type Host struct {
	exchange.FrontEnd
	Ready, TLSFailed func() bool
	Version          string
	Profiling        bool
}

// Admin makes the admin server.
func (c *Controller) Admin(h Host) *admin.Server {
	return admin.NewServer(admin.Sources{
		Metrics: metrics.Writer(metrics.Sources{Gate: &c.Gate, FrontEnd: h.FrontEnd, TLSFailed: h.TLSFailed, Version: h.Version}),
		Ready:   h.Ready, TLSFailed: h.TLSFailed, Pools: c.Pools, FrontEnd: h.FrontEnd, Version: h.Version, Profiling: h.Profiling,
	})
}
