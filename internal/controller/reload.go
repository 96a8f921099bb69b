package controller

import (
	"context"
	"fmt"
	"log/slog"

	"plimsoll/internal/filewatch"
	"plimsoll/internal/policy"
)

// A Source is where a policy comes from: a file, or else its text. The zero value is the default policy.
type Source struct{ File, Text string }

func (s Source) read() filewatch.Reading {
	if s.File != "" {
		return filewatch.Read(s.File)
	}
	return filewatch.Reading{Texts: [][]byte{[]byte(s.Text)}}
}

// Check reads the source, and reports what is wrong with its policy.
func (s Source) Check() error {
	_, err := Options{}.parse(s, s.read())
	return err
}

func (o Options) parse(from Source, r filewatch.Reading) (*policy.Policy, error) {
	if r.Err != nil {
		return nil, r.Err
	}
	name := from.File
	if from.Text != "" {
		name = "policy"
	}
	p, err := policy.ParseFile(name, r.Texts[0])
	if err != nil {
		return nil, err
	}
	for _, pool := range p.Pools {
		if o.MaxWait > 0 && pool.QueueWait > o.MaxWait {
			return nil, fmt.Errorf("pools.%s.queue.wait is %v, and Envoy would not wait for a verdict that long (--max-wait is %v); "+
				"lower it, or raise Envoy's message timeout and then --max-wait", pool.Name, pool.QueueWait, o.MaxWait)
		}
	}
	return p, nil
}

// Follow takes the policy from another source from now on. While that source is invalid, the last good policy stays in force.
func (c *Controller) Follow(from Source) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopWatching()
	reading := from.read()
	c.watch(from, reading)
	c.reloadLocked(from, reading)
}

func (c *Controller) watch(from Source, last filewatch.Reading) {
	ctx, stop := context.WithCancel(context.Background())
	c.stopWatching = stop
	if from.File == "" {
		return
	}
	last.Watch(ctx, c.options.Reloads, func(changed filewatch.Reading) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if ctx.Err() == nil {
			c.reloadLocked(from, changed)
		}
	})
}

func (c *Controller) reloadLocked(from Source, r filewatch.Reading) {
	p, err := c.options.parse(from, r)
	if err != nil {
		c.Pools.FailReload(err)
		c.log.Error("policy not reloaded; the old one stays in force", "error", err)
		return
	}
	old := c.Pools.View().Policy
	c.Pools.Reload(p)
	c.log.Info("policy reloaded", "shadow", p.Shadow)
	logPolicy(c.log, p)
	if c.options.Reloaded != nil {
		c.options.Reloaded(old, p)
	}
}

func logPolicy(log *slog.Logger, p *policy.Policy) {
	for _, pool := range p.Pools {
		var shares []slog.Attr
		for _, s := range pool.Shares() {
			shares = append(shares, slog.String(s.Priority.String(), fmt.Sprint(s.Ceiling.Requests, "/", policy.Size(s.Ceiling.Bytes).Rounded())))
		}
		log.Info("pool", "name", pool.Name, "requests", pool.Limit.Requests, "bytes", policy.Size(pool.Limit.Bytes).String(), slog.GroupAttrs("usable", shares...))
	}
	for _, warning := range p.Warnings() {
		log.Warn(warning)
	}
}
