package processor

import (
	"time"

	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"plimsoll/internal/front"
	"plimsoll/internal/override"
)

// reply is an encoded ProcessingResponse. It is never changed, so streams share it.
type reply struct {
	message *extprocv3.ProcessingResponse
	wire    mem.BufferSlice
}

func encode(r *extprocv3.ProcessingResponse) *reply {
	return &reply{r, mem.BufferSlice{mem.SliceBuffer(marshal(r))}}
}

func marshal(m proto.Message) []byte {
	wire, err := proto.Marshal(m)
	if err != nil {
		panic(err) // only for invalid UTF-8, and no text here comes from a request
	}
	return wire
}

// recipe is all that one reply depends on.
type recipe interface {
	comparable
	build() *extprocv3.ProcessingResponse
}

// replies encodes each recipe once.
type replies[R recipe] struct{ made front.Replies[R, reply] }

func (c *replies[R]) get(recipe R) *reply {
	return c.made.Get(recipe, func(r R) *reply { return encode(r.build()) })
}

const fullDuplex = filterv3.ProcessingMode_FULL_DUPLEX_STREAMED

// admission lets a request in, and says what else Envoy should send for it.
type admission struct {
	bodyModes
	responseHeaders bool
}

func (a admission) build() *extprocv3.ProcessingResponse {
	r := requestHeaders.build()
	r.ModeOverride = override.Mode(a.request, a.response, a.responseHeaders)
	return r
}

// build gives the reply that lets a phase go on unchanged.
func (p phase) build() *extprocv3.ProcessingResponse { return p.answer(nil) }

func (p phase) answer(change *extprocv3.CommonResponse) *extprocv3.ProcessingResponse {
	headers, body := &extprocv3.HeadersResponse{}, &extprocv3.BodyResponse{Response: change}
	r := &extprocv3.ProcessingResponse{}
	switch p {
	case requestHeaders:
		r.Response = &extprocv3.ProcessingResponse_RequestHeaders{RequestHeaders: headers}
	case responseHeaders:
		r.Response = &extprocv3.ProcessingResponse_ResponseHeaders{ResponseHeaders: headers}
	case requestBody:
		r.Response = &extprocv3.ProcessingResponse_RequestBody{RequestBody: body}
	case responseBody:
		r.Response = &extprocv3.ProcessingResponse_ResponseBody{ResponseBody: body}
	case requestTrailers:
		r.Response = &extprocv3.ProcessingResponse_RequestTrailers{RequestTrailers: &extprocv3.TrailersResponse{}}
	case responseTrailers:
		r.Response = &extprocv3.ProcessingResponse_ResponseTrailers{ResponseTrailers: &extprocv3.TrailersResponse{}}
	}
	return r
}

// echo hands a chunk back unchanged. In full duplex Envoy keeps no copy, and forwards only what we send it.
func echo(m *message) *reply {
	return encode(m.phase.answer(&extprocv3.CommonResponse{BodyMutation: &extprocv3.BodyMutation{
		Mutation: &extprocv3.BodyMutation_StreamedResponse{
			StreamedResponse: &extprocv3.StreamedBodyResponse{Body: m.chunk, EndOfStream: m.endOfStream},
		},
	}}))
}

// extension restarts Envoy's timer for the reply that it is waiting for.
type extension time.Duration

func (e extension) build() *extprocv3.ProcessingResponse {
	return &extprocv3.ProcessingResponse{OverrideMessageTimeout: durationpb.New(time.Duration(e))}
}
