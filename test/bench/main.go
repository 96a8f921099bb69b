// Command bench measures what a request costs Plimsoll, beside a stock grpc-go
// server that does nothing but admit. It needs Linux and wrk.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

var (
	rounds = flag.Int("rounds", 5, "turns that each server gets; medians are printed")
	length = flag.Duration("length", 3*time.Second, "the length of a turn, in whole seconds")
	only   = flag.String("only", "", "run only the sections whose name contains this")
	stock  = flag.String("stock", "", "be the stock server, on this address")
)

var sections = []struct {
	name string
	run  func(out table) error
}{
	{"CPU, every header over TCP", cpuEveryHeader},
	{"CPU, shipped configuration", cpuShipped(false)},
	{"CPU, shipped configuration on a Unix socket", cpuShipped(true)},
	{"CPU, rules and tenants", cpuRichPolicy(false)},
	{"CPU, rules and tenants, each with a request held", cpuRichPolicy(true)},
	{"CPU, with the status page open and a scrape every second", cpuWatched},
	{"CPU, unary gRPC", cpuUnary},
	{"CPU, shedding", cpuShedding},
	{"CPU, 58 kB of headers", cpuLargeHeaders},
	{"CPU, four Envoys", cpuFourEnvoys},
	{"Chores, in CPU time", chores},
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
	for _, s := range sections {
		if !strings.Contains(s.name, *only) {
			continue
		}
		fmt.Printf("\n%s\n", s.name)
		out := table{tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)}
		if err := s.run(out); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		if err := out.Flush(); err != nil {
			return err
		}
	}
	return nil
}

type table struct{ *tabwriter.Writer }

func (t table) rowf(format string, args ...any) { fmt.Fprintf(t, "  "+format+"\n", args...) }

// median is over the rounds.
func median(of func(round int) float64) float64 {
	values := make([]float64, *rounds)
	for round := range values {
		values[round] = of(round)
	}
	slices.Sort(values)
	return (values[(*rounds-1)/2] + values[*rounds/2]) / 2
}
