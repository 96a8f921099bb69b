package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"plimsoll/test/rig"
	"plimsoll/test/sim"
)

// confirmed is how many generated cases are played.
const confirmed = 6

// A play is a case, and the part of it that is judged.
type play struct {
	name string
	*sim.Case
	from time.Duration
}

func plays() []play {
	all := []play{
		{"a hang of 6 s, from 10 s after it", sim.Hang(*first), 21 * time.Second},
		{"a pause, and then a slow route joins", sim.SlowRouteJoins(*first, "/export"), 10 * time.Second},
		{"the same, on one path", sim.SlowRouteJoins(*first, "/"), 10 * time.Second},
		{"a mixed pool, from 15 s into its overload", sim.MixedPool(*first), 17 * time.Second},
	}
	// They are the first that are overloaded at some time, and last only a minute.
	for seed, enough := *first, len(all)+confirmed; len(all) < enough; seed++ {
		if g := sim.Generate(seed); !g.Light && g.Length == time.Minute {
			all = append(all, play{g.String(), &g.Case, 0})
		}
	}
	return all
}

// confirm sets each front end beside the simulation of the same case.
func confirm() error {
	for _, p := range plays() {
		names, results := []string{"no limit, simulated", "simulated", "server", "module"}, make([]sim.Result, 4)
		results[0], results[1] = p.Run(sim.Pool(sim.Unlimited)), p.Run(sim.Pool(sim.Adaptive))
		var group errgroup.Group
		for i, module := range []bool{false, true} {
			group.Go(func() (err error) {
				results[2+i], err = throughEnvoy(p.Case, module)
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
		fmt.Println(strings.ReplaceAll(p.name, "; ", "\n    "))
		for i, r := range results {
			r = r.Between(p.from, p.Length)
			_, limit, _ := r.Limits()
			fmt.Printf("  %-20s %5.0f/s  %5.1f%% served  %6d shed  mean limit %.0f\n", names[i], r.Goodput(), 100*r.Served(), r.Shed(), limit)
		}
	}
	return nil
}

func throughEnvoy(c *sim.Case, module bool) (_ sim.Result, err error) {
	live, err := c.Listen()
	if err != nil {
		return sim.Result{}, err
	}
	defer live.Close()
	server, err := rig.StartServer(rig.ServerOptions{Policy: sim.Policy(sim.Adaptive), Module: module})
	if err != nil {
		return sim.Result{}, err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	options := rig.EnvoyOptions{Service: live.Addr, Edits: []rig.Edit{func(c *rig.Config) { c.Manager.AccessLog = nil }}}
	server.Attach(&options)
	envoy, err := rig.StartEnvoy(options)
	if err != nil {
		return sim.Result{}, err
	}
	defer envoy.Stop()
	var unread error
	result := live.Play(envoy.Addr, func() int64 {
		limit, err := server.Metric("plimsoll_requests_limit")
		unread = errors.Join(unread, err)
		return int64(limit)
	})
	return result, unread
}
