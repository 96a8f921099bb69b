package main

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"plimsoll/test/rig"
)

const (
	idHeader  = "X-Exchange"
	earlyPath = "/small/early" // released at its response headers
)

// A service records on each exchange what it holds, and when. The rig's Service keeps only a
// total, which cannot tell pools or clients apart. It works on after a client has left.
type service struct {
	http.Server
	addr     string
	grpc     *grpc.Server
	expected sync.Map // idHeader's value to *exchange, until it arrives or the stretch ends
}

type exchangeKey struct{}

func startService() (*service, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &service{addr: l.Addr().String(), grpc: grpc.NewServer(grpc.UnknownServiceHandler(serveCall))}
	s.Handler, s.Protocols = http.HandlerFunc(s.serve), new(http.Protocols)
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = s.Serve(l) }() // returns when closed
	return s, nil
}

func (s *service) serve(w http.ResponseWriter, r *http.Request) {
	found, _ := s.expected.LoadAndDelete(r.Header.Get(idHeader))
	x, ok := found.(*exchange)
	if !ok {
		panic(http.ErrAbortHandler) // its stretch is over
	}
	if strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
		s.grpc.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), exchangeKey{}, x)))
		return
	}
	takeUp(x)
	defer x.drop()
	if _, err := io.Copy(x, r.Body); err != nil || work(r.Context(), x) != nil {
		panic(http.ErrAbortHandler)
	}
	// A failed write means that the client has gone, which changes nothing here.
	switch control := http.NewResponseController(w); {
	case x.shape == webSocket:
		if conn, buffered, err := control.Hijack(); err == nil {
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, buffered.Reader)
		}
		return
	case x.path == earlyPath:
		_ = control.Flush()
		sleep(r.Context(), 5*x.hold)
	}
	_, _ = io.WriteString(w, rig.Answer)
}

func takeUp(x *exchange) {
	x.step(1, 0)
	if x.arrived != nil {
		x.arrived()
	}
}

// finish waits for the work whose clients have left. Envoy must have no more to send.
func (s *service) finish(r *record) error {
	s.expected.Clear()
	return rig.Poll(func() error {
		if slices.ContainsFunc(r.exchanges, func(x *exchange) bool { return x.holding().Requests > 0 }) {
			return errors.New("the service is still at work")
		}
		return nil
	})
}

// work takes the exchange off the record before anything is sent that could release it.
func work(ctx context.Context, x *exchange) error {
	if x.hangs {
		sleep(ctx, rig.Patience)
	}
	time.Sleep(x.hold)
	x.drop()
	if x.resets {
		return errors.New("broken off")
	}
	return nil
}

func serveCall(_ any, stream grpc.ServerStream) error {
	x := stream.Context().Value(exchangeKey{}).(*exchange)
	takeUp(x)
	defer x.drop()
	for {
		var message wrapperspb.BytesValue
		err := stream.RecvMsg(&message)
		switch {
		case errors.Is(err, io.EOF):
			if err := work(stream.Context(), x); err != nil {
				return err
			}
			return stream.SendMsg(wrapperspb.Bytes([]byte(rig.Answer)))
		case err != nil:
			return err
		case x.shape != chat:
			x.step(0, len(message.GetValue()))
		case stream.SendMsg(&message) != nil: // a message that is echoed is not held
			return io.ErrClosedPipe
		}
	}
}
