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
	// FixedTimer, if set before serving, stops requests to extend Envoy's timer. An
	// Envoy that does not allow that logs each one.
	FixedTimer bool

	gate *exchange.Gate
	log  *slog.Logger

	open      register
	anySound  atomic.Bool // some connection has sent what it was asked for
	sightings [numProblems]front.Sightings
	finishing atomic.Int64  // streams that a drain has left open until their bodies end
	missed    atomic.Uint32 // the attributes whose absence has been logged

	admissions replies[admission]
	refusals   replies[refusal]
	extensions replies[extension]
	spared     replies[spared]
	passes     replies[phase]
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
	s := &stream{Processor: p, envoy: envoy, link: linkOf(envoy.Context())}
	s.transport = grpc.ServerTransportStreamFromContext(envoy.Context()).(transport)
	p.gate.Begin(&s.exchange, s)
	p.open.add(s)
	defer p.open.remove(s)
	defer s.release()
	s.converse()
	return nil
}
