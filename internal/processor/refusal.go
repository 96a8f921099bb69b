package processor

import (
	"encoding/base64"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
)

// note says in Envoy's dynamic metadata why a request was refused, or would have been.
type note struct {
	why        ledger.ShedError
	pool, rule string
	priority   ledger.Priority
}

// MetadataNamespace holds the notes, if Envoy is set to receive it.
const MetadataNamespace = "plimsoll"

func (n note) metadata(shadow bool) *structpb.Struct {
	return &structpb.Struct{Fields: map[string]*structpb.Value{MetadataNamespace: structpb.NewStructValue(&structpb.Struct{
		Fields: map[string]*structpb.Value{
			"reason":   structpb.NewStringValue(n.why.Reason.String()),
			"resource": structpb.NewStringValue(n.why.Resource.String()),
			"pool":     structpb.NewStringValue(n.pool),
			"rule":     structpb.NewStringValue(n.rule),
			"priority": structpb.NewStringValue(n.priority.String()),
			"shadow":   structpb.NewBoolValue(shadow),
		},
	})}}
}

// spared is a usual reply, with a note of what shadow mode did not do.
type spared struct {
	note
	usual *reply
}

func (s spared) build() *extprocv3.ProcessingResponse {
	r := proto.CloneOf(s.usual.message)
	r.DynamicMetadata = s.metadata(true)
	return r
}

// refusal is an immediate response.
type refusal struct {
	note
	status        int
	code          codes.Code
	grpc          bool // the client speaks it
	delay, jitter time.Duration
}

// jitterSteps is enough to spread retries, and few enough to keep every reply ready-made.
const jitterSteps = 32

func newRefusal(n note, grpc bool, p policy.Reply, delay time.Duration) refusal {
	switch n.why.Reason {
	case ledger.TooLarge:
		return refusal{note: n, status: http.StatusRequestEntityTooLarge, code: codes.ResourceExhausted, grpc: grpc}
	case ledger.Stalled:
		return refusal{note: n, status: http.StatusRequestTimeout, code: codes.DeadlineExceeded, grpc: grpc}
	default:
		return refusal{n, p.Status, p.GRPCStatus, grpc, delay, time.Duration(int64(p.Jitter) * rand.Int64N(jitterSteps+1) / jitterSteps)}
	}
}

var explanations = [ledger.NumReasons]string{
	ledger.QueueFull:  "The service is overloaded, and there is no room to wait.",
	ledger.Timeout:    "The service is overloaded, and no room came in time.",
	ledger.Overloaded: "The service is overloaded, and its queue has stopped draining.",
	ledger.Deadline:   "The service is overloaded, and no room came within the request's deadline.",
	ledger.TooLarge:   "The request body is too large.",
	ledger.Deadlock:   "The service has no room for the rest of the request body.",
	ledger.Stalled:    "The request body stopped arriving, and its room was needed.",
	ledger.Draining:   "The service is busy, and its admission controller is stopping.",
	ledger.Fault:      "The admission controller could not judge the request.",
}

func (r refusal) build() *extprocv3.ProcessingResponse {
	reason := r.why.Reason
	text, retry := explanations[reason], reason != ledger.TooLarge && reason != ledger.Stalled
	headers := &extprocv3.HeaderMutation{}
	set := func(name, value string) {
		headers.SetHeaders = append(headers.SetHeaders, &corev3.HeaderValueOption{
			Header:       &corev3.HeaderValue{Key: name, RawValue: []byte(value)},
			AppendAction: corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD,
		})
	}
	set("x-plimsoll-reason", reason.String())
	if retry {
		set("retry-after", strconv.FormatInt(int64((wholeSeconds(r.delay)+r.jitter.Round(time.Second))/time.Second), 10))
	}
	if retry && r.grpc {
		set("grpc-retry-pushback-ms", strconv.FormatInt((r.delay+r.jitter).Milliseconds(), 10))
		set("grpc-status-details-bin", retryDetails(r.code, text, r.delay+r.jitter))
	}
	if !r.grpc {
		text += "\n"
	}
	return &extprocv3.ProcessingResponse{DynamicMetadata: r.metadata(false), Response: &extprocv3.ProcessingResponse_ImmediateResponse{
		ImmediateResponse: &extprocv3.ImmediateResponse{
			Status:     &typev3.HttpStatus{Code: typev3.StatusCode(r.status)},
			GrpcStatus: &extprocv3.GrpcStatus{Status: uint32(r.code)},
			Headers:    headers,
			Body:       []byte(text),
			Details:    "plimsoll_" + reason.String(),
		},
	}}
}

func retryDetails(code codes.Code, text string, delay time.Duration) string {
	info := &anypb.Any{
		TypeUrl: "type.googleapis.com/google.rpc.RetryInfo",
		Value:   marshal(&errdetails.RetryInfo{RetryDelay: durationpb.New(delay)}),
	}
	return base64.RawStdEncoding.EncodeToString(marshal(&statuspb.Status{Code: int32(code), Message: text, Details: []*anypb.Any{info}}))
}

// wholeSeconds rounds up, to one at least.
func wholeSeconds(d time.Duration) time.Duration {
	return max((d + time.Second - 1).Truncate(time.Second), time.Second)
}
