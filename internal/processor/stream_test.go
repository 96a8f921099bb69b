package processor

import (
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"plimsoll/internal/exchange"
	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
	"plimsoll/internal/pools"
)

// These tests cover what a real Envoy cannot be made to do, and what needs a fake clock.

func mustParse(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("policy", []byte(text))
	require.NoError(t, err)
	return p
}

func newRequest(p phase, headers *corev3.HeaderMap, chunk []byte, end bool) *extprocv3.ProcessingRequest {
	h, b := &extprocv3.HttpHeaders{Headers: headers, EndOfStream: end}, &extprocv3.HttpBody{Body: chunk, EndOfStream: end}
	r := &extprocv3.ProcessingRequest{}
	switch p {
	case requestHeaders:
		r.Request = &extprocv3.ProcessingRequest_RequestHeaders{RequestHeaders: h}
	case responseHeaders:
		r.Request = &extprocv3.ProcessingRequest_ResponseHeaders{ResponseHeaders: h}
	case requestBody:
		r.Request = &extprocv3.ProcessingRequest_RequestBody{RequestBody: b}
	case responseBody:
		r.Request = &extprocv3.ProcessingRequest_ResponseBody{ResponseBody: b}
	case requestTrailers:
		r.Request = &extprocv3.ProcessingRequest_RequestTrailers{RequestTrailers: &extprocv3.HttpTrailers{Trailers: headers}}
	case responseTrailers:
		r.Request = &extprocv3.ProcessingRequest_ResponseTrailers{ResponseTrailers: &extprocv3.HttpTrailers{Trailers: headers}}
	}
	return r
}

// bench is a processor in a synctest bubble.
type bench struct {
	*Processor
	t   *testing.T
	ctx context.Context
}

func inBubble(t *testing.T, policyText string, test func(*testing.T, *bench)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(peer.NewContext(t.Context(), &peer.Peer{Addr: &connState{}}))
		b := &bench{New(&exchange.Gate{Pools: pools.New(mustParse(t, policyText), nil)}, slog.New(slog.DiscardHandler)), t, ctx}
		test(t, b)
		b.gate.Pools.Close()
		cancel()
		time.Sleep(time.Minute)
		assert.Zero(t, b.status().Used, "after every stream has ended")
		assert.Zero(t, b.Open())
	})
}

func (b *bench) status() pools.Status {
	synctest.Wait()
	return *slices.Collect(b.gate.Pools.Statuses())[0]
}

// envoyEnd stands in for Envoy's end of one stream.
type envoyEnd struct {
	grpc.ServerStream
	t           *testing.T
	ctx         context.Context
	cancel      context.CancelFunc
	in          chan []byte
	out         chan *extprocv3.ProcessingResponse
	ended       bool
	largestRead int
	panicky     bool // the next reply panics
}

func (b *bench) open() *envoyEnd {
	e := &envoyEnd{t: b.t, in: make(chan []byte, 100), out: make(chan *extprocv3.ProcessingResponse, 100)}
	e.ctx, e.cancel = context.WithCancel(b.ctx)
	go func() {
		assert.NoError(b.t, b.process(nil, e))
		e.ended = true
	}()
	return e
}

func (e *envoyEnd) Context() context.Context {
	return grpc.NewContextWithServerTransportStream(e.ctx, &fakeTransport{exchange: e})
}

// fakeTransport hands over the exchange's messages as gRPC's own stream would.
type fakeTransport struct {
	grpc.ServerTransportStream
	exchange *envoyEnd
	unread   []byte
}

func (f *fakeTransport) ReadMessageHeader(header []byte) error {
	select {
	case wire, ok := <-f.exchange.in:
		if !ok {
			return io.EOF
		}
		f.unread = wire
		binary.BigEndian.PutUint32(header[1:], uint32(len(wire)))
		return nil
	case <-f.exchange.ctx.Done():
		return f.exchange.ctx.Err()
	}
}

func (f *fakeTransport) Read(n int) (mem.BufferSlice, error) {
	data := mem.BufferSlice{mem.SliceBuffer(f.unread[:n])}
	f.unread, f.exchange.largestRead = f.unread[n:], max(f.exchange.largestRead, n)
	return data, nil
}

func (f *fakeTransport) WriteStatus(*status.Status) error {
	f.exchange.cancel()
	return nil
}

