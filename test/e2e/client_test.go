package e2e

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

type protocol int

const (
	http1 protocol = iota
	http2
)

func newClients() map[protocol]*http.Transport {
	h2c := new(http.Protocols)
	h2c.SetUnencryptedHTTP2(true)
	return map[protocol]*http.Transport{http1: {MaxIdleConnsPerHost: 64}, http2: {Protocols: h2c}}
}

type headers map[string]string

// A request is a GET, or a POST if it has a body.
type request struct {
	protocol   protocol
	method     string // in place of GET or POST
	path       string
	headers    headers
	trailers   http.Header
	gate       *rig.Gate
	action     string
	body       []byte
	source     io.Reader // in place of body, and of undeclared length
	undeclared bool      // send no Content-Length
	stall      bool      // send half the body, and then nothing
}

// framings are the ways to send a body.
var framings = map[string]request{
	"HTTP1 declared":   {protocol: http1},
	"HTTP1 undeclared": {protocol: http1, undeclared: true},
	"HTTP2 declared":   {protocol: http2},
	"HTTP2 undeclared": {protocol: http2, undeclared: true},
}

// payload returns bytes in which a lost, repeated or misplaced chunk shows.
func payload(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}

func (r request) build(ctx context.Context, url string) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url+r.path, nil)
	if err != nil {
		return nil, err
	}
	for name, value := range r.headers {
		req.Header.Set(name, value)
	}
	req.Host = r.headers["Host"]
	if r.gate != nil {
		req.Header.Set(rig.GateHeader, r.gate.Name)
	}
	if r.action != "" {
		req.Header.Set(rig.ActionHeader, r.action)
	}
	if r.source != nil {
		req.Method, req.Body, req.ContentLength = http.MethodPost, io.NopCloser(r.source), -1
	}
	if r.body == nil {
		return req, nil
	}
	var body io.Reader = bytes.NewReader(r.body)
	if r.stall {
		silence, end := io.Pipe()
		context.AfterFunc(ctx, func() { end.CloseWithError(ctx.Err()) })
		body = io.MultiReader(io.LimitReader(body, int64(len(r.body)/2)), silence)
	}
	req.Method, req.Body, req.ContentLength, req.Trailer = http.MethodPost, io.NopCloser(body), int64(len(r.body)), r.trailers
	if r.undeclared {
		req.ContentLength = -1
	}
	return req, nil
}

type reply struct {
	status          int
	header, trailer http.Header
	body            []byte
	err             error
}

func readReply(resp *http.Response, err error) reply {
	if err != nil {
		return reply{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, resp.Header, resp.Trailer, body, err}
}

// A call is a request under way.
type call struct {
	leave     context.CancelFunc
	responded chan struct{} // closed at the response's headers, or at a failure
	done      chan struct{}
	reply     reply // set before done is closed
}

func (s *stack) start(r request) *call {
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*rig.Patience)
	c := &call{leave: cancel, responded: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(c.done)
		var resp *http.Response
		req, err := r.build(ctx, s.Envoy.URL())
		if err == nil {
			req.Method = cmp.Or(r.method, req.Method)
			resp, err = s.clients[r.protocol].RoundTrip(req)
		}
		close(c.responded)
		c.reply = readReply(resp, err)
	}()
	return c
}

func (s *stack) startMany(n int, r request) []*call {
	calls := make([]*call, n)
	for i := range calls {
		calls[i] = s.start(r)
	}
	return calls
}

// An upload is an HTTP/2 call whose body the test sends piece by piece.
type upload struct {
	*call
	body *io.PipeWriter
}

func (s *stack) startUpload(r request) upload {
	source, body := io.Pipe()
	r.protocol, r.source = http2, source
	u := upload{s.start(r), body}
	context.AfterFunc(s.t.Context(), u.end)
	go func() {
		<-u.responded
		source.Close()
	}()
	return u
}

// send fails only once the call has been answered, and then the reply says why.
func (u upload) send(piece []byte) { _, _ = u.body.Write(piece) }

func (u upload) end() { u.body.Close() }

// dialingWith returns a view of s whose HTTP/1.1 connections come from dial.
func (s *stack) dialingWith(dial func(ctx context.Context, network, addr string) (net.Conn, error)) *stack {
	view := *s
	view.clients = newClients()
	view.clients[http1].DialContext = dial
	return &view
}

func (c *call) wait() reply {
	<-c.done
	return c.reply
}

func (c *call) ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (s *stack) do(r request) reply { return s.start(r).wait() }

// A holding is requests that the service has stopped at a gate.
type holding struct {
	gate  *rig.Gate
	calls []*call
}

