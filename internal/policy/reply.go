package policy

import (
	"net/http"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
)

// Reply is what a refused request is told.
type Reply struct {
	Status             int
	GRPCStatus         code.Code
	RetryAfter, Jitter time.Duration
	JSON               bool
}

// defaultReply is for a pool with that wait.
func defaultReply(wait time.Duration) Reply {
	return Reply{Status: http.StatusServiceUnavailable, GRPCStatus: code.Code_UNAVAILABLE, RetryAfter: WholeSeconds(wait)}
}

// with takes those keys of f that are written under at.
func (reply Reply) with(r *reader, at string, f replyFile) Reply {
	if r.has(at + ".status") {
		reply.Status = int(f.Status)
	}
	if r.has(at + ".grpc_status") {
		reply.GRPCStatus = code.Code(f.GRPCStatus)
	}
	if r.has(at + ".retry_after") {
		reply.RetryAfter = time.Duration(f.RetryAfter)
	}
	if r.has(at + ".jitter") {
		reply.Jitter = time.Duration(f.Jitter)
	}
	if r.has(at + ".format") {
		reply.JSON = f.Format == jsonFormat
	}
	return reply
}