func (e *envoyEnd) SendMsg(m any) error {
	if e.panicky {
		e.panicky = false
		panic("on purpose")
	}
	r := &extprocv3.ProcessingResponse{}
	assert.NoError(e.t, proto.Unmarshal(m.(*reply).wire.Materialize(), r))
	e.out <- r
	return nil
}

// next returns the next reply, or nil if there is none yet.
func (e *envoyEnd) next() *extprocv3.ProcessingResponse {
	synctest.Wait()
	select {
	case r := <-e.out:
		return r
	default:
		return nil
	}
}

func (e *envoyEnd) send(r *extprocv3.ProcessingRequest) *extprocv3.ProcessingResponse {
	e.in <- marshal(r)
	return e.next()
}

func (e *envoyEnd) headers(p phase, end bool, lines ...string) *extprocv3.ProcessingResponse {
	headers := &corev3.HeaderMap{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		headers.Headers = append(headers.Headers, &corev3.HeaderValue{Key: name, RawValue: []byte(value)})
	}
	return e.send(newRequest(p, headers, nil, end))
}

func (e *envoyEnd) close() {
	close(e.in)
	synctest.Wait()
}

func details(r *extprocv3.ProcessingResponse) string { return r.GetImmediateResponse().GetDetails() }

func TestPanicIsAVerdictAndReleasesOnce(t *testing.T) {
	inBubble(t, "", func(t *testing.T, b *bench) {
		e := b.open()
		e.panicky = true
		require.Equal(t, "plimsoll_error", details(e.headers(requestHeaders, false, "content-length: 9")))
		e.close()
		assert.Zero(t, b.status().Used)
		assert.EqualValues(t, 1, b.status().Revoked[ledger.Normal])
	})
}

func TestMalformedMessageIsRefused(t *testing.T) {
	inBubble(t, "", func(t *testing.T, b *bench) {
		e := b.open()
		e.in <- []byte{0x12, 0x7f, 1}
		require.Equal(t, "plimsoll_error", details(e.next()))
		assert.True(t, e.ended)
	})
}

func TestEachPhaseIsAnsweredInKindOnce(t *testing.T) {
	for first, want := range map[phase]int64{requestHeaders: 1, requestBody: 0, responseHeaders: 0, responseTrailers: 0} {
		inBubble(t, "", func(t *testing.T, b *bench) {
			e := b.open()
			for _, p := range []phase{first, requestBody, requestTrailers, responseHeaders, responseBody, responseTrailers, first} {
				r := e.headers(p, false).ProtoReflect()
				answered := r.WhichOneof(r.Descriptor().Oneofs().ByName("response")).Name()
				require.EqualValues(t, p, (&extprocv3.ProcessingRequest{}).ProtoReflect().Descriptor().Fields().ByName(answered).Number())
				require.Nil(t, e.next())
				require.Equal(t, want, b.status().Used.Requests)
			}
			require.Nil(t, e.headers(unknownPhase, false), "a message of no known phase")
		})
	}
}

func TestSilentRequestStaysCounted(t *testing.T) {
	inBubble(t, "", func(t *testing.T, b *bench) {
		b.open().headers(requestHeaders, false, "content-length: 9")
		time.Sleep(1000 * time.Hour)
		assert.Equal(t, ledger.Amount{Requests: 1, Bytes: 9}, b.status().Used)
	})
}

func TestWaiterExtendsEnvoysTimerAndEndsInOurReply(t *testing.T) {
	inBubble(t, "pools: {default: {requests: 1, queue: {wait: 2500ms}}}", func(t *testing.T, b *bench) {
		b.open().headers(requestHeaders, true)
		e := b.open()
		first := e.headers(requestHeaders, true, "content-type: application/grpc")
		require.Equal(t, 5*time.Second, first.GetOverrideMessageTimeout().AsDuration())
		require.Nil(t, first.GetResponse())
		time.Sleep(2500 * time.Millisecond)

		headers := map[string]string{}
		for _, h := range e.next().GetImmediateResponse().GetHeaders().GetSetHeaders() {
			headers[h.GetHeader().GetKey()] = string(h.GetHeader().GetRawValue())
		}
		assert.Subset(t, headers, map[string]string{"x-plimsoll-reason": "timeout", "retry-after": "3", "grpc-retry-pushback-ms": "3000"})
		assert.True(t, e.ended)
	})
}

