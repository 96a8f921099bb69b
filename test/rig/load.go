package rig

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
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

// A Class is one kind of request in a Load: a GET, or a POST if it has a body.
type Class struct {
	Name     string
	Rate     float64 // a second
	Headers  map[string]string
	Body     int           // bytes, declared
	Burst    int           // further requests, all sent at the start
	Deadline time.Duration // in place of the Load's, for clients that leave sooner
}

// Run offers the load and returns an Outcome for each Class, in order. It ends
// within Duration plus Deadline, and stops sending when ctx ends.
func (l Load) Run(ctx context.Context) ([]Outcome, error) {
	if addr, err := netip.ParseAddrPort(l.Addr); err != nil || !addr.Addr().IsLoopback() {
		return nil, fmt.Errorf("load goes only to loopback, not to %q", l.Addr)
	}
	if l.Duration <= 0 || l.Deadline <= 0 {
		return nil, errors.New("a load needs a duration and a deadline")
	}
	pool := &connPool{addr: l.Addr}
	defer pool.close()

	outcomes := make([]Outcome, len(l.Classes))
	start := time.Now()
	var classes sync.WaitGroup
	for i, class := range l.Classes {
		random := rand.New(rand.NewPCG(l.Seed, uint64(i)))
		classes.Go(func() { outcomes[i] = l.offer(ctx, pool, class, start, random) })
	}
	classes.Wait()
	return outcomes, ctx.Err()
}

func (l Load) offer(ctx context.Context, pool *connPool, class Class, start time.Time, random *rand.Rand) Outcome {
	request, deadline := class.encode(l.Addr), cmp.Or(class.Deadline, l.Deadline)
	var mu sync.Mutex
	var attempts []attempt
	var clients sync.WaitGroup
	send := func(at time.Duration) {
		planned := start.Add(at)
		time.Sleep(time.Until(planned))
		clients.Go(func() {
			status, err := pool.exchange(request, planned.Add(deadline))
			latency := time.Since(planned)
			mu.Lock()
			defer mu.Unlock()
			attempts = append(attempts, attempt{status, err, latency, at + latency})
		})
	}
	for range class.Burst {
		send(0)
	}
	for at := 0.0; class.Rate > 0 && ctx.Err() == nil; {
		if at += random.ExpFloat64() / class.Rate; at > l.Duration.Seconds() {
			break
		}
		send(time.Duration(at * float64(time.Second)))
	}
	clients.Wait()
	return tally(class, attempts)
}

func (c Class) encode(host string) []byte {
	var b bytes.Buffer
	if c.Body > 0 {
		fmt.Fprintf(&b, "POST / HTTP/1.1\r\nContent-Length: %d\r\n", c.Body)
	} else {
		b.WriteString("GET / HTTP/1.1\r\n")
	}
	for name, value := range c.Headers {
		fmt.Fprintf(&b, "%s: %s\r\n", name, value)
	}
	fmt.Fprintf(&b, "Host: %s\r\n\r\n", host)
	return append(b.Bytes(), make([]byte, c.Body)...)
}

// A connPool writes ready-made HTTP/1.1 requests. The load shares its cores
// with what it measures, and http.Client costs two goroutines a connection.
type connPool struct {
	addr string

	mu   sync.Mutex
	idle []*clientConn
}

type clientConn struct {
	net.Conn
	reader *bufio.Reader
}

// exchange returns the status of a response that arrived whole.
func (p *connPool) exchange(request []byte, deadline time.Time) (int, error) {
	c, err := p.take(deadline)
	if err != nil {
		return 0, err
	}
	status, reusable, err := c.roundTrip(request, deadline)
	if !reusable {
		c.Close()
		return status, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, c)
	return status, nil
}

func (p *connPool) take(deadline time.Time) (*clientConn, error) {
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		defer p.mu.Unlock()
		c := p.idle[last]
		p.idle = p.idle[:last]
		return c, nil
	}
	p.mu.Unlock()
	conn, err := (&net.Dialer{Deadline: deadline}).Dial("tcp", p.addr)
	if err != nil {
		return nil, err
	}
	return &clientConn{conn, bufio.NewReader(conn)}, nil
}

func (p *connPool) close() {
	for _, c := range p.idle {
		c.Close()
	}
}

// A request of up to this size fits in a socket's buffer, so writing it never waits for the peer.
const smallRequest = 8 << 10

func (c *clientConn) roundTrip(request []byte, deadline time.Time) (status int, reusable bool, err error) {
	if err := c.SetDeadline(deadline); err != nil {
		return 0, false, err
	}
	// A failed write shows when the response is read.
	small := len(request) <= smallRequest
	if small {
		_, _ = c.Write(request)
	} else {
		// A refusal can come before the body has gone.
		go func() { _, _ = c.Write(request) }()
	}
	resp, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return 0, false, err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return 0, false, err
	}
	return resp.StatusCode, !resp.Close && (small || resp.StatusCode == http.StatusOK), nil
}
