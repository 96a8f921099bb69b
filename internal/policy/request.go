package policy

import (
	"net/http"
	"strings"
)

// Request is what a policy needs to know of a request.
type Request struct {
	Method, Path               string
	ContentLength, ContentType string
	Upgrade                    bool
	// HasBody is false when the headers end the request.
	HasBody bool

	headers []header // the others that the policy reads
}

type header struct{ name, value string }

// Note copies a header into req if the policy reads it. The name is in lower case.
func (p *Policy) Note(req *Request, name, value []byte) {
	switch string(name) {
	case ":method":
		req.Method = string(value)
	case ":path":
		req.Path = string(value)
	case "content-length":
		req.ContentLength = string(value)
	case "content-type":
		req.ContentType = string(value)
	case "upgrade":
		req.Upgrade = true
	}
	if len(name) > 0 && string(name) == p.priorityHeader {
		req.headers = append(req.headers, header{p.priorityHeader, string(value)})
	}
}

// only returns the value of a header that is there exactly once.
func (r *Request) only(name string) (value string, ok bool) {
	for _, h := range r.headers {
		if h.name == name {
			if ok {
				return "", false
			}
			value, ok = h.value, true
		}
	}
	return value, ok
}

// SpeaksGRPC reports whether the client reads a gRPC status rather than an HTTP one.
func (r *Request) SpeaksGRPC() bool { return strings.HasPrefix(r.ContentType, "application/grpc") }

// Tunnel reports a CONNECT or an upgrade.
func (r *Request) Tunnel() bool { return r.Upgrade || r.Method == http.MethodConnect }
