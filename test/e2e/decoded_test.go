package e2e

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"plimsoll/test/rig"
)

// samples is text that compresses about tenfold.
func samples(size int) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	var text []byte
	for len(text) < size {
		text = fmt.Appendf(text, "http_requests_total{job=\"api\",code=\"200\",handler=\"/v1/items\"} %d\n", random.IntN(10_000))
	}
	return text[:size]
}

func encoded(t *testing.T, codec string, plain []byte) request {
	t.Helper()
	body, err := rig.Codecs[codec].Encode(bytes.NewReader(plain))
	require.NoError(t, err)
	return request{body: body, headers: headers{"Content-Encoding": codec}, action: rig.Decode}
}

// pieces hands a body out in pieces of random sizes.
type pieces struct {
	io.Reader
	random *rand.Rand
}

func (p pieces) Read(into []byte) (int, error) {
	return p.Reader.Read(into[:1+p.random.IntN(len(into))>>p.random.IntN(8)])
}

func TestServiceNeverHoldsMoreDecodedBytesThanThePool(t *testing.T) {
	const size, clients = 300 * kib, 12
	plain := samples(size)
	onBothFronts(t, func(t *testing.T, front rig.Front) {
		s := inFrontOf(t, front, rig.ServiceOptions{ServiceTime: 30 * time.Millisecond}, pool("weigh: decoded, bytes: 1MiB, queue: {wait: 1m}"))
		for codec := range rig.Codecs {
			whole, c := encoded(t, codec, plain), s.caller()
			var calls []*call
			var rpcs sync.WaitGroup
			var answered atomic.Int32
			for i := range uint64(clients) {
				r := whole
				if r.protocol = []protocol{http1, http2}[i%2]; i%3 == 0 {
					r.body, r.source = nil, pieces{bytes.NewReader(whole.body), rand.New(rand.NewPCG(i, 1))}
				}
				calls = append(calls, s.start(r))
				rpcs.Go(func() {
					_, err := c.Call(c.ctx, rig.Unary, plain, grpc.UseCompressor(codec))
					if err == nil {
						answered.Add(1)
					} else {
						assert.Equal(t, codes.Unavailable, status.Code(err), "%s: %v", codec, err)
					}
				})
			}
			served := 0
			for _, call := range calls {
				// A body that cannot have the rest of its bytes is refused part-way, which may reset its connection.
				if r := call.wait(); r.status == http.StatusOK {
					served++
				} else if r.err == nil {
					assert.Equal(t, http.StatusServiceUnavailable, r.status, codec)
				}
			}
			rpcs.Wait()
			assert.GreaterOrEqual(t, served, clients/3, codec)
			assert.Positive(t, answered.Load(), codec)
			assert.LessOrEqual(t, s.Service.Peak().Bytes, mib, codec)
		}
		assert.GreaterOrEqual(t, s.Service.Peak().Bytes, 2*size)
	})
}

func TestDecodedBodyArrivesAsSentAndWeighsWhatItBecomes(t *testing.T) {
	// It is large enough for the module to decode it in several turns.
	plain := samples(6 * mib)
	onEveryEnvoy(t, pool("weigh: decoded", "rules: [{scale: 2}]"), func(t *testing.T, s *stack) {
		for codec := range rig.Codecs {
			r := encoded(t, codec, plain)
			for name, framing := range framings {
				r.protocol, r.undeclared, r.action = framing.protocol, framing.undeclared, rig.Echo
				held := s.hold(1, r)
				s.awaitMetric("plimsoll_bytes_in_flight", 2*len(plain))
				held.gate.Open()
				require.True(t, bytes.Equal(r.body, held.calls[0].wait().body), "%s, %s", codec, name)
				s.awaitEmpty()
			}
		}
	})
}

func TestBodyThatDecodesPastMaxBodyIsRefused(t *testing.T) {
	const decodedSize = 1 << 30
	// Sixteen bodies end to end decode as one.
	part := make([]byte, decodedSize/16)
	bombs := map[string][]byte{}
	for _, codec := range []string{"gzip", "zstd", "x-snappy-framed"} {
		bombs[codec] = bytes.Repeat(encoded(t, codec, part).body, 16)
	}
	bombs["deflate"], bombs["snappy"] = encoded(t, "deflate", part).body, encoded(t, "snappy", part).body
	bombs["x-snappy-framed"] = bombs["x-snappy-framed"][:4*mib]
	onLatestEnvoy(t, pool("weigh: decoded"), func(t *testing.T, s *stack) {
		for codec, bomb := range bombs {
			s.requireShed(s.do(request{protocol: http2, body: bomb, headers: headers{"Content-Encoding": codec}, action: rig.Decode}), "too_large")
			c := s.caller()
			_, err := c.Call(c.ctx, rig.Unary, part, grpc.UseCompressor(codec))
			assert.Equal(t, codes.ResourceExhausted, status.Code(err), "%s: %v", codec, err)
			s.awaitEmpty()
		}
		assert.LessOrEqual(t, s.Service.Peak().Bytes, 33*mib, "max_body and a margin")
	})
}

