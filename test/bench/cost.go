package main

import (
	"os"
	"os/exec"

	"plimsoll/test/rig"
)

var busy = wrk{connections: 64}.load

func everyHeader(c *rig.Config) { c.Filter.ForwardRules = nil }

func cpuEveryHeader(out table) error {
	return compareCPU(out, contest{edits: []rig.Edit{everyHeader}, contenders: []contender{stockContender(busy), plimsoll("plimsoll", "", busy)}})
}

func cpuShipped(unix bool) func(table) error {
	return func(out table) error {
		policy, err := rig.Shipped("policy.yaml")
		if err != nil {
			return err
		}
		return compareCPU(out, contest{unix: unix, contenders: []contender{stockContender(busy), plimsoll("plimsoll", policy, busy)}})
	}
}

// compareCPU sets each contender against the first, round by round.
func compareCPU(out table, c contest) error {
	turns, err := c.run()
	if err != nil {
		return err
	}
	out.rowf("\trequests/s\tµs CPU a request\tagainst %s", c.contenders[0].name)
	for i, who := range c.contenders {
		t := turns[i]
		ratio, word := median(func(r int) float64 { return t[r].cpu / turns[0][r].cpu }), "as much"
		if ratio < 0.7 {
			ratio, word = 1/ratio, "less"
		}
		out.rowf("%s\t%.0f\t%.1f\t%.2f times %s", who.name,
			median(func(r int) float64 { return t[r].requests / t[r].seconds }), median(func(r int) float64 { return t[r].cpu }), ratio, word)
	}
	return nil
}

func latency(out table) error {
	single := wrk{connections: 1}.load
	c := contest{edits: []rig.Edit{everyHeader}, contenders: []contender{stockContender(single), plimsoll("plimsoll", "", single)}}
	turns, err := c.run()
	if err != nil {
		return err
	}
	bare, err := contest{}.startEnvoy("")
	if err != nil {
		return err
	}
	defer bare.Stop()
	floor, err := single(bare, *length)
	if err != nil {
		return err
	}
	out.rowf("\tmedian µs\tp99 µs")
	out.rowf("no filter\t%.0f\t%.0f", floor.p50, floor.p99)
	for i, who := range c.contenders {
		out.rowf("%s\t+%.0f\t+%.0f", who.name,
			median(func(r int) float64 { return turns[i][r].p50 })-floor.p50, median(func(r int) float64 { return turns[i][r].p99 })-floor.p99)
	}
	return nil
}

func ledgerCost(table) error {
	cmd := exec.Command("go", "test", "-run", "^$", "-bench", ".", "plimsoll/internal/ledger")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}
