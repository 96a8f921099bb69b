package rig

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

func (c Class) encode(host string) []byte {
	var b bytes.Buffer
	if c.Body > 0 {
		fmt.Fprintf(&b, "POST %s HTTP/1.1\r\nContent-Length: %d\r\n", cmp.Or(c.Path, "/"), c.Body)
	} else {
		fmt.Fprintf(&b, "GET %s HTTP/1.1\r\n", cmp.Or(c.Path, "/"))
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

func (p *connPool) sender(class Class) sender {
	request := class.encode(p.addr)
	return func(deadline time.Time) (int, error) { return p.exchange(request, deadline) }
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
