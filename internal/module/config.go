package module

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"plimsoll/internal/controller"
	"plimsoll/internal/guard"
	"plimsoll/internal/moduleconf"
)

// A Process is all that the module keeps in one Envoy. Envoy makes a new Config for every
// filter chain and every listener update, and those with one name share their pools.
type Process struct {
	Log     *slog.Logger
	Version string

	// mu may be held through a reload, so no worker takes it.
	mu         sync.Mutex
	limiters   map[string]*limiter
	destroying sync.WaitGroup // calls of Destroy whose work is still under way
}

// A Config is one use of the filter in Envoy's configuration.
type Config struct {
	moduleconf.Settings
	process *Process
	limiter *limiter

	served    bool // a request has come through it; guarded by Process.mu
	applyOnce sync.Once
	// applied is cancelled, and isApplied set, once that first request has brought the configuration into force.
	// It is a Context so that requests can wait with AfterFunc, which does not block their worker.
	applied     context.Context
	markApplied context.CancelFunc
	isApplied   atomic.Bool
}

func sourceOf(s moduleconf.Settings) controller.Source {
	return controller.Source{File: s.PolicyFile, Text: s.Policy}
}

// Validate judges a filter's configuration, and starts nothing.
func Validate(text []byte) error {
	settings, err := moduleconf.Parse(text)
	if err != nil {
		return err
	}
	return sourceOf(settings).Check()
}

// NewConfig takes a filter's name and configuration. The first of a name starts its pools.
func (p *Process) NewConfig(name string, text []byte) (*Config, error) {
	settings, err := moduleconf.Parse(text)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.limiters[name]
	// Check only a policy that is new. A file that is already in use may have gone bad since it was loaded, and
	// that must not make Envoy reject a listener's update.
	known := func(c *Config) bool { return sourceOf(c.Settings) == sourceOf(settings) }
	switch {
	case l == nil:
		if l, err = startLimiter(name, settings, p); err != nil {
			return nil, err
		}
		if p.limiters == nil {
			p.limiters = map[string]*limiter{}
		}
		p.limiters[name] = l
	case !slices.ContainsFunc(l.configs, known):
		if err := sourceOf(settings).Check(); err != nil {
			return nil, err
		}
	}
	c := &Config{Settings: settings, process: p, limiter: l}
	c.applied, c.markApplied = context.WithCancel(context.Background())
	l.configs = append(l.configs, c)
	return c, nil
}

func (c *Config) inForce() bool { return c.isApplied.Load() }

// bringIntoForce applies c's settings, and then wakes w. Envoy does not say whether it has accepted a configuration,
// so this is left until a request comes through it. A change of policy can take a while, so it happens in the
// background while the request is stopped.
func (c *Config) bringIntoForce(w *waker) {
	context.AfterFunc(c.applied, w.Wake)
	c.applyOnce.Do(func() {
		go func() {
			defer guard.Recover()
			defer c.markApplied()
			defer c.isApplied.Store(true)
			// Envoy takes requests as soon as it has started, and a pool with no share would shed them.
			if !c.limiter.Pools.View().Policy.Shadow {
				c.limiter.awaitShares()
			}
			c.process.mu.Lock()
			defer c.process.mu.Unlock()
			if slices.Contains(c.limiter.configs, c) { // Envoy may have destroyed it meanwhile
				c.served = true
				c.limiter.followConfigs()
			}
		}()
	})
}

// Destroy comes after the last of c's requests has ended, on any thread. The last Config of a name stops its pools.
func (c *Config) Destroy() {
	c.process.destroying.Go(func() {
		defer guard.Recover()
		if last := c.remove(); last {
			c.limiter.Close()
		}
	})
}

func (c *Config) remove() (last bool) {
	p, l := c.process, c.limiter
	p.mu.Lock()
	defer p.mu.Unlock()
	l.configs = slices.DeleteFunc(l.configs, func(other *Config) bool { return other == c })
	if len(l.configs) > 0 {
		l.followConfigs()
		return false
	}
	delete(p.limiters, l.name)
	l.stopAdmin()
	return true
}

// Wait is for Envoy's exit. It gives the pools that have stopped time to hand back their shares of a fleet's limits.
func (p *Process) Wait() { p.destroying.Wait() }
