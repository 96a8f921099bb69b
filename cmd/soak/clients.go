package main

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"plimsoll/test/rig"
)

const reasonHeader = "X-Plimsoll-Reason"

var zeros = make([]byte, 2*maxBody)

// clients send exchanges to Envoy.
type clients struct {
	url          string
	http1, http2 *http.Transport
	grpc         rig.GRPCClient
	service      *service
	ids          atomic.Int64
	record       *record // replaced only at a quiet point
}

func newClients(addr string, s *service) (_ *clients, err error) {
	c := &clients{
		url: "http://" + addr, service: s,
		http1: &http.Transport{MaxIdleConnsPerHost: 400, DisableCompression: true},
		http2: &http.Transport{Protocols: new(http.Protocols), DisableCompression: true},
	}
	c.http2.Protocols.SetUnencryptedHTTP2(true)
	c.grpc, err = rig.DialGRPC(addr)
	return c, err
}

// send runs an exchange to its end, and records it.
func (c *clients) send(ctx context.Context, x *exchange) {
	ctx, leave := context.WithTimeout(ctx, cmp.Or(x.patience, 2*rig.Patience))
	defer leave()
	if x.leaves {
		x.arrived = func() { time.AfterFunc(x.hold/2, leave) }
	}
	id := strconv.FormatInt(c.ids.Add(1), 10)
	header := http.Header{idHeader: {id}, "X-Priority": {x.priority}, "X-Tenant": {x.tenant}}
	if x.deadline > 0 {
		header.Set("X-Envoy-Expected-Rq-Timeout-Ms", strconv.FormatInt(x.deadline.Milliseconds(), 10))
	}
	x.sent = time.Now()
	c.service.expected.Store(id, x)
	if x.shape >= unary {
		c.call(ctx, x, header)
	} else {
		c.request(ctx, x, header)
	}
	x.ended = time.Now()
	c.record.add(x)
}

func (c *clients) request(ctx context.Context, x *exchange, header http.Header) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url+x.path, nil)
	if err != nil {
		panic(err) // the paths are constants
	}
	req.Header = header
	transport := c.http1
	if x.http2 && x.shape != webSocket {
		transport = c.http2
	}
	post := func(length int, body io.ReadCloser) {
		req.Method, req.ContentLength, req.Body = http.MethodPost, int64(length), body
	}
	switch x.shape {
	case declared:
		post(x.size, io.NopCloser(bytes.NewReader(zeros[:x.size])))
	case undeclared:
		post(-1, io.NopCloser(&trickle{left: x.size}))
	case stalled:
		body, w := io.Pipe()
		defer context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })()
		go func() { _, _ = w.Write(zeros[:x.size/2]) }() // ends when the transport closes the body
		post(x.size, body)
	case webSocket:
		header.Set("Connection", "upgrade")
		header.Set("Upgrade", "websocket")
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return
	}
	defer resp.Body.Close()
	var answer io.Reader = resp.Body
	if tunnel, ok := resp.Body.(io.ReadWriteCloser); ok {
		defer context.AfterFunc(ctx, func() { tunnel.Close() })()
		sleep(ctx, 5*x.hold)
		_, _ = io.WriteString(tunnel, rig.Answer) // a failure shows in the echo
		answer = io.LimitReader(tunnel, int64(len(rig.Answer)))
	}
	text, err := io.ReadAll(answer)
	x.answered, x.refused = err == nil && string(text) == rig.Answer, resp.Header.Get(reasonHeader) != ""
}

// A trickle is a body that comes in pieces, so that growing ones overlap.
type trickle struct{ left int }

func (t *trickle) Read(p []byte) (int, error) {
	if t.left == 0 {
		return 0, io.EOF
	}
	time.Sleep(2 * ms)
	n := copy(p, zeros[:min(t.left, 16*kib)])
	t.left -= n
	return n, nil
}

func (c *clients) call(ctx context.Context, x *exchange, header http.Header) {
	sent := metadata.MD{}
	for name, values := range header {
		sent[strings.ToLower(name)] = values
	}
	ctx = metadata.NewOutgoingContext(ctx, sent)
	var trailer metadata.MD
	defer func() { x.refused = len(trailer.Get(reasonHeader)) > 0 }()
	if x.shape == unary {
		_, err := c.grpc.Call(ctx, x.path, zeros[:x.size], grpc.Trailer(&trailer))
		x.answered = err == nil
		return
	}
	stream, err := c.grpc.Open(ctx, x.path)
	if err != nil {
		return
	}
	// Recv reports whatever goes wrong in sending.
	for range 3 {
		_ = stream.Send(zeros[:x.size/3])
		sleep(ctx, 3*ms)
	}
	_ = stream.CloseSend()
	for err == nil {
		var answer []byte
		answer, err = stream.Recv()
		x.answered = x.answered || string(answer) == rig.Answer
	}
	trailer = stream.Trailer()
}
