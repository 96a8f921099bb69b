package exchange

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
)

// A LogEntry says, for the access log, why a request was refused or would have been.
type LogEntry struct {
	Why        ledger.ShedError
	Pool, Rule string
	Priority   ledger.Priority
}

// A Field is a header, or an entry of a LogEntry.
type Field struct{ Name, Value string }

// Fields lists the entry's text fields. The front end adds policy.ShadowField, which is a boolean.
func (entry LogEntry) Fields() []Field {
	return []Field{
		{"reason", entry.Why.Reason.String()}, {"resource", entry.Why.Resource.String()},
		{"pool", entry.Pool}, {"rule", entry.Rule}, {"priority", entry.Priority.String()},
	}
}

// A Refusal is all that a Reply depends on. It has few distinct values, so a front end can cache replies by it.
type Refusal struct {
	LogEntry
	status        int
	code          code.Code
	protocol      policy.Protocol
	inJSON        bool  // the call's messages are JSON, not protobuf
	asJSON        bool  // the policy asks for errors in JSON
	limit         int64 // the size that a body has exceeded, for ledger.TooLarge
	delay, jitter time.Duration
}

// A Reply is what the client of a refused request gets.
type Reply struct {
	Status  int
	Code    code.Code // for a gRPC client
	Headers []Field
	Body    []byte
	Details string // for the access log
}

// jitterSteps is how finely the jitter is divided: enough to spread retries, and few enough to cache every reply.
const jitterSteps = 32

func newRefusal(entry LogEntry, p policy.Reply) *Refusal {
	r := &Refusal{LogEntry: entry, asJSON: p.JSON}
	switch entry.Why.Reason {
	case ledger.TooLarge:
		r.status, r.code = http.StatusRequestEntityTooLarge, code.Code_RESOURCE_EXHAUSTED
	case ledger.Stalled:
		r.status, r.code = http.StatusRequestTimeout, code.Code_DEADLINE_EXCEEDED
	default:
		r.status, r.code, r.delay = p.Status, p.GRPCStatus, p.RetryAfter
		r.jitter = time.Duration(int64(p.Jitter) * rand.Int64N(jitterSteps+1) / jitterSteps)
	}
	return r
}

// blamesRequest is true if the same request would only be refused again.
func (r Refusal) blamesRequest() bool {
	return r.Why.Reason == ledger.TooLarge || r.Why.Reason == ledger.Stalled
}

var explanations = [ledger.NumReasons]string{
	ledger.QueueFull:  "The service is overloaded, and there is no room to wait.",
	ledger.Timeout:    "The service is overloaded, and no room came in time.",
	ledger.Overloaded: "The service is overloaded, and its queue has stopped draining.",
	ledger.Deadline:   "The service is overloaded, and no room came within the request's deadline.",
	ledger.TooLarge:   "The request body is too large.",
	ledger.Deadlock:   "The service has no room for the rest of the request body.",
	ledger.NoRoom:     "The service has no room for the rest of the request body.",
	ledger.Stalled:    "The request body stopped arriving, and its room was needed.",
	ledger.Draining:   "The service is busy, and its admission controller is stopping.",
	ledger.Fault:      "The admission controller could not judge the request.",
}

// Reply builds the response, in the client's protocol.
func (r Refusal) Reply() Reply {
	reason := r.Why.Reason
	text, retry := explanations[reason], !r.blamesRequest()
	if reason == ledger.TooLarge {
		text += fmt.Sprintf(" The limit is %v.", policy.Size(r.limit))
	}
	reply := Reply{Code: r.code, Details: "plimsoll_" + reason.String()}
	set := func(name, value string) { reply.Headers = append(reply.Headers, Field{name, value}) }
	set("x-plimsoll-reason", reason.String())
	if retry {
		set("retry-after", strconv.FormatInt(int64((policy.WholeSeconds(r.delay)+r.jitter.Round(time.Second))/time.Second), 10))
	}
	if retry && r.protocol != policy.HTTP && r.protocol != policy.Connect {
		set("grpc-retry-pushback-ms", strconv.FormatInt((r.delay+r.jitter).Milliseconds(), 10))
		set("grpc-status-details-bin", retryDetails(r.code, text, r.delay+r.jitter))
	}
	reply.Status, reply.Body = r.frame(text, set)
	return reply
}

// frame puts the text where the client's protocol expects it. gRPC and Connect streams get status 200, since for any
// other their clients ignore our code and make one up from the status.
func (r Refusal) frame(text string, set func(name, value string)) (status int, content []byte) {
	const grpcWebTrailers, connectEnd = 0x80, 0x02 // the flags of a stream's last message
	message := func(flags byte, payload string) []byte {
		return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(payload))), payload...)
	}
	codec := "+proto"
	if r.inJSON {
		codec = "+json"
	}
	switch r.protocol {
	case policy.HTTP:
		if r.asJSON {
			set("content-type", "application/json")
			return r.status, r.errorObject(text)
		}
		return r.status, []byte(text + "\n")
	case policy.GRPCBridged:
		// This client would take a 200 for success.
		set("grpc-status", strconv.Itoa(int(r.code)))
		return r.status, []byte(text)
	case policy.Connect:
		set("content-type", "application/connect"+codec)
		name := strings.Replace(strings.ToLower(r.code.String()), "cancelled", "canceled", 1)
		return http.StatusOK, message(connectEnd, fmt.Sprintf(`{"error":{"code":%q,"message":%q}}`, name, text))
	}
	// Envoy adds these itself if the client sent gRPC, but not if a filter translated the request from gRPC-Web.
	set("grpc-status", strconv.Itoa(int(r.code)))
	set("grpc-message", text)
	trailers := message(grpcWebTrailers, fmt.Sprintf("grpc-status: %d\r\ngrpc-message: %s\r\n", r.code, text))
	switch r.protocol {
	case policy.GRPCWeb:
		set("content-type", "application/grpc-web"+codec)
		content = trailers
	case policy.GRPCWebText:
		set("content-type", "application/grpc-web-text"+codec)
		content = base64.StdEncoding.AppendEncode(nil, trailers)
	}
	return http.StatusOK, content
}

// errorObject has the shape that OpenAI's clients, and many others, look for.
func (r Refusal) errorObject(text string) []byte {
	kind := "overloaded_error"
	if r.blamesRequest() {
		kind = "invalid_request_error"
	}
	return fmt.Appendf(nil, `{"error":{"message":%q,"type":%q,"code":%q}}`+"\n", text, kind, r.Why.Reason)
}

func retryDetails(status code.Code, text string, delay time.Duration) string {
	// Marshalling fails only for invalid UTF-8, and no text here comes from a request.
	info, _ := anypb.New(&errdetails.RetryInfo{RetryDelay: durationpb.New(delay)})
	details, _ := proto.Marshal(&statuspb.Status{Code: int32(status), Message: text, Details: []*anypb.Any{info}})
	return base64.RawStdEncoding.EncodeToString(details)
}
