package main

import (
	"net"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
)

// stockServer is the least that anyone would write: generated messages, default options.
type stockServer struct {
	extprocv3.UnimplementedExternalProcessorServer
}

func (stockServer) Process(stream extprocv3.ExternalProcessor_ProcessServer) error {
	for {
		req, err := stream.Recv()
		if err != nil {
			return nil //nolint:nilerr // the usual end of a stream
		}
		var reply extprocv3.ProcessingResponse
		if req.GetRequestHeaders() != nil {
			reply.Response = &extprocv3.ProcessingResponse_RequestHeaders{RequestHeaders: &extprocv3.HeadersResponse{}}
		} else {
			reply.Response = &extprocv3.ProcessingResponse_ResponseTrailers{ResponseTrailers: &extprocv3.TrailersResponse{}}
		}
		if err := stream.Send(&reply); err != nil {
			return err
		}
	}
}

func serveStock(address string) error {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	s := grpc.NewServer()
	extprocv3.RegisterExternalProcessorServer(s, stockServer{})
	return s.Serve(l)
}
