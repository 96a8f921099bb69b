// Package processor holds the ext_proc conversation: Envoy's messages in, verdicts out.
//
// One stream is one HTTP exchange, and its end is the release. Envoy forwards a
// request whose stream ends without a verdict, so every way out of a stream that
// Envoy has not already closed sends one first.
package processor

import (
	"log/slog"
	"math"
	"sync/atomic"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"

	"plimsoll/internal/policy"
	"plimsoll/internal/pools"
)

// Processor is the ext_proc service.
type Processor struct {
	pools *pools.Set
	log   *slog.Logger

	open   atomic.Int64
	exempt atomic.Uint64
	missed atomic.Uint32 // the attributes whose absence has been logged

	admissions replies[admission]
	refusals   replies[refusal]
	extensions replies[extension]
	spared     replies[spared]
	passes     replies[phase]
}

// New makes a processor that admits into set.
func New(set *pools.Set, log *slog.Logger) *Processor { return &Processor{pools: set, log: log} }

// NewServer makes a gRPC server with the processor on it.
func (p *Processor) NewServer(options ...grpc.ServerOption) *grpc.Server {
	s := grpc.NewServer(append(options,
		grpc.ForceServerCodecV2(newCodec()),
		// All that Envoy buffered during a wait comes as one message, and refusing
		// it would end the stream with no verdict.
		grpc.MaxRecvMsgSize(math.MaxInt32),
	)...)
	s.RegisterService(&grpc.ServiceDesc{
		ServiceName: extprocv3.ExternalProcessor_ServiceDesc.ServiceName,
		Streams:     []grpc.StreamDesc{{StreamName: "Process", Handler: p.process, ServerStreams: true, ClientStreams: true}},
	}, nil)
	return s
}

// OpenStreams counts the exchanges that Envoy has open here.
func (p *Processor) OpenStreams() int64 { return p.open.Load() }

// Exempt counts the requests that a rule has exempted.
func (p *Processor) Exempt() uint64 { return p.exempt.Load() }

func (p *Processor) reportMissing(missing policy.Attribute) {
	for _, name := range (missing &^ policy.Attribute(p.missed.Or(uint32(missing)))).Names() {
		p.log.Warn("Envoy did not send an attribute, so such a caller is untrusted and matches no rule on it; "+
			"list it in the filter's request_attributes (an identity also needs mutual TLS)", "attribute", name)
	}
}

func (p *Processor) process(_ any, envoy grpc.ServerStream) error {
	p.open.Add(1)
	defer p.open.Add(-1)
	s := &stream{Processor: p, envoy: envoy}
	defer s.release()
	s.converse()
	return nil
}