// hold sends n requests and waits until the service holds them all before its response headers.
func (s *stack) hold(n int, r request) holding {
	s.t.Helper()
	r.gate = s.Service.NewGate(rig.BeforeHeaders)
	calls := s.startMany(n, r)
	s.awaitArrivals(r.gate, n)
	return holding{r.gate, calls}
}

// enqueue sends n requests and waits until they have joined the queue. Once admitted, they stop at a gate.
func (s *stack) enqueue(n int, r request) holding {
	s.t.Helper()
	before := s.metric(queued)
	r.gate = s.Service.NewGate(rig.BeforeHeaders)
	calls := s.startMany(n, r)
	s.awaitMetric(queued, before+n)
	return holding{r.gate, calls}
}

// holdMidBody waits until the client has the headers of a response whose body the service holds.
func (s *stack) holdMidBody(r request) holding {
	s.t.Helper()
	r.gate = s.Service.NewGate(rig.MidBody)
	c := s.start(r)
	<-c.responded
	s.awaitArrivals(r.gate, 1)
	return holding{r.gate, []*call{c}}
}

// finish lets the requests go, and requires that all are served.
func (s *stack) finish(holdings ...holding) {
	s.t.Helper()
	for _, h := range holdings {
		h.gate.Open()
	}
	for _, h := range holdings {
		for _, c := range h.calls {
			s.requireServed(c.wait())
		}
	}
}

// capacity returns how many such requests an empty pool with no queue lets into the service at once.
func (s *stack) capacity(r request) int {
	s.t.Helper()
	s.awaitEmpty()
	r.gate = s.Service.NewGate(rig.BeforeHeaders)
	h := holding{gate: r.gate}
	for len(h.calls) < 100 {
		c := s.start(r)
		await(s.t, "held or answered", true, func() bool { return c.ended() || h.gate.Arrived() > len(h.calls) })
		if c.ended() {
			s.requireShed(c.reply, "queue_full")
			break
		}
		h.calls = append(h.calls, c)
	}
	s.finish(h)
	return h.gate.Arrived()
}

func (s *stack) requireServed(r reply) {
	s.t.Helper()
	require.NoError(s.t, r.err)
	require.Equal(s.t, http.StatusOK, r.status, "%.100s", r.body)
}

func (s *stack) requireShed(r reply, reason string) {
	s.t.Helper()
	want := http.StatusServiceUnavailable
	switch reason {
	case "too_large":
		want = http.StatusRequestEntityTooLarge
	case "stalled":
		want = http.StatusRequestTimeout
	}
	s.requireRefused(r, want, reason)
}

func (s *stack) requireRefused(r reply, want int, reason string) {
	s.t.Helper()
	require.Equal(s.t, want, r.status, "error: %v", r.err)
	require.Equal(s.t, reason, r.header.Get("X-Plimsoll-Reason"))
}

// requireFull requires that a request is shed and never reaches the service.
func (s *stack) requireFull() {
	s.t.Helper()
	seen := s.Service.Seen()
	s.requireShed(s.do(request{}), "queue_full")
	require.Equal(s.t, seen, s.Service.Seen(), "requests that reached the service")
}

func (s *stack) assertEchoed(sent []byte, r reply, name string) {
	s.t.Helper()
	s.requireServed(r)
	assert.True(s.t, bytes.Equal(sent, r.body), "%s: sent %d bytes and got %d that differ", name, len(sent), len(r.body))
}

// A wire is an HTTP/1.1 connection, for what net/http will not send or show.
type wire struct {
	s      *stack
	conn   net.Conn
	reader *bufio.Reader
	method string
}

// dial sends a request's first line and headers.
func (s *stack) dial(method, target string, lines ...string) *wire {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.Envoy.Addr)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	require.NoError(s.t, conn.SetDeadline(time.Now().Add(rig.Patience)))
	w := &wire{s, conn, bufio.NewReader(conn), method}
	head := append([]string{method + " " + target + " HTTP/1.1", "Host: service.test:80"}, lines...)
	w.write(strings.Join(head, "\r\n") + "\r\n\r\n")
	return w
}

func (w *wire) write(text string) {
	w.s.t.Helper()
	_, err := io.WriteString(w.conn, text)
	require.NoError(w.s.t, err)
}

// head reads a response as far as its body.
func (w *wire) head() reply {
	w.s.t.Helper()
	resp, err := http.ReadResponse(w.reader, &http.Request{Method: w.method})
	require.NoError(w.s.t, err)
	return reply{status: resp.StatusCode, header: resp.Header}
}
