package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"sync"
	"time"
)

// A Load is open-loop traffic: arrivals are Poisson and do not wait for
// answers, so a slow service gets no relief.
type Load struct {
	Addr     string // on loopback
	Duration time.Duration
	Deadline time.Duration // when a client gives up, from its planned send time
	Seed     uint64
	Classes  []Class
}

// A Class is one kind of request in a Load: a GET, a POST if it has a body, or a gRPC call.
type Class struct {
	Name     string
	Rate     float64 // a second
	Path     string  // for HTTP; / if empty
	Headers  map[string]string
	Body     int           // bytes, declared
	Burst    int           // further requests, all sent at the start
	Deadline time.Duration // in place of the Load's, for clients that leave sooner
	Duration time.Duration // in place of the Load's, for clients that stop coming sooner
	Retries  int           // further tries after a timeout or a 503, each at once and with a new deadline
	GRPC     bool          // calls Unary, and tells it the deadline
}

// A sender makes one try, and returns the status of an answer that arrived whole.
type sender func(deadline time.Time) (int, error)

// Run offers the load and returns an Outcome for each Class, in order. It ends
// within Duration plus a Deadline for each try, and stops sending when ctx ends.
func (l Load) Run(ctx context.Context) ([]Outcome, error) {
	if addr, err := netip.ParseAddrPort(l.Addr); err != nil || !addr.Addr().IsLoopback() {
		return nil, fmt.Errorf("load goes only to loopback, not to %q", l.Addr)
	}
	if l.Duration <= 0 || l.Deadline <= 0 {
		return nil, errors.New("a load needs a duration and a deadline")
	}
	pool := &connPool{addr: l.Addr}
	defer pool.close()
	client, err := DialGRPC(l.Addr)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	outcomes := make([]Outcome, len(l.Classes))
	start := time.Now()
	var classes sync.WaitGroup
	for i, class := range l.Classes {
		random := rand.New(rand.NewPCG(l.Seed, uint64(i)))
		try := pool.sender(class)
		if class.GRPC {
			try = client.sender(class)
		}
		classes.Go(func() { outcomes[i] = l.offer(ctx, try, class, start, random) })
	}
	classes.Wait()
	return outcomes, ctx.Err()
}

func (l Load) offer(ctx context.Context, try sender, class Class, start time.Time, random *rand.Rand) Outcome {
	duration, deadline := cmp.Or(class.Duration, l.Duration), cmp.Or(class.Deadline, l.Deadline)
	var mu sync.Mutex
	var fates []fate
	var clients sync.WaitGroup
	send := func(at time.Duration) {
		planned := start.Add(at)
		time.Sleep(time.Until(planned))
		clients.Go(func() {
			status, err := try(planned.Add(deadline))
			for left := class.Retries; left > 0 && (timedOut(err) || status == http.StatusServiceUnavailable); left-- {
				status, err = try(time.Now().Add(deadline))
			}
			latency := time.Since(planned)
			mu.Lock()
			defer mu.Unlock()
			fates = append(fates, fate{status, err, latency, at + latency})
		})
	}
	for range class.Burst {
		send(0)
	}
	for at := 0.0; class.Rate > 0 && ctx.Err() == nil; {
		if at += random.ExpFloat64() / class.Rate; at > duration.Seconds() {
			break
		}
		send(time.Duration(at * float64(time.Second)))
	}
	clients.Wait()
	return tally(class, fates)
}
