package processor

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"plimsoll/internal/exchange"
	"plimsoll/internal/policy"
)

func metadataOf(entry exchange.LogEntry, shadow bool) *structpb.Struct {
	fields := map[string]*structpb.Value{policy.ShadowField: structpb.NewBoolValue(shadow)}
	for _, f := range entry.Fields() {
		fields[f.Name] = structpb.NewStringValue(f.Value)
	}
	return &structpb.Struct{Fields: map[string]*structpb.Value{policy.LogNamespace: structpb.NewStructValue(&structpb.Struct{Fields: fields})}}
}

// shadowed is the usual reply, plus metadata that tells the access log what shadow mode would have refused.
type shadowed struct {
	exchange.LogEntry
	usual *reply
}

func (s shadowed) build() *extprocv3.ProcessingResponse {
	r := proto.CloneOf(s.usual.message)
	r.DynamicMetadata = metadataOf(s.LogEntry, true)
	return r
}

// refusal is an immediate response.
type refusal struct{ exchange.Refusal }

func (r refusal) build() *extprocv3.ProcessingResponse {
	reply, headers := r.Reply(), &extprocv3.HeaderMutation{}
	for _, h := range reply.Headers {
		headers.SetHeaders = append(headers.SetHeaders, &corev3.HeaderValueOption{
			Header:       &corev3.HeaderValue{Key: h.Name, RawValue: []byte(h.Value)},
			AppendAction: corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD,
		})
	}
	return &extprocv3.ProcessingResponse{DynamicMetadata: metadataOf(r.LogEntry, false), Response: &extprocv3.ProcessingResponse_ImmediateResponse{
		ImmediateResponse: &extprocv3.ImmediateResponse{
			Status:     &typev3.HttpStatus{Code: typev3.StatusCode(reply.Status)},
			GrpcStatus: &extprocv3.GrpcStatus{Status: uint32(reply.Code)},
			Headers:    headers,
			Body:       reply.Body,
			Details:    reply.Details,
		},
	}}
}
