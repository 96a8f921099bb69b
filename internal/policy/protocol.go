package policy

import (
	"net/http"
	"strings"
	"unicode"
)

// Protocol is how a client frames its body, and how it expects to hear of an error.
type Protocol uint8

// The protocols.
const (
	HTTP Protocol = iota
	GRPC
	GRPCBridged // gRPC without `te: trailers`, as a filter makes it for a client that reads only the HTTP status
	GRPCWeb
	GRPCWebText // in base64
	Connect     // its streaming form; a unary call is plain HTTP
)

// Protocol goes by the content type.
func (r *Request) Protocol() Protocol {
	subtype, ok := strings.CutPrefix(r.ContentType, "application/")
	if !ok {
		return HTTP
	}
	if end := strings.IndexAny(subtype, "+;"); end >= 0 {
		subtype = subtype[:end]
	}
	switch subtype {
	case "grpc":
		if !r.readsTrailers {
			return GRPCBridged
		}
		return GRPC
	case "grpc-web":
		return GRPCWeb
	case "grpc-web-text":
		return GRPCWebText
	case "connect":
		return Connect
	}
	return HTTP
}

// InJSON reports a call whose messages are JSON, rather than protobuf.
func (r *Request) InJSON() bool {
	return r.Protocol() != HTTP && strings.Contains(r.ContentType, "+json")
}

// IsCall reports whether the body is gRPC-style messages that each begin with their length. Then max_body
// caps each message and not the whole body, so a content type alone is not enough. The path must
// also be that of a call: /package.Service/Method, or with no package, a capital letter in either name.
func (r *Request) IsCall() bool {
	if p := r.Protocol(); p == HTTP || p == GRPCWebText || r.Method != http.MethodPost {
		return false
	}
	service, method, _ := strings.Cut(strings.TrimPrefix(r.Path, "/"), "/")
	if service == "" || method == "" || strings.ContainsAny(service, `?#;%\`) || strings.ContainsAny(method, `?#;%\/.`) {
		return false
	}
	return strings.Contains(strings.Trim(service, "."), ".") ||
		!strings.Contains(service, ".") && strings.ContainsFunc(r.Path, unicode.IsUpper)
}
