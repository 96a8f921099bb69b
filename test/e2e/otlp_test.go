package e2e

import (
	"compress/gzip"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	collectorv1 "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"plimsoll/test/rig"
)

// A sink receives OTLP over gRPC and HTTP, and counts the decoded bytes that it holds.
type sink struct {
	collectorv1.UnimplementedTraceServiceServer
	mu                  sync.Mutex
	held, peak, batches int
}

func (s *sink) Export(_ context.Context, export *collectorv1.ExportTraceServiceRequest) (*collectorv1.ExportTraceServiceResponse, error) {
	s.store(proto.Size(export))
	return &collectorv1.ExportTraceServiceResponse{}, nil
}

func (s *sink) store(size int) {
	const storageTime = 50 * time.Millisecond
	s.mu.Lock()
	s.held += size
	s.peak = max(s.peak, s.held)
	s.mu.Unlock()
	time.Sleep(storageTime)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held, s.batches = s.held-size, s.batches+1
}

func startSink(t *testing.T, addr string) *sink {
	s, calls := &sink{}, grpc.NewServer()
	collectorv1.RegisterTraceServiceServer(calls, s)
	server := http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 2 {
			calls.ServeHTTP(w, r)
			return
		}
		var size int64
		plain, err := gzip.NewReader(r.Body)
		if err == nil {
			size, err = io.Copy(io.Discard, plain)
		}
		if err != nil {
			panic(http.ErrAbortHandler) // it was shed part-way
		}
		s.store(int(size))
	})}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	listener, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	go server.Serve(listener) //nolint:errcheck // It ends when it is closed.
	t.Cleanup(func() { server.Close() })
	return s
}

func TestOTLPExampleBoundsASinkAndLosesNoBatch(t *testing.T) {
	const each = 12
	small := strings.NewReplacer("bytes: 128MiB", "bytes: 2MiB", "max_body: 20MiB", "max_body: 1MiB")
	spans := batch(0)
	spans[0].GetScopeSpans()[0].GetSpans()[0].Name = string(samples(400 * kib))
	onBothFronts(t, func(t *testing.T, front rig.Front) {
		addr, edit := realService(t)
		sink := startSink(t, addr)
		s := startStack(t, front, rig.ServiceOptions{}, policy(small.Replace(example(t, "otlp.yaml").Policy)), edit)
		defer s.stop()
		// The exporters are patient, since a busy machine is slow to compress.
		var exports sync.WaitGroup
		for _, exporter := range []otlptrace.Client{
			otlptracegrpc.NewClient(otlptracegrpc.WithEndpointURL(s.Envoy.URL()), otlptracegrpc.WithCompressor("gzip"), otlptracegrpc.WithTimeout(rig.Patience)),
			otlptracehttp.NewClient(otlptracehttp.WithEndpointURL(s.Envoy.URL()+"/v1/traces"),
				otlptracehttp.WithCompression(otlptracehttp.GzipCompression), otlptracehttp.WithTimeout(rig.Patience)),
		} {
			require.NoError(t, exporter.Start(t.Context()))
			defer func() { assert.NoError(t, exporter.Stop(t.Context())) }()
			for range each {
				exports.Go(func() { assert.NoError(t, exporter.UploadTraces(t.Context(), spans)) })
			}
		}
		exports.Wait()
		sink.mu.Lock()
		defer sink.mu.Unlock()
		assert.Equal(t, 2*each, sink.batches)
		assert.LessOrEqual(t, sink.peak, 2*mib)
	})
}
