package policy

import "slices"

// The headers that Plimsoll reads under every policy. CopyHeader takes those of a request.
const (
	methodHeader        = ":method"
	pathHeader          = ":path"
	contentLengthHeader = "content-length"
	contentTypeHeader   = "content-type"
	upgradeHeader       = "upgrade"
	// HostHeader is read only if a rule matches on the host.
	HostHeader = ":authority"

	grpcTimeoutHeader    = "grpc-timeout"
	connectTimeoutHeader = "connect-timeout-ms"
	envoyTimeoutHeader   = "x-envoy-expected-rq-timeout-ms"

	expectHeader      = "expect"
	teHeader          = "te"
	originalURLHeader = "x-envoy-original-url"

	contentEncodingHeader = "content-encoding"
	grpcEncodingHeader    = "grpc-encoding"
	connectEncodingHeader = "connect-content-encoding"

	// StatusHeader and GRPCStatusHeader are a response's.
	StatusHeader     = ":status"
	GRPCStatusHeader = "grpc-status"
)

var (
	// DeadlineHeaders let a wait end once the client has no time left for an answer.
	DeadlineHeaders = []string{grpcTimeoutHeader, connectTimeoutHeader, envoyTimeoutHeader}
	// HintHeaders improve decisions, but the limits hold without them. In order, they mark a client that waits before it uploads,
	// a call that has timed out, a client that reads trailers, a request that Envoy has redirected itself, and a compressed body.
	HintHeaders = append([]string{expectHeader, GRPCStatusHeader, teHeader, originalURLHeader}, encodingHeaders...)
	// encodingHeaders become needed headers if any pool has weigh: decoded.
	encodingHeaders = []string{contentEncodingHeader, grpcEncodingHeader, connectEncodingHeader}
)

// NeededHeaders are those without which a request gets the wrong rule, priority, tenant or weight.
func (p *Policy) NeededHeaders() []string {
	names := []string{methodHeader, pathHeader, StatusHeader, contentLengthHeader, contentTypeHeader, upgradeHeader}
	if p.Reads.Host {
		names = append(names, HostHeader)
	}
	return union(names, p.Reads.Headers)
}

// ForwardedHeaders is all that Envoy should send. The host always goes, so that a reload can bring in a rule on it.
func (p *Policy) ForwardedHeaders() []string {
	return union([]string{HostHeader}, p.NeededHeaders(), DeadlineHeaders, HintHeaders)
}

func union(lists ...[]string) (all []string) {
	for _, name := range slices.Concat(lists...) {
		if !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	return all
}
