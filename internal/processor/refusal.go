package processor

import (
	"encoding/base64"
	"net/http"
	"strconv"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"plimsoll/internal/ledger"
)

// refusal is an immediate response.
type refusal struct {
	reason     ledger.Reason
	grpc       bool // the client speaks it
	retryAfter time.Duration
}

var explanations = [ledger.NumReasons]string{
	ledger.QueueFull: "The service is overloaded, and there is no room to wait.",
	ledger.Timeout:   "The service is overloaded, and no room came in time.",
	ledger.TooLarge:  "The request body is too large.",
	ledger.Deadlock:  "The service has no room for the rest of the request body.",
	ledger.Draining:  "The service is busy, and its admission controller is stopping.",
	ledger.Fault:     "The admission controller could not judge the request.",
}

func (r refusal) build() *extprocv3.ProcessingResponse {
	status, code, retry := http.StatusServiceUnavailable, codes.Unavailable, true
	if r.reason == ledger.TooLarge {
		status, code, retry = http.StatusRequestEntityTooLarge, codes.ResourceExhausted, false
	}
	text := explanations[r.reason]
	headers := &extprocv3.HeaderMutation{}
	set := func(name, value string) {
		headers.SetHeaders = append(headers.SetHeaders, &corev3.HeaderValueOption{
			Header:       &corev3.HeaderValue{Key: name, RawValue: []byte(value)},
			AppendAction: corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD,
		})
	}
	set("x-plimsoll-reason", r.reason.String())
	if retry {
		set("retry-after", strconv.FormatInt(int64(r.retryAfter/time.Second), 10))
	}
	if retry && r.grpc {
		set("grpc-retry-pushback-ms", strconv.FormatInt(r.retryAfter.Milliseconds(), 10))
		set("grpc-status-details-bin", retryDetails(code, text, r.retryAfter))
	}
	if !r.grpc {
		text += "\n"
	}
	return &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_ImmediateResponse{
		ImmediateResponse: &extprocv3.ImmediateResponse{
			Status:     &typev3.HttpStatus{Code: typev3.StatusCode(status)},
			GrpcStatus: &extprocv3.GrpcStatus{Status: uint32(code)},
			Headers:    headers,
			Body:       []byte(text),
			Details:    "plimsoll_" + r.reason.String(),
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
