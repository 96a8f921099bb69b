package rig

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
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
	Name    string
	Rate    float64 // a second
	Headers map[string]string
	Body    int // bytes, declared
}

// An Outcome is what became of a Class. Sent is the sum of the other counts.
type Outcome struct {
	Class
	Sent   int
	Served int // answered 200 within the deadline
	Shed   int // answered 413, 429 or 503
	Late   int // not answered within the deadline
	Failed int // anything else

	// Latencies are those of the served, sorted. They count from the planned
	// send time, so a generator that falls behind hides no delay.
	Latencies []time.Duration
}

// Percentile returns the latency that p percent of the served were within, or 0 if none was.
func (o Outcome) Percentile(p float64) time.Duration {
	if len(o.Latencies) == 0 {
		return 0
	}
	return o.Latencies[max(int(math.Ceil(p/100*float64(len(o.Latencies))))-1, 0)]
}

func (o *Outcome) record(status int, err error, latency time.Duration) {
	o.Sent++
	var netErr net.Error
	switch {
	case errors.As(err, &netErr) && netErr.Timeout():
		o.Late++
	case status == http.StatusOK:
		o.Served++
		o.Latencies = append(o.Latencies, latency)
	case status == http.StatusServiceUnavailable, status == http.StatusTooManyRequests, status == http.StatusRequestEntityTooLarge:
		o.Shed++
	default:
		o.Failed++
	}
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
	outcome := Outcome{Class: class}
	request := class.encode(l.Addr)
	var mu sync.Mutex
	var clients sync.WaitGroup
	for at := 0.0; class.Rate > 0 && ctx.Err() == nil; {
		if at += random.ExpFloat64() / class.Rate; at > l.Duration.Seconds() {
			break
		}
		planned := start.Add(time.Duration(at * float64(time.Second)))
		time.Sleep(time.Until(planned))
		clients.Go(func() {
			status, err := pool.exchange(request, planned.Add(l.Deadline))
			latency := time.Since(planned)
			mu.Lock()
			defer mu.Unlock()
			outcome.record(status, err, latency)
		})
	}
	clients.Wait()
	slices.Sort(outcome.Latencies)
	return outcome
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
