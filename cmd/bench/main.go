// Command bench measures what a request costs in all, Envoy's CPU included, beside a stock
// grpc-go server that does nothing but admit. It fails if a target is missed. It needs Linux and wrk.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

var (
	rounds = flag.Int("rounds", 9, "turns that each contender gets; medians are printed")
	length = flag.Duration("length", time.Second, "the length of a turn, in whole seconds")
	only   = flag.String("only", "", "run only the sections whose name contains this")
	stock  = flag.String("stock", "", "be the stock server, on this address")
)

var sections = []struct {
	name string
	run  func(out table) error
}{
	{"CPU, as shipped", cpuShipped},
	{"CPU, rules and tenants", cpuRichPolicy},
	{"CPU, with the status page open and a scrape every second", cpuWatched},
	{"CPU, unary gRPC", cpuUnary},
	{"CPU, shedding", cpuShedding},
	{"CPU, waiting", cpuWaiting},
	{"CPU, 58 kB of headers", cpuLargeHeaders},
	{"CPU, four Envoys", cpuFourEnvoys},
	{"CPU, compressed bodies", cpuDecoded},
	{"Counting compressed bodies, beside the library", gzipSpeed},
	{"Memory under compressed bombs", bombMemory},
	{"The time in a hook", hookTimes},
	{"Admin port, hammered", hammered},
	{"Chores", chores},
	{"Upload of 1 GiB", upload},
	{"Latency on one connection", latency},
	{"Memory", memory},
	{"Fleet, uneven load", fleetUneven},
	{"Fleet, faults", fleetFaults},
	{"Fleet, CPU", fleetCPU},
	{"Fleet, store calls", fleetCalls},
	{"Fleet, 500 simulated replicas", fleetSimulated},
	{"Ledger", ledgerCost},
}

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	if *stock != "" {
		return serveStock(*stock)
	}
	var missed []error
	for _, s := range sections {
		if !strings.Contains(s.name, *only) {
			continue
		}
		fmt.Printf("\n%s\n", s.name)
		out := table{tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0), &missed}
		if err := s.run(out); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		if err := out.Flush(); err != nil {
			return err
		}
	}
	return errors.Join(missed...)
}

// A table is one section's output. It also gathers the targets that were missed.
type table struct {
	*tabwriter.Writer
	missed *[]error
}

func (t table) atLeast(what string, figure, target float64) {
	t.judge(figure >= target, what, figure, target)
}
func (t table) atMost(what string, figure, target float64) {
	t.judge(figure <= target, what, figure, target)
}

func (t table) judge(met bool, what string, figure, target float64) {
	if !met {
		*t.missed = append(*t.missed, fmt.Errorf("MISSED: %s is %.1f, and the target is %v", what, figure, target))
	}
}

func (t table) rowf(format string, args ...any) { fmt.Fprintf(t, "  "+format+"\n", args...) }

func eachRound(of func(round int) float64) []float64 {
	values := make([]float64, *rounds)
	for round := range values {
		values[round] = of(round)
	}
	return values
}

// median is over the rounds.
func median(of func(round int) float64) float64 {
	values := slices.Sorted(slices.Values(eachRound(of)))
	return (values[(*rounds-1)/2] + values[*rounds/2]) / 2
}
