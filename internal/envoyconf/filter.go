package envoyconf

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"plimsoll/internal/policy"
)

const (
	send     = filterv3.ProcessingMode_SEND
	skip     = filterv3.ProcessingMode_SKIP
	streamed = filterv3.ProcessingMode_STREAMED
)

// Filter is the ext_proc filter that suits p. It calls the cluster o.Name.
func Filter(p *policy.Policy, o Options) *filterv3.ExternalProcessor {
	f := &filterv3.ExternalProcessor{
		GrpcService:       callTo(o.name()),
		FailureModeAllow:  !o.FailClosed,
		ProcessingMode:    &filterv3.ProcessingMode{RequestHeaderMode: send, ResponseHeaderMode: skip, ResponseTrailerMode: send},
		AllowModeOverride: true,
		MessageTimeout:    durationpb.New(MessageTimeout(p)),
		MaxMessageTimeout: durationpb.New(longestTimeout),
		RequestAttributes: p.Reads.Attributes.Names(),
		MetadataOptions:   &filterv3.MetadataOptions{ReceivingNamespaces: namespaces(policy.LogNamespace)},
		ForwardRules:      &filterv3.HeaderForwardingRules{AllowedHeaders: &matcherv3.ListStringMatcher{}},
	}
	calls := f.GetGrpcService().GetEnvoyGrpc()
	calls.SkipEnvoyHeaders = true // which only cost time
	calls.Authority = policy.NotWatchingAuthority
	if p.WatchBodies {
		calls.Authority = policy.WatchingAuthority
	}
	if len(p.Reads.Claims) > 0 {
		f.MetadataOptions.ForwardingNamespaces = namespaces(policy.ClaimsNamespace)
	}
	allowed := f.ForwardRules.AllowedHeaders
	for _, name := range p.ForwardedHeaders() {
		allowed.Patterns = append(allowed.Patterns, &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: name}})
	}
	return f
}

func callTo(cluster string) *corev3.GrpcService {
	return &corev3.GrpcService{TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: cluster}}}
}

func namespaces(names ...string) *filterv3.MetadataOptions_MetadataNamespaces {
	return &filterv3.MetadataOptions_MetadataNamespaces{Untyped: names}
}

var filterComments = map[string]string{
	"grpc_service":       "The authority says whether these routes are safe for watching bodies. If they\nare not, Plimsoll watches none, whatever its policy comes to say.",
	"failure_mode_allow": "Failing closed would turn a crash of Plimsoll into a failure of\nevery request in flight.",
	"processing_mode": "The end of the stream is the release. Waiting for trailers keeps it\n" +
		"open to the response's last byte, and costs no message.",
	"request_attributes":  "What the policy reads of the caller and the route.",
	"message_timeout":     "A request that outwaits this timer gets no verdict, so it is well\nabove queue.wait and Plimsoll may extend it.",
	"forward_rules":       "Cookies and credentials stay out. Add any header that the policy names.",
	"allow_mode_override": "Lets Plimsoll ask for a response's headers, or to watch a body.",
	"metadata_options":    "Says why a request was shed, or would have been, for the access log.",
}
