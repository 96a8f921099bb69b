package envoyconf

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"google.golang.org/protobuf/proto"

	"plimsoll/internal/override"
	"plimsoll/internal/policy"
)

// A judge compares an ext_proc filter's own settings with the policy.
type judge struct {
	p *policy.Policy
	f *filterv3.ExternalProcessor
	// gateway is true if the user has only Envoy Gateway's settings to fix things with.
	gateway bool
	findings
}

// fix chooses the wording of a fix: in Envoy's settings, or in Envoy Gateway's.
func (j *judge) fix(envoy, gateway string) string {
	if j.gateway {
		return gateway
	}
	return envoy
}

// verdicts checks that Envoy asks for a verdict, and obeys it.
func (j *judge) verdicts() {
	if j.f.GetObservabilityMode() {
		j.add(observing, "the filter only observes", "Envoy waits for no verdict, so "+uncounted,
			"remove "+j.fix("observability_mode", "shadowMode")+"; for a trial, put `mode: shadow` in the policy")
	}
	if j.f.GetDisableImmediateResponse() {
		j.add(noRefusals, "immediate responses are disabled", "shed "+uncounted, "remove disable_immediate_response")
	}
	if j.f.GetProcessingMode().GetRequestHeaderMode() == skip {
		j.add(skippedHeaders, "request headers are not sent", "Plimsoll is never asked, so "+uncounted,
			j.fix("set processing_mode.request_header_mode: SEND", "set processingMode.request: {}"))
	}
}

const (
	none       = filterv3.ProcessingMode_NONE
	wholeBody  = filterv3.ProcessingMode_BUFFERED
	fullDuplex = filterv3.ProcessingMode_FULL_DUPLEX_STREAMED
)

// whyOverrideIgnored says why Envoy would ignore an admit reply that asks for this body mode, if it would.
func (j *judge) whyOverrideIgnored(body filterv3.ProcessingMode_BodySendMode) (cause, fix string) {
	mode := j.f.GetProcessingMode()
	switch {
	case !j.f.GetAllowModeOverride():
		return "mode overrides are off", j.fix("set allow_mode_override: true", "set processingMode.allowModeOverride: true")
	case j.f.GetSendBodyWithoutWaitingForHeaderResponse():
		return "send_body_without_waiting_for_header_response turns mode overrides off", "remove it"
	case mode.GetRequestBodyMode() == fullDuplex || mode.GetResponseBodyMode() == fullDuplex:
		return "a full-duplex body mode turns mode overrides off", "remove the body mode"
	case !j.allows(override.Mode(body, none, false)) || !j.allows(override.Mode(body, none, true)):
		return "allowed_override_modes leaves out a mode that Plimsoll asks for", "remove allowed_override_modes"
	}
	return "", ""
}

// allows compares as Envoy does: it ignores the mode for request headers, and does not take DEFAULT for the mode that it stands for.
func (j *judge) allows(asked *filterv3.ProcessingMode) bool {
	allowed := j.f.GetAllowedOverrideModes()
	return len(allowed) == 0 || slices.ContainsFunc(allowed, func(m *filterv3.ProcessingMode) bool {
		asked.RequestHeaderMode = m.GetRequestHeaderMode()
		return proto.Equal(m, asked)
	})
}

