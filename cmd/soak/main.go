// Command soak sends seeded traffic of every kind through a real Envoy, with every
// feature on, while it harms the clients, the service, Envoy and the server.
//
// The run is a row of stretches. After each the traffic stops, and at that quiet
// point the limits, the outcomes, the gauges and the server's footprint are checked.
// The seed fixes the order of requests and of faults, but not how they interleave.
// It needs Linux and valkey-server.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

var (
	length   = flag.Duration("for", 30*time.Minute, "run for at least this long; the hard stop is at twice this and a minute")
	requests = flag.Int("requests", 5_000_000, "and until the server has judged this many requests")
	module   = flag.Bool("module", false, "soak the module in place of the server, and update Envoy's listener every second or so")
	seed     = flag.Uint64("seed", 1, "the seed of the traffic and the faults")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintf(os.Stderr, "soak failed, with seed %d:\n%v\n", *seed, err)
		os.Exit(1)
	}
}

// A soak is a run, and what it has seen so far.
type soak struct {
	*stack
	clients         *clients
	traffic, faults *rand.Rand
	began           time.Time

	judged, exact, bounded int
	first, last            reading // of the server that is up now
	summary
}

func run() error {
	if *length <= 0 || *requests <= 0 {
		return errors.New("-for and -requests must be above zero")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	st, err := startStack()
	if err != nil {
		return err
	}
	defer st.stop()
	c, err := newClients(st.envoy.Addr, st.service)
	if err != nil {
		return err
	}
	s := &soak{
		stack: st, clients: c, began: time.Now(), summary: newSummary(),
		traffic: rand.New(rand.NewPCG(*seed, 0)), faults: rand.New(rand.NewPCG(*seed, 1)),
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 2**length+time.Minute, errors.New("the hard stop came first"))
	defer cancel()
	defer s.printSummary()
	for i, minutes := 0, 0; time.Since(s.began) < *length || s.judged < *requests; i++ {
		if err := s.stretch(ctx, s.plan(i)); err != nil {
			return fmt.Errorf("stretch %d: %w", i, err)
		}
		if now := int(time.Since(s.began).Minutes()); now > minutes {
			minutes = now
			s.printProgress()
		}
	}
	return nil
}

// stretch runs traffic and faults, lets every request end, and checks.
func (s *soak) stretch(ctx context.Context, faults []fault) error {
	span := min(*length/5, time.Minute)
	busy, cancel := context.WithTimeout(ctx, span)
	defer cancel()
	calm := len(faults) == 0
	s.clients.record = &record{}

	var all sync.WaitGroup
	all.Go(func() { s.clients.offer(busy, s.traffic, s.rate(), calm) })
	all.Go(func() { s.clients.stall(busy) })
	all.Go(func() { s.clients.quit(busy, s.admin) })
	all.Go(func() { poll(busy, s.admin) })
	err := s.disturb(busy, span, faults)
	if err != nil {
		cancel()
	}
	all.Wait()
	if err := errors.Join(err, context.Cause(ctx)); err != nil {
		return err
	}
	return s.check(s.clients.record, calm)
}

// rate aims a little ahead, and makes up for outages and a busy machine, within reason.
func (s *soak) rate() float64 {
	even := float64(*requests) / length.Seconds()
	needed := float64(*requests-s.judged) / max(*length-time.Since(s.began), time.Second).Seconds()
	return 1.05 * min(max(needed, even), 1.3*even)
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
