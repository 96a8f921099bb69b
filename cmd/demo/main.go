// Command demo puts a small service through a retry storm and a flood, without Plimsoll and
// with it. With -stay it leaves the shipped configuration running instead.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	stay := flag.Bool("stay", false, "run the shipped configuration until interrupted")
	flag.Parse()
	run := compare
	if *stay {
		run = serve
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func compare(ctx context.Context) error {
	if err := retryStorm(ctx); err != nil {
		return err
	}
	return flood(ctx)
}
