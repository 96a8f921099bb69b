package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"

	"plimsoll/test/rig"
)

var busy = wrk{connections: 64}.load

func shipped(l load) ([]contender, error) {
	policy, err := rig.Shipped("policy.yaml")
	return append(besideStock(policy, l), plimsoll("server, on a Unix socket", rig.ServerOptions{Policy: policy, Unix: true}, l), tunedStock(l), lua(l), adaptiveConcurrency(l)), err
}

func cpuShipped(out table) error {
	contenders, err := shipped(busy)
	if err != nil {
		return err
	}
	c := contest{contenders: contenders}
	turns, err := c.run()
	if err != nil {
		return err
	}
	printCPU(out, c, turns)
	bare, stock, module := turns[0], turns[1], turns[moduleIndex]
	added := func(t []turn) float64 { return median(func(r int) float64 { return t[r].cpu - bare[r].cpu }) }
	out.atLeast("the stock server's CPU over the module's", added(stock)/added(module), 20)
	out.atLeast("the module's throughput, % of no filter's", median(func(r int) float64 { return 100 * module[r].rate() / bare[r].rate() }), 85)
	return nil
}

func compareCPU(out table, c contest) error {
	turns, err := c.run()
	if err == nil {
		printCPU(out, c, turns)
	}
	return err
}

// printCPU sets each contender against the first, which has no filter, and the stock server if that is second. It does so round by round.
func printCPU(out table, c contest, turns [][]turn) {
	bare, hasStock := turns[0], c.contenders[1].name == stockContender(nil).name
	added := func(i, round int) float64 { return turns[i][round].cpu - bare[round].cpu }
	out.rowf("\trequests/s\tof no filter's\tµs CPU added\tleast to most\tthe server's part\t%s", map[bool]string{true: "less than stock by"}[hasStock])
	for i, who := range c.contenders {
		t := turns[i]
		row := fmt.Sprintf("%s\t%.0f\t%.0f%%", who.name, median(func(r int) float64 { return t[r].rate() }),
			median(func(r int) float64 { return 100 * t[r].rate() / bare[r].rate() }))
		if i == 0 {
			out.rowf("%s\t(of %.1f)\t\t\t", row, median(func(r int) float64 { return t[r].cpu }))
			continue
		}
		own := func(r int) float64 { return added(i, r) }
		row += fmt.Sprintf("\t%.1f\t%.1f to %.1f\t%.1f\t", median(own), slices.Min(eachRound(own)), slices.Max(eachRound(own)),
			median(func(r int) float64 { return t[r].serverCPU }))
		if hasStock && i > 1 && median(own) > 0 {
			row += fmt.Sprintf("%.1f times", median(func(r int) float64 { return added(1, r) })/median(own))
		}
		out.rowf("%s", row)
	}
}

func latency(out table) error {
	contenders, err := shipped(wrk{connections: 1}.load)
	if err != nil {
		return err
	}
	turns, err := contest{contenders: contenders}.run()
	if err != nil {
		return err
	}
	bare := turns[0]
	out.rowf("\tmedian µs\tp99 µs")
	out.rowf("no filter\t%.0f\t%.0f", median(func(r int) float64 { return bare[r].p50 }), median(func(r int) float64 { return bare[r].p99 }))
	for i, who := range contenders[1:] {
		t := turns[i+1]
		out.rowf("%s\t%+.0f\t%+.0f", who.name,
			median(func(r int) float64 { return t[r].p50 - bare[r].p50 }), median(func(r int) float64 { return t[r].p99 - bare[r].p99 }))
	}
	out.atMost("the module's added median, µs", median(func(r int) float64 { return turns[moduleIndex][r].p50 - bare[r].p50 }), 10)
	return nil
}

func ledgerCost(table) error {
	cmd := exec.Command("go", "test", "-run", "^$", "-bench", ".", "plimsoll/internal/ledger")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}
