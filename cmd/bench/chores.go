package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"plimsoll/test/rig"
)

// manyPools has a rule for each pool, and some of every other kind.
func manyPools(pools int) string {
	var policy strings.Builder
	policy.WriteString(richPolicy(5 * pools))
	for i := range pools - 1 {
		fmt.Fprintf(&policy, "- {match: {prefix: /pool%d}, pool: p%d}\n", i, i)
	}
	policy.WriteString("pools:\n")
	for i := range pools - 1 {
		fmt.Fprintf(&policy, "  p%d: {requests: 100}\n", i)
	}
	return policy.String()
}

// chores times what an operator does, for a usual policy, one ten times as large, and one with the most pools that there may be.
func chores(out table) error {
	out.rowf("ms of CPU\tstart-up\treload\t%s\tms by the clock: validate\texplain\tgenerate\tcheck\tadvise\thealthcheck", strings.Join(reports, "\t"))
	for _, pools := range []int{20, 200, 2000} {
		for _, who := range bothFronts(fmt.Sprintf(", %d pools", pools), manyPools(pools), busy) {
			times, err := timeChores(who, manyPools(pools))
			if err != nil {
				return err
			}
			row := who.name
			for _, t := range times {
				row += fmt.Sprintf("\t%.1f", t.Seconds()*1000)
			}
			out.rowf("%s", row)
		}
	}
	return nil
}

// reports are the admin port's pages that grow with the policy. The last is what the status page asks for.
var reports = []string{"/metrics", "/observed.json", "/status.json", "/status.json?open=default"}

func timeChores(who contender, policy string) (times []time.Duration, err error) {
	e, err := contest{}.start(context.Background(), who)
	defer e.stop()
	if err != nil {
		return nil, err
	}
	// For the module, this is all of Envoy.
	var before time.Duration
	chores := []func() error{func() error { return nil }, func() error { return reload(e.plimsoll, policy+"\n") }}
	for _, path := range reports {
		chores = append(chores, func() error {
			return fetch(context.Background(), adminClient(), "http://"+e.plimsoll.Admin+path, "gzip")
		})
	}
	for _, chore := range chores {
		if err := chore(); err != nil {
			return nil, err
		}
		time.Sleep(100 * time.Millisecond) // for what it does afterwards, such as logging and collecting
		after, err := cpuTime(e.plimsoll.Pid())
		if err != nil {
			return nil, err
		}
		times, before = append(times, after-before), after
	}
	if _, err := e.play(busy, time.Second); err != nil { // so that there is something to advise from
		return nil, err
	}
	commands, err := timeCommands(e)
	return append(times, commands...), err
}

// reload waits on the log, since a scrape would count as part of it.
func reload(server *rig.Server, policy string) error {
	if err := server.ReplacePolicy(policy); err != nil {
		return err
	}
	return rig.Poll(func() error {
		if !strings.Contains(server.Log(), "policy reloaded") {
			return fmt.Errorf("no reload of %s", server.PolicyFile)
		}
		return nil
	})
}

func timeCommands(e *entrant) (times []time.Duration, err error) {
	program, err := rig.Program()
	if err != nil {
		return nil, err
	}
	policy, admin := e.plimsoll.PolicyFile, "--admin="+e.plimsoll.Admin
	generate := []string{"generate", "envoy", "--policy", policy}
	if e.plimsoll.IsModule() {
		generate = append(generate, "--module", e.plimsoll.Library)
	}
	generated := filepath.Join(filepath.Dir(policy), "generate")
	for _, args := range [][]string{
		{"validate", policy}, {"explain", "--policy", policy, "/pool1"}, generate, {"check", "--policy", policy, generated}, {"advise", admin}, {"healthcheck", admin},
	} {
		began := time.Now()
		out, err := rig.Output("", program, args...)
		if times = append(times, time.Since(began)); err != nil {
			return nil, err
		}
		if err := os.WriteFile(filepath.Join(filepath.Dir(policy), args[0]), []byte(out), 0o600); err != nil {
			return nil, err
		}
	}
	return times, nil
}
