package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"plimsoll/test/rig"
)

const (
	workers     = 16
	serviceTime = 50 * time.Millisecond
	bodySize    = 64 << 10
	duration    = 5 * time.Second
	deadline    = time.Second
)

// Normal requests may fill 60% of the pool, which is enough to keep every worker busy.
const policy = `priority: {header: x-priority}
pools:
  default: {requests: 32, bytes: 2MiB, queue: {size: 64, wait: 250ms}}
`

var classes = []rig.Class{class("critical", 30), class("high", 60), class("normal", 300), class("best-effort", 300)}

func class(priority string, rate float64) rig.Class {
	return rig.Class{Name: priority, Rate: rate, Headers: map[string]string{"X-Priority": priority}, Body: bodySize}
}

// flood shows important work being served in a lasting overload.
func flood(ctx context.Context) error {
	offered := 0.0
	for _, c := range classes {
		offered += c.Rate
	}
	fmt.Printf("\n2. A flood\n\nThe service can finish %.0f requests a second. For %v it is offered %.0f,\n", workers/serviceTime.Seconds(), duration, offered)
	fmt.Printf("each with a %d KiB body, by clients that give up after %v.\n", bodySize>>10, deadline)

	fmt.Print("\nWithout Plimsoll\n\n")
	if err := overload(ctx, nil); err != nil {
		return err
	}
	fmt.Printf("\nWith Plimsoll, and this policy\n\n%s\n", policy)
	return overload(ctx, &rig.ServerOptions{Policy: policy})
}

func overload(ctx context.Context, server *rig.ServerOptions) (err error) {
	stack, err := rig.StartStack(rig.StackOptions{
		Service: rig.ServiceOptions{Workers: workers, ServiceTime: serviceTime},
		Server:  server,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stack.Stop()) }()

	load := rig.Load{Addr: stack.Envoy.Addr, Duration: duration, Deadline: deadline, Seed: 1, Classes: classes}
	outcomes, err := load.Run(ctx)
	if err != nil {
		return err
	}
	return report(outcomes, stack.Service.Peak())
}

func report(outcomes []rig.Outcome, peak rig.Usage) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "priority\tsent\tserved\tshed\ttimed out\tfailed\tmedian\tp99\t")
	for _, o := range outcomes {
		share := func(n int) string { return fmt.Sprintf("%.0f%%", 100*float64(n)/float64(o.Sent)) }
		latency := func(p float64) string {
			if o.Served == 0 {
				return "-"
			}
			return fmt.Sprintf("%d ms", o.Percentile(p).Milliseconds())
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\t%s\t%s\t\n",
			o.Name, o.Sent, share(o.Served), share(o.Shed), share(o.Late), share(o.Failed), latency(50), latency(99))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Printf("\n  At its peak the service held %d requests and %.1f MiB of bodies.\n", peak.Requests, float64(peak.Bytes)/(1<<20))
	return nil
}