// modes checks that Envoy sends the parts of an exchange that Plimsoll needs. An admit reply
// normally overrides the configured modes, so most of them matter only if overrides are ignored.
func (j *judge) modes() {
	mode := j.f.GetProcessingMode()
	request, response := mode.GetRequestBodyMode(), mode.GetResponseBodyMode()
	// An override cannot undo this, since Envoy buffers what arrives before the verdict.
	if request == wholeBody {
		j.add(buffered, "the request body mode is BUFFERED",
			"Envoy's buffer limit is the cap on bodies: past it a request gets Envoy's own 413, whatever max_body says", "remove the body mode")
	}
	cause, fix := j.whyOverrideIgnored(none)
	watchedCause, watchedFix := j.whyOverrideIgnored(streamed)
	if cause == "" {
		cause, fix = watchedCause, watchedFix
	}
	if cause == "" {
		return // each admit reply replaces the configured modes
	}
	sendsWholeBody := func(m filterv3.ProcessingMode_BodySendMode) bool {
		return m != none && m != filterv3.ProcessingMode_BUFFERED_PARTIAL
	}
	if mode.GetResponseTrailerMode() != send && !sendsWholeBody(response) {
		j.add(earlyRelease, "Envoy does not wait for response trailers, and "+cause,
			"from 1.37 it closes the stream early, which frees the reservation while the service still works", fix)
	}
	if watchedCause != "" && !sendsWholeBody(request) && j.p.WatchBodies {
		j.add(overridesOff, watchedCause, "bodies of undeclared length and gRPC messages go unseen, so max_body and bytes do not hold", watchedFix)
		return
	}
	// The server assumes that a generated filter honours its request for response headers. If none come, it concludes that the service never answered.
	if forbidsWatching(j.f) && mode.GetResponseHeaderMode() == skip && request != fullDuplex && response != fullDuplex {
		j.add(overridesOff, cause, "answers go unseen, so served requests can be kept as abandoned, and others shed for lack of their room", fix)
		return
	}
	if response == wholeBody {
		j.add(buffered, "Envoy buffers each response's whole body, and "+cause,
			"Envoy's buffer limit is the cap on responses: a longer one is cut off, or becomes Envoy's own 500", fix)
	}
	if request != none || response != none {
		j.add(costly, "every body is sent to Plimsoll, since "+cause, "that costs messages and memory", fix)
	}
	if mode.GetResponseHeaderMode() == skip {
		j.add(costly, "response headers are not sent, and "+cause,
			"tunnels and `release: response-headers` hold their room to the end, `adaptive` learns nothing, and abandoned work is not counted", fix)
	}
}

// longestReply is well above the size of any message from the server, in bytes.
const longestReply = 1024

func (j *judge) replies() {
	if limit := j.f.GetGrpcService().GetEnvoyGrpc().GetMaxReceiveMessageLength().GetValue(); limit > 0 && limit < longestReply {
		j.add(unreachable, fmt.Sprintf("max_receive_message_length is %d bytes, and a refusal can be longer", limit), "then "+noVerdict(j.f), "remove it")
	}
	if rules := j.f.GetMutationRules(); rules.GetDisallowAll().GetValue() && rules.GetAllowExpression() == nil {
		j.add(costly, "mutation_rules drops the headers of a refusal", "a client is told no reason and no delay", "remove disallow_all")
	}
}

// defaultMessageTimeout is Envoy's.
const defaultMessageTimeout = 200 * time.Millisecond

func (j *judge) messageTimeout() {
	timeout, wait := defaultMessageTimeout, j.p.LongestWait()
	if set := j.f.GetMessageTimeout(); set != nil {
		timeout = set.AsDuration()
	}
	cause := fmt.Sprintf("the message timeout is %v, and a request may wait for %v", timeout, wait)
	fix := j.fix("set message_timeout: ", "set messageTimeout: ") + seconds(MessageTimeout(j.p))
	switch {
	// max_message_timeout does not help, since each chunk of a body undoes an extension.
	case timeout <= wait:
		j.add(shortTimeout, cause, "Envoy can give up on a waiter: "+noVerdict(j.f), fix)
	case timeout < wait+policy.TimerMargin:
		j.add(tight, cause, "on a busy machine Envoy may give up first", fix)
	}
}

// noVerdict describes what happens to requests when the server gives no verdict.
func noVerdict(f *filterv3.ExternalProcessor) string {
	if f.GetFailureModeAllow() {
		return uncounted
	}
	return "requests fail with Envoy's 500 or 504, whatever their priority"
}

