// Command simulate judges the adaptive limit and advise on generated services. With -envoy
// it plays a few of them through a real Envoy instead, on each front end.
package main

import (
	"flag"
	"fmt"
	"os"
)

var (
	first        = flag.Uint64("first", 7_000_000, "the first seed; the adaptive limit was tuned on lower ones")
	seeds        = flag.Int("seeds", 500, "how many cases to simulate")
	worst        = flag.Int("worst", 0, "also describe this many of the worst cases by each measure")
	onlyRecovery = flag.Bool("recovery", false, "measure only the recovery from a fault, which is quick")
	inEnvoy      = flag.Bool("envoy", false, "play the reported cases and the first few generated ones through Envoy")
)

func main() {
	run := simulate
	flag.Parse()
	if *inEnvoy {
		run = confirm
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "simulate:", err)
		os.Exit(1)
	}
}