// The module cannot pause a chunk that comes after the headers have gone on.
func TestBombThatFollowsItsHeadersLateIsRefused(t *testing.T) {
	bomb := encoded(t, "gzip", make([]byte, 256*mib))
	onLatestEnvoy(t, pool("weigh: decoded"), func(t *testing.T, s *stack) {
		late := s.startUpload(request{headers: bomb.headers, action: rig.Decode})
		if s.Module {
			await(t, "requests at the service", 1, s.Service.Seen)
		}
		late.send(bomb.body)
		late.end()
		s.requireShed(late.wait(), "too_large")
		assert.LessOrEqual(t, s.Service.Peak().Bytes, 33*mib, "max_body and a margin")
	})
}

func TestUnknownEncodingWeighsMaxBodyAndACorruptBodyIsPassedOn(t *testing.T) {
	onLatestEnvoy(t, pool("weigh: decoded, max_body: 1MiB"), func(t *testing.T, s *stack) {
		held := s.hold(1, request{body: payload(kib), headers: headers{"Content-Encoding": "br"}})
		s.awaitMetric("plimsoll_bytes_in_flight", mib)
		s.finish(held)
		s.awaitEmpty()
		corrupt := slices.Concat(encoded(t, "gzip", samples(kib)).body[:20], payload(kib))
		r := s.do(request{source: iotest.HalfReader(bytes.NewReader(corrupt)), headers: headers{"Content-Encoding": "gzip"}, action: rig.Echo})
		s.requireServed(r)
		assert.Equal(t, corrupt, r.body)
	})
}

func TestPageAndAdviceSayThatBodiesAreCompressed(t *testing.T) {
	onLatestEnvoy(t, pool("requests: 10"), func(t *testing.T, s *stack) {
		s.requireServed(s.do(encoded(t, "gzip", samples(kib))))
		text, _ := s.advice()
		assert.Contains(t, text, "weigh: decoded")
		openTab(t, "http://"+s.Server.Admin+"/").awaitText("weigh: decoded")
	})
}

func TestPageAndAdviceSayThatUnwatchedBodiesAreNotDecoded(t *testing.T) {
	onLatestEnvoy(t, pool("weigh: decoded", "watch_bodies: false"), func(t *testing.T, s *stack) {
		s.requireServed(s.do(encoded(t, "gzip", samples(kib))))
		text, _ := s.advice()
		assert.Equal(t, !s.Module, strings.Contains(text, "needs watch_bodies: true"))
		if !s.Module {
			openTab(t, "http://"+s.Server.Admin+"/").awaitText("watch_bodies")
		}
	})
}

// The module cannot pause these either, and their first part says nothing of the rest.
func TestUnevenBodyThatFollowsItsHeadersLateIsCountedExactly(t *testing.T) {
	honest, bomb := slices.Concat(make([]byte, 3*mib), payload(mib)), slices.Concat(samples(3*mib), make([]byte, 100*mib))
	onLatestEnvoy(t, pool("weigh: decoded, max_body: 8MiB"), func(t *testing.T, s *stack) {
		sendLate := func(plain []byte, gate *rig.Gate) *call {
			r, seen := encoded(t, "gzip", plain), s.Service.Seen()
			late := s.startUpload(request{headers: r.headers, action: rig.Decode, gate: gate})
			if s.Module {
				await(t, "requests at the service", seen+1, s.Service.Seen)
			}
			late.send(r.body)
			late.end()
			return late.call
		}
		gate := s.Service.NewGate(rig.BeforeHeaders)
		served := sendLate(honest, gate)
		s.awaitMetric(bytesHeld, len(honest))
		s.finish(holding{gate, []*call{served}})
		s.requireShed(sendLate(bomb, nil).wait(), "too_large")
		assert.LessOrEqual(t, s.Service.Peak().Bytes, 8*mib+65*kib, "max_body and the margin")
	})
}