func TestRevokedRequestIsHeldUntilEnvoyEndsIt(t *testing.T) {
	inBubble(t, "pools: {default: {max_body: 10}}", func(t *testing.T, b *bench) {
		e := b.open()
		e.headers(requestHeaders, false)
		require.Equal(t, "plimsoll_too_large", details(e.send(newRequest(requestBody, nil, make([]byte, 11), false))))
		require.Nil(t, e.send(newRequest(requestBody, nil, []byte{1}, true)), "nothing follows an immediate response")
		assert.EqualValues(t, 10, b.status().Used.Bytes)
		e.close()
		assert.Zero(t, b.status().Used)
	})
}

func (e *envoyEnd) chunk(data []byte) {
	e.send(newRequest(requestBody, nil, data, false))
}

func (b *bench) call() *envoyEnd {
	e := b.open()
	e.headers(requestHeaders, false, ":method: POST", ":path: /a.B/C", "content-type: application/grpc")
	return e
}

func grpcMessage(size byte) []byte { return append([]byte{0, 0, 0, 0, size}, make([]byte, size)...) }

const hundredBytes = "pools: {default: {requests: 10, bytes: 100, min_upload_rate: 1, queue: {wait: 1m}}}"

func TestSilentUploadIsNotStalledUntilTheConnectionShowsABody(t *testing.T) {
	inBubble(t, hundredBytes, func(t *testing.T, b *bench) {
		upload := b.open()
		upload.headers(requestHeaders, false, "content-length: 95")
		time.Sleep(2 * exchange.StallTime)
		small := b.open()
		require.NotZero(t, small.headers(requestHeaders, false, "content-length: 1").GetModeOverride().GetRequestBodyMode())
		b.open().headers(requestHeaders, false, "content-length: 50")
		time.Sleep(exchange.StallTime)
		require.Nil(t, upload.next())

		small.chunk([]byte{1})
		time.Sleep(time.Second)
		require.Equal(t, "plimsoll_stalled", details(upload.next()))
	})
}

func TestNoRequestWaitsPastItsDeadline(t *testing.T) {
	for header, want := range map[string]time.Duration{
		"grpc-timeout: 200m":                  180 * time.Millisecond,
		"connect-timeout-ms: 200":             180 * time.Millisecond,
		"grpc-timeout: 0n":                    time.Nanosecond,
		"x-envoy-expected-rq-timeout-ms: 900": 850 * time.Millisecond,
		"x-envoy-expected-rq-timeout-ms: 0":   time.Second,
		"grpc-timeout: 99999999H":             time.Second,
		"grpc-timeout: 5":                     time.Second,
	} {
		inBubble(t, "pools: {default: {requests: 1}}", func(t *testing.T, b *bench) {
			b.open().headers(requestHeaders, true)
			e, began := b.open(), time.Now()
			e.headers(requestHeaders, true, header)
			reason := details(<-e.out)
			assert.Equal(t, want, time.Since(began), header)
			assert.Equal(t, want < time.Second, reason == "plimsoll_deadline", header)
		})
	}
}

// leave reports whether a request that ends with no answer keeps its slot.
func (b *bench) leave(after time.Duration) (kept bool) {
	e := b.open()
	e.headers(requestHeaders, false, ":method: PUT", ":path: /", "content-length: 2")
	e.chunk([]byte{1, 2})
	time.Sleep(after)
	before := b.status().Abandoned.Requests
	e.close()
	return b.status().Abandoned.Requests > before
}

func (b *bench) useGeneratedFilter() {
	b.ctx = metadata.NewIncomingContext(b.ctx, metadata.Pairs(":authority", policy.WatchingAuthority))
}

const manySlots = "pools: {default: {requests: 1000, bytes: 1000}}"

func TestNoAnswerIsBelievedOnceTheConnectionHasShownOne(t *testing.T) {
	inBubble(t, manySlots, func(t *testing.T, b *bench) {
		assert.False(t, b.leave(time.Second), "a body proves nothing")
		b.get().headers(responseHeaders, true, ":status: 200")
		assert.True(t, b.leave(20*time.Millisecond))
	})
}

func TestGeneratedFilterIsBelievedForLongAboutRequestsThatLookTimedOut(t *testing.T) {
	inBubble(t, manySlots, func(t *testing.T, b *bench) {
		b.useGeneratedFilter()
		assert.False(t, b.leave(minClientTimeout-time.Millisecond))
		for began := time.Now(); time.Since(began) < trustFactor*maxMissingTime-time.Second; {
			require.True(t, b.leave(time.Second))
		}
		require.Empty(t, b.problems())
		assert.False(t, b.leave(time.Second))
		assert.Equal(t, []string{"overrides_off"}, b.problems())
	})
}

