package main

import (
	"fmt"
	"os"
	"text/tabwriter"
)

func newTable(title string) *tabwriter.Writer {
	fmt.Printf("\n%s\n", title)
	return tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
}

func printResults(s scenario, r results) {
	out := newTable(s.name + " (each class: served, then median/p99 in ms)")
	defer out.Flush()
	for _, c := range s.lineUp() {
		for _, at := range r[c.name] {
			fmt.Fprintf(out, "  %s\t%s\t%.0f/s", c.name, at.label, at.goodput())
			if s.capacity > 0 {
				fmt.Fprintf(out, "\t%.0f%% of capacity", 100*at.goodput()/s.capacity)
			}
			if s.together {
				fmt.Fprintf(out, "\tpeak %d held", at.peak.Requests)
			}
			if at.peak.Bytes > 0 {
				fmt.Fprintf(out, "\t%.1f MiB/s\tpeak %.1f MiB", at.carried(), at.peakMiB())
			}
			for _, o := range at.outcomes {
				if o.Sent == 0 {
					fmt.Fprintf(out, "\t%s none", o.Name)
					continue
				}
				fmt.Fprintf(out, "\t%s %.1f%% %.0f/%.0f", o.Name, at.served(o.Name), at.latency(o.Name, 50), at.latency(o.Name, 99))
				if o.Failed > 0 {
					fmt.Fprintf(out, " (%d failed)", o.Failed)
				}
			}
			if at.limit > 0 {
				fmt.Fprintf(out, "\tmean limit %.0f", at.limit)
			}
			fmt.Fprintln(out)
		}
	}
}