func (j *judge) headers() {
	rules := j.f.GetForwardRules()
	allowed, disallowed := rules.GetAllowedHeaders(), rules.GetDisallowedHeaders()
	dropped := func(names []string) string {
		return strings.Join(slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return (allowed == nil || listMatches(allowed, name)) && !listMatches(disallowed, name)
		}), ", ")
	}
	const fix = "let each through forward_rules, in lower case"
	if names := dropped(j.p.NeededHeaders()); names != "" {
		j.add(missingHeader, "Envoy does not forward "+names, "requests get the wrong rule, priority, tenant or weight", fix)
	}
	if names := dropped(policy.DeadlineHeaders); names != "" {
		j.add(costly, "Envoy does not forward "+names, "a request keeps its place in the queue past its own deadline", fix)
	}
	if names := dropped(policy.HintHeaders); names != "" {
		j.add(costly, "Envoy does not forward "+names, "a body may be watched for no need, a gRPC-Web refusal get the wrong code, an answered request be taken for abandoned, or compression go unnoticed", fix)
	}
	if allowed == nil && !j.gateway {
		j.add(costly, "headers that Plimsoll does not read are forwarded", "that costs time, and can show it cookies and credentials",
			"set forward_rules as `extproc generate` does")
	}
}

func listMatches(list *matcherv3.ListStringMatcher, name string) bool {
	return slices.ContainsFunc(list.GetPatterns(), func(m *matcherv3.StringMatcher) bool { return matches(m, name) })
}

// matches takes a name in lower case.
func matches(m *matcherv3.StringMatcher, name string) bool {
	fold := func(text string) string {
		if m.GetIgnoreCase() {
			return strings.ToLower(text)
		}
		return text
	}
	switch pattern := m.GetMatchPattern().(type) {
	case *matcherv3.StringMatcher_Exact:
		return name == fold(pattern.Exact)
	case *matcherv3.StringMatcher_Prefix:
		return strings.HasPrefix(name, fold(pattern.Prefix))
	case *matcherv3.StringMatcher_Suffix:
		return strings.HasSuffix(name, fold(pattern.Suffix))
	case *matcherv3.StringMatcher_Contains:
		return strings.Contains(name, fold(pattern.Contains))
	case *matcherv3.StringMatcher_SafeRegex:
		ok, _ := regexp.MatchString("^(?:"+pattern.SafeRegex.GetRegex()+")$", name) // Envoy refuses a bad one
		return ok
	}
	return false
}

func (j *judge) attributesAndMetadata() {
	for _, name := range j.p.Reads.Attributes.Names() {
		if !slices.Contains(j.f.GetRequestAttributes(), name) {
			j.add(missingAttribute, "Envoy does not send "+name, "no rule, trust or tenant that depends on it applies",
				"add it to "+j.fix("request_attributes", "processingMode.request.attributes"))
		}
	}
	if j.p.Reads.Attributes != 0 && j.f.GetProcessingRequestModifier() != nil {
		j.add(unseen, "processing_request_modifier rewrites what Envoy sends", "the attributes that the policy reads may not arrive", "remove it")
	}
	metadata := j.f.GetMetadataOptions()
	if len(j.p.Reads.Claims) > 0 && !slices.Contains(metadata.GetForwardingNamespaces().GetUntyped(), policy.ClaimsNamespace) {
		j.add(missingClaims, "Envoy does not forward verified claims", noClaims,
			"add "+policy.ClaimsNamespace+" to "+j.fix("metadata_options.forwarding_namespaces.untyped", "metadata.accessibleNamespaces"))
	}
	if !slices.Contains(metadata.GetReceivingNamespaces().GetUntyped(), policy.LogNamespace) {
		j.add(unlogged, "Envoy discards Plimsoll's metadata", "the access log cannot show a shed's pool and rule, or what shadow mode would shed",
			"add "+policy.LogNamespace+" to "+j.fix("metadata_options.receiving_namespaces.untyped", "metadata.writableNamespaces"))
	}
}

const noClaims = "every request counts as having no token, for its priority and its tenant"