func TestMissingAnswersRaiseTheAlarmByTheirNumberOrTheirTime(t *testing.T) {
	for name, c := range map[string]struct {
		requests int
		age      time.Duration
		alarm    bool
	}{
		"an outage":    {2 * minMissing, time.Millisecond, false},
		"a long wait":  {minMissing, time.Minute, false},
		"too many":     {maxMissing + 1, time.Millisecond, true},
		"for too long": {2 * minMissing, time.Second, true},
	} {
		inBubble(t, manySlots, func(t *testing.T, b *bench) {
			for range c.requests {
				b.leave(c.age)
			}
			assert.Equal(t, c.alarm, b.problems() != nil, name)
		})
	}
}

func (b *bench) problems() (names []string) {
	synctest.Wait()
	for _, p := range b.Problems() {
		if p.Active() {
			names = append(names, p.Name)
		}
	}
	return names
}

func (b *bench) get() *envoyEnd {
	e := b.open()
	e.headers(requestHeaders, true, ":method: GET", ":path: /")
	return e
}

func TestWaitsCutAtOneTimeBlameEnvoyUnlessClientsExplainThem(t *testing.T) {
	leaveAfter := func(b *bench, d time.Duration) {
		e := b.get()
		time.Sleep(d)
		e.close()
	}
	const cut = 200 * time.Millisecond
	for name, explain := range map[string]func(*bench, *envoyEnd){
		"":              func(b *bench, _ *envoyEnd) { leaveAfter(b, cut/3) },
		"a longer wait": func(b *bench, _ *envoyEnd) { leaveAfter(b, 2*time.Second) },
		"a later cut":   func(b *bench, _ *envoyEnd) { leaveAfter(b, 2*cut) },
		"the same cut after a verdict": func(b *bench, holder *envoyEnd) {
			e := b.get()
			time.Sleep(cut / 2)
			holder.close()
			time.Sleep(cut / 2)
			e.close()
			b.get()
		},
	} {
		inBubble(t, "pools: {default: {requests: 1, linger: 0s}}", func(t *testing.T, b *bench) {
			holder := b.get()
			leaveAfter(b, cut)
			leaveAfter(b, cut)
			explain(b, holder)
			for range 3 * minMatches {
				leaveAfter(b, cut)
			}
			require.Equal(t, name == "", slices.Contains(b.problems(), "timeout_too_short"), name)
			time.Sleep(10 * time.Minute)
			require.Empty(t, b.problems())
		})
	}
}

func TestEnvoysTimeoutOfACallIsNoAnswer(t *testing.T) {
	for _, c := range []struct {
		after time.Duration
		code  string
		kept  int64
	}{
		{time.Second / 10, "", 0}, {time.Second, "", 1}, {time.Millisecond, "4", 0}, {time.Second / 10, "4", 1},
		{time.Second / 10, "14", 0}, {time.Second, "14", 1}, {time.Second, "5", 0},
	} {
		inBubble(t, hundredBytes, func(t *testing.T, b *bench) {
			e := b.call()
			e.send(newRequest(requestBody, nil, grpcMessage(50), true))
			time.Sleep(c.after)
			e.headers(responseHeaders, true, ":status: 200", "grpc-status: "+c.code)
			e.close()
			assert.Equal(t, ledger.Amount{Requests: c.kept, Bytes: 50 * c.kept}, b.status().Used, c)
		})
	}
}

func TestLargeChunkIsWeighedWholeAndReadInPieces(t *testing.T) {
	for _, size := range []int{pieceSize - 20, pieceSize, pieceSize + 1, 5*pieceSize + 7, 3 << 20} {
		inBubble(t, "", func(t *testing.T, b *bench) {
			e := b.call()
			half := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(size/2)), make([]byte, size/2)...)
			require.NotNil(t, e.send(newRequest(requestBody, nil, slices.Concat(half, half), true)).GetRequestBody())
			time.Sleep(2 * exchange.StallTime) // which would free them, had the end been missed
			assert.EqualValues(t, size/2*2, b.status().Used.Bytes)
			assert.LessOrEqual(t, e.largestRead, pieceSize)
			assert.NotNil(t, e.headers(responseHeaders, false, "large: "+strings.Repeat("x", size)).GetResponseHeaders())
		})
	}
}
