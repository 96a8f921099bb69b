// Package processor is the ext_proc front end: it turns Envoy's messages into an exchange's
// events, and its steps into replies.
//
// One stream is one HTTP exchange, and its end is the release. Envoy forwards a
// request whose stream ends without a verdict, so every way out of a stream that
// Envoy has not already closed sends one first.
package processor

import (
	"log/slog"
	"sync/atomic"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"

	"plimsoll/internal/exchange"
	"plimsoll/internal/front"
)

// Processor is the ext_proc service.
type Processor struct {
	// FixedTimer, if set before serving, keeps the processor from asking Envoy to extend its message timeout. An
	// Envoy that does not allow extensions logs each such request.
	FixedTimer bool

	gate *exchange.Gate
	log  *slog.Logger

	open             streamSet
	anyConfirmed     atomic.Bool // some connection has sent response headers when asked, so overrides work there
	occurrences      [numProblems]front.Occurrences
	finishing        atomic.Int64  // streams that a drain has left open until their bodies end
	loggedAttributes atomic.Uint32 // the policy.Attribute bits whose absence has been logged

	admissions   replies[admission]
	refusals     replies[refusal]
	extensions   replies[extension]
	shadowed     replies[shadowed]
	passThroughs replies[phase]
}

// New makes a processor that admits through gate.
func New(gate *exchange.Gate, log *slog.Logger) *Processor { return &Processor{gate: gate, log: log} }

// NewServer makes a gRPC server with the processor on it.
func (p *Processor) NewServer(options ...grpc.ServerOption) *grpc.Server {
	s := grpc.NewServer(append(options, grpc.ForceServerCodecV2(newCodec()))...)
	s.RegisterService(&grpc.ServiceDesc{
		ServiceName: extprocv3.ExternalProcessor_ServiceDesc.ServiceName,
		Streams:     []grpc.StreamDesc{{StreamName: "Process", Handler: p.process, ServerStreams: true, ClientStreams: true}},
	}, nil)
	return s
}

func (p *Processor) process(_ any, envoy grpc.ServerStream) error {
	s := &stream{Processor: p, envoy: envoy, conn: connStateOf(envoy.Context())}
	s.transport = grpc.ServerTransportStreamFromContext(envoy.Context()).(transport)
	p.gate.Begin(&s.exchange, s)
	p.open.add(s)
	defer p.open.remove(s)
	defer s.release()
	s.serve()
	return nil
}
