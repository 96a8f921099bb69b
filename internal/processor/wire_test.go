package processor

import (
	"cmp"
	"fmt"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"pgregory.net/rapid"

	"plimsoll/internal/policy"
)

const wirePolicy = `
priority: {claim: a.b, trust: [10.0.0.0/8, "spiffe://x/*"]}
rules: [{match: {route: r, host: h, headers: {x-priority: "*"}}}]`

// viaGeneratedCode is what decode should make of a message.
func viaGeneratedCode(r *extprocv3.ProcessingRequest, p *policy.Policy) (m message) {
	if field := r.ProtoReflect().WhichOneof(r.ProtoReflect().Descriptor().Oneofs().ByName("request")); field != nil {
		m.phase = phase(field.Number())
	}
	for _, h := range r.GetResponseHeaders().GetHeaders().GetHeaders() {
		m.response.CopyHeader([]byte(h.GetKey()), append(h.GetRawValue(), h.GetValue()...))
	}
	m.response.Last = r.GetResponseHeaders().GetEndOfStream()
	for _, attributes := range r.GetAttributes() {
		for name, value := range attributes.GetFields() {
			if text, ok := value.AsInterface().(string); ok {
				p.CopyAttribute(&m.request, []byte(name), []byte(text))
			}
		}
	}
	for _, token := range r.GetMetadataContext().GetFilterMetadata()[policy.ClaimsNamespace].GetFields() {
		claims := token.GetStructValue().GetFields()
		switch value := cmp.Or(claims["a.b"], claims["a"].GetStructValue().GetFields()["b"]).AsInterface().(type) {
		case string, bool, float64:
			m.request.AddClaim("a.b", fmt.Sprint(value))
		}
	}
	for _, h := range r.GetRequestHeaders().GetHeaders().GetHeaders() {
		p.CopyHeader(&m.request, []byte(h.GetKey()), append(h.GetRawValue(), h.GetValue()...))
	}
	m.chunk = append(r.GetRequestBody().GetBody(), r.GetResponseBody().GetBody()...)
	m.endOfStream = r.GetRequestHeaders().GetEndOfStream() || r.GetResponseHeaders().GetEndOfStream() ||
		r.GetRequestBody().GetEndOfStream() || r.GetResponseBody().GetEndOfStream()
	m.request.HasBody = m.phase == requestHeaders && !m.endOfStream
	m.observing = r.GetObservabilityMode()
	m.bodyModes = bodyModes{r.GetProtocolConfig().GetRequestBodyMode(), r.GetProtocolConfig().GetResponseBodyMode()}
	return m
}

var anyHeader = rapid.Custom(func(t *rapid.T) *corev3.HeaderValue {
	known := rapid.SampledFrom([]string{":method", ":path", ":authority", ":status", "content-length", "content-type", "upgrade", "x-priority"})
	h := &corev3.HeaderValue{Key: rapid.OneOf(known, rapid.String()).Draw(t, "name")}
	if rapid.Bool().Draw(t, "raw") {
		h.RawValue = rapid.SliceOfN(rapid.Byte(), 0, 300).Draw(t, "value")
	} else {
		h.Value = rapid.String().Draw(t, "value")
	}
	return h
})

func anyStruct(t *rapid.T, depth int, keys ...string) *structpb.Struct {
	s := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for range 3 {
		values := []*structpb.Value{
			structpb.NewNumberValue(42), structpb.NewBoolValue(false), structpb.NewNullValue(),
			structpb.NewStringValue("10.1.2.3:4"), structpb.NewStringValue(rapid.String().Draw(t, "text")),
		}
		if depth > 0 {
			inner := structpb.NewStructValue(anyStruct(t, depth-1, "a", "b", "a.b"))
			values = append([]*structpb.Value{inner, inner}, values...)
		}
		s.Fields[rapid.SampledFrom(keys).Draw(t, "key")] = rapid.SampledFrom(values).Draw(t, "value")
	}
	return s
}

var anyRequest = rapid.Custom(func(t *rapid.T) *extprocv3.ProcessingRequest {
	headers := &corev3.HeaderMap{Headers: rapid.SliceOfN(anyHeader, 0, 20).Draw(t, "headers")}
	r := newRequest(phase(rapid.IntRange(1, 7).Draw(t, "phase")), headers, rapid.SliceOf(rapid.Byte()).Draw(t, "chunk"), rapid.Bool().Draw(t, "end"))
	r.ObservabilityMode = rapid.Bool().Draw(t, "observing")
	r.Attributes = map[string]*structpb.Struct{"filter": anyStruct(t, 1, policy.AddressAttribute, policy.IdentityAttribute, policy.RouteAttribute, "other")}
	r.MetadataContext = &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{
		policy.ClaimsNamespace: anyStruct(t, 2, "payload"), "other": anyStruct(t, 2, "payload"),
	}}
	mode := func() filterv3.ProcessingMode_BodySendMode {
		return filterv3.ProcessingMode_BodySendMode(rapid.Int32Range(0, 5).Draw(t, "mode"))
	}
	r.ProtocolConfig = &extprocv3.ProtocolConfiguration{RequestBodyMode: mode(), ResponseBodyMode: mode()}
	return r
})

func TestDecodeAgreesWithGeneratedCode(t *testing.T) {
	p := mustParse(t, wirePolicy)
	for seed := range 3000 {
		wire := marshal(anyRequest.Example(seed))
		// Half are cut short, which either must notice if the other does.
		if seed%2 == 1 {
			wire = wire[:seed%(len(wire)+1)]
		}
		var got message
		var want extprocv3.ProcessingRequest
		err := got.decode(wire, p)
		require.Equal(t, proto.Unmarshal(wire, &want) == nil, err == nil, "seed %d", seed)
		if err == nil {
			require.Equal(t, viaGeneratedCode(&want, p), got, "seed %d", seed)
		}
	}
}

func FuzzDecode(f *testing.F) {
	p := mustParse(f, wirePolicy)
	for seed := range 20 {
		f.Add(marshal(anyRequest.Example(seed)))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		var got message
		if err := got.decode(wire, p); err == nil {
			p.Classify(&got.request)
		}
		// Envoy's own encoding of whatever this means must be read the same way.
		var want extprocv3.ProcessingRequest
		if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(wire, &want) == nil {
			got = message{}
			require.NoError(t, got.decode(marshal(&want), p))
			require.Equal(t, viaGeneratedCode(&want, p).phase, got.phase)
			require.Equal(t, string(viaGeneratedCode(&want, p).chunk), string(got.chunk))
		}
	})
}
