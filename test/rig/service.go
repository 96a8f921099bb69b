package rig

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
)

// A request steers the Service with headers, which leaves its path free for the policy.
const (
	HoldHeader   = "X-Hold"   // a duration, in place of the service time
	GateHeader   = "X-Gate"   // the Name of a Gate to wait at
	ActionHeader = "X-Action" // one of the actions below; without it the answer is Answer
)

// The values of ActionHeader.
const (
	Echo    = "echo"    // answer with the request's body, ReceivedHeader and EchoTrailer
	Reset   = "reset"   // break off the exchange instead of finishing it
	Tunnel  = "tunnel"  // accept an upgrade or CONNECT, and echo its bytes
	Decline = "decline" // answer 403
	Decode  = "decode"  // count the body as what it decodes to
)

// What the Service sends.
const (
	Answer         = "ok\n"
	ReceivedHeader = "X-Received" // the request's headers, as JSON
	EchoTrailer    = "X-Echoed"
)

// ServiceOptions configures a Service. The zero value answers at once, on a free port.
type ServiceOptions struct {
	Addr        string
	Workers     int           // requests worked on at once, while the rest queue; 0 is no limit
	ServiceTime time.Duration // spent on each request, even if its client has gone
	// Pace, if set, gives that time instead, as a worker takes the request up.
	Pace func(held Usage) time.Duration
	// Cancels drops a request as soon as its client has gone, whether it is queued or under way.
	Cancels bool
}

// A Service is the server behind Envoy. It speaks HTTP/1.1, cleartext HTTP/2 and gRPC.
type Service struct {
	Addr string
	witness

	server      *http.Server
	grpc        *grpc.Server // served through server
	serviceTime time.Duration
	pace        func(Usage) time.Duration
	cancels     bool
	pausedUntil atomic.Pointer[time.Time]
	workers     chan struct{} // nil for no limit
	gates       sync.Map      // name to *Gate
	gateCount   atomic.Int64
	stopped     chan struct{}
	stopOnce    sync.Once
}

type connKey struct{}

// StartService starts a Service in this process.
func StartService(opts ServiceOptions) (*Service, error) {
	l, err := net.Listen("tcp", cmp.Or(opts.Addr, "127.0.0.1:0"))
	if err != nil {
		return nil, err
	}
	s := &Service{Addr: l.Addr().String(), serviceTime: opts.ServiceTime, pace: opts.Pace, cancels: opts.Cancels, stopped: make(chan struct{})}
	if opts.Workers > 0 {
		s.workers = make(chan struct{}, opts.Workers)
	}
	s.grpc = s.newGRPCServer()
	s.server = &http.Server{Handler: http.HandlerFunc(s.serve), Protocols: new(http.Protocols), MaxHeaderValueCount: 10_000}
	s.server.ConnContext = func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) }
	// Envoy opens more streams than the default allows before it hears of the limit.
	s.server.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 1 << 20}
	s.server.Protocols.SetHTTP1(true)
	s.server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = s.server.Serve(l) }() // returns when stopped
	return s, nil
}

// Stop drops every connection and abandons all work.
func (s *Service) Stop() {
	s.stopOnce.Do(func() { close(s.stopped) })
	_ = s.server.Close() // nothing is left to do about a failure
}

// Pause lets no work finish for a time. Requests still arrive, and are held. It returns at once.
func (s *Service) Pause(d time.Duration) {
	until := time.Now().Add(d)
	s.pausedUntil.Store(&until)
}

func (s *Service) serve(w http.ResponseWriter, r *http.Request) {
	if fromGRPCClient(r) {
		s.grpc.ServeHTTP(w, r)
		return
	}
	s.answer(w, r)
	if r.Header.Get(ActionHeader) == Tunnel {
		tunnel(w, r)
	}
}

// answer is the part of an exchange that the witness counts. It declares no
// length, so net/http sends the last byte only after it has returned, and the
// next request cannot be admitted while this one is still on the record.
func (s *Service) answer(w http.ResponseWriter, r *http.Request) {
	v := s.enter()
	defer v.leave()
	if conn, ok := r.Context().Value(connKey{}).(net.Conn); ok && r.ProtoMajor == 1 {
		// A backlog of abandoned work would otherwise use up our descriptors.
		defer context.AfterFunc(r.Context(), func() { conn.Close() })()
	}
	action, gate := r.Header.Get(ActionHeader), r.Header.Get(GateHeader)

	var kept bytes.Buffer
	var sink io.Writer = v
	if action == Echo {
		sink = io.MultiWriter(v, &kept)
	}
	// What follows the headers of a CONNECT is the tunnel, not a body.
	if r.Body != http.NoBody && r.Method != http.MethodConnect {
		var body io.Reader = r.Body
		var err error
		if action == Decode {
			body, err = Codecs[r.Header.Get("Content-Encoding")].Decompress(body)
		}
		if err == nil {
			_, err = io.Copy(sink, body)
		}
		if err != nil {
			panic(http.ErrAbortHandler)
		}
	}
	s.work(r.Context(), r.Header.Get(HoldHeader), gate)

	body := []byte(Answer)
	switch action {
	case Tunnel:
		return
	case Decline:
		w.WriteHeader(http.StatusForbidden)
	case Echo:
		received, _ := json.Marshal(r.Header) // strings always marshal
		w.Header().Set(ReceivedHeader, string(received))
		w.Header().Set(http.TrailerPrefix+EchoTrailer, "all")
		body = kept.Bytes()
	}
	// A failed write means that the client has gone, which changes nothing here.
	if g := s.gate(gate, MidBody); g != nil {
		_, _ = w.Write(body[:len(body)/2])
		_ = http.NewResponseController(w).Flush()
		body = body[len(body)/2:]
		s.pass(g)
	}
	if action == Reset {
		panic(http.ErrAbortHandler)
	}
	_, _ = w.Write(body)
}

// work is what comes between a request and its answer. It takes the values of HoldHeader and GateHeader.
func (s *Service) work(ctx context.Context, hold, gate string) {
	d, err := time.ParseDuration(hold)
	if err != nil {
		d = s.serviceTime
	}
	if !s.cancels {
		ctx = context.Background()
	}
	s.spend(ctx, d)
	if g := s.gate(gate, BeforeHeaders); g != nil {
		s.pass(g)
	}
}

func (s *Service) spend(ctx context.Context, d time.Duration) {
	if d <= 0 && s.pace == nil && s.pausedUntil.Load() == nil {
		return
	}
	if s.workers != nil {
		select {
		case s.workers <- struct{}{}:
			defer func() { <-s.workers }()
		case <-ctx.Done():
			return
		}
	}
	if s.pace != nil {
		d = s.pace(s.Held())
	}
	s.sleep(ctx, d)
	if until := s.pausedUntil.Load(); until != nil {
		s.sleep(ctx, time.Until(*until))
	}
}

func (s *Service) sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	case <-s.stopped:
	}
}

func tunnel(w http.ResponseWriter, r *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotImplemented)
		return
	}
	defer conn.Close()
	head := "HTTP/1.1 200 OK\r\n\r\n"
	if r.Method != http.MethodConnect {
		head = "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: " + r.Header.Get("Upgrade") + "\r\n\r\n"
	}
	if _, err := io.WriteString(conn, head); err == nil {
		_, _ = io.Copy(conn, buffered.Reader) // until either side hangs up
	}
}
