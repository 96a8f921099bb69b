package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"plimsoll/test/rig"
)

const (
	stormWork   = 200 * time.Millisecond
	stormRate   = 60 // a second, which is three quarters of the capacity
	stormLength = 18 * time.Second
	stormStep   = 3 * time.Second
	// The service pauses for one step, after the first.
	pauseAt, pauseFor = stormStep, stormStep
)

const stormPolicy = "pools: {default: {requests: 18}}\n"

// A stormResult is what the clients saw, and what the service held at the end of each step.
type stormResult struct {
	clients rig.Outcome
	held    []int
}

// retryStorm shows a short pause that a service never gets over, unless something limits its work.
func retryStorm(ctx context.Context) error {
	fmt.Printf("1. A retry storm\n\nThe service can finish %.0f requests a second, and gets %d. Clients give up after %v, and try twice more.\n",
		workers/stormWork.Seconds(), stormRate, deadline)
	fmt.Printf("At %v it pauses for %v. Two copies now run for %v, and one has Plimsoll with this policy:\n\n%s\n", pauseAt, pauseFor, stormLength, stormPolicy)

	var without, with stormResult
	var both errgroup.Group
	both.Go(func() error { return without.play(ctx, nil) })
	both.Go(func() error { return with.play(ctx, &rig.ServerOptions{Policy: stormPolicy}) })
	if err := both.Wait(); err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\twithout Plimsoll\t\twith Plimsoll\t\t\nseconds\tclients served\tin the service\tclients served\tin the service\t")
	for step := range without.held {
		from := time.Duration(step) * stormStep
		fmt.Fprintf(table, "%.0f to %.0f\t", from.Seconds(), (from + stormStep).Seconds())
		for _, r := range []stormResult{without, with} {
			ended := r.clients.Between(from, from+stormStep)
			fmt.Fprintf(table, "%d of %d\t%d\t", ended.Served, ended.Sent, r.held[step])
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}

func (r *stormResult) play(ctx context.Context, server *rig.ServerOptions) (err error) {
	stack, err := rig.StartStack(rig.StackOptions{Service: rig.ServiceOptions{Workers: workers, ServiceTime: stormWork}, Server: server})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stack.Stop()) }()
	defer time.AfterFunc(pauseAt, func() { stack.Service.Pause(pauseFor) }).Stop()

	var load errgroup.Group
	load.Go(func() error {
		classes := []rig.Class{{Rate: stormRate, Retries: 2}}
		outcomes, err := rig.Load{Addr: stack.Envoy.Addr, Duration: stormLength, Deadline: deadline, Seed: 1, Classes: classes}.Run(ctx)
		if err == nil {
			r.clients = outcomes[0]
		}
		return err
	})
	for steps := time.Tick(stormStep); len(r.held) < int(stormLength/stormStep) && ctx.Err() == nil; {
		select {
		case <-steps:
			r.held = append(r.held, stack.Service.Held().Requests)
		case <-ctx.Done():
		}
	}
	return load.Wait()
}
