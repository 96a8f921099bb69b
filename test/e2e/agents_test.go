package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/klauspost/compress/snappy"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	collectorv1 "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracev1 "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"plimsoll/test/rig"
)

func TestShedPrometheusLosesNoSample(t *testing.T) {
	t.Parallel()
	sidecar, err := os.ReadFile("../../deploy/sidecar/policy.yaml")
	require.NoError(t, err)
	for name, c := range map[string]struct {
		server rig.ServerOptions
		loses  bool
	}{
		"default":          {},
		"sidecar":          {server: policy(strings.Replace(string(sidecar), "\nmode: shadow\n", "\n", 1))},
		"ingest":           {server: example(t, "ingest.yaml")},
		"control with 429": {server: policy("reply: {status: 429}"), loses: true},
	} {
		t.Run(name, func(t *testing.T) {
			store := startStore(t, sampleValues)
			onLatestEnvoy(t, c.server, func(t *testing.T, s *stack) {
				p := startPrometheus(t, s.Envoy.URL()+storePath)
				defer p.Stop()
				store.awaitAbove(t, 0)
				// Prometheus does not send what it scraped before its remote write began.
				first := slices.Min(store.received())

				release := s.fillSlots()
				await(t, "three sheds", true, func() bool { return s.metric(shed) >= 3 })
				release()

				// A series is sent in order, so once a later sample is in, the missing ones are lost.
				scraped := slices.DeleteFunc(p.samples(t), func(n int) bool { return n < first })
				require.NotEmpty(t, scraped)
				store.awaitAbove(t, slices.Max(scraped))
				if !c.loses { // a loss would be the product's fault, so allow for any that are only late
					await(t, "the samples that are missing", "[]", func() string { return fmt.Sprint(store.missing(scraped)) })
				}
				lost := store.missing(scraped)
				t.Logf("%d sheds lost %d of %d samples", s.metric(shed), len(lost), len(scraped))
				assert.Equal(t, c.loses, len(lost) > 0, "lost %v of %v, and received %v\n%s", lost, scraped, store.received(), p.Log())
			}, store.route, rig.Forward("x-scope-orgid"))
		})
	}
}

func TestShedOTLPExporterLosesNoBatch(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		server rig.ServerOptions
		loses  bool
	}{
		"otlp":                      {server: example(t, "otlp.yaml")},
		"control with a long delay": {server: pool("requests: 1", "reply: {retry_after: 10s}"), loses: true},
	} {
		t.Run(name, func(t *testing.T) {
			store := startStore(t, batchNumbers)
			onLatestEnvoy(t, c.server, func(t *testing.T, s *stack) {
				// The deadline is the default 10 s. The default backoff is up to 7.5 s, which
				// leaves a busy machine too little. With this one, Retry-After sets the delay.
				exporter := otlptracehttp.NewClient(otlptracehttp.WithEndpointURL(s.Envoy.URL()+storePath),
					otlptracehttp.WithRetry(otlptracehttp.RetryConfig{Enabled: true, InitialInterval: time.Second, MaxInterval: time.Second}))
				require.NoError(t, exporter.Start(t.Context()))

				release := s.fillSlots()
				// Enough batches to meet the whole range of the jitter.
				sent := make([]int, 32)
				var exports sync.WaitGroup
				for n := range sent {
					sent[n] = n
					// The store, not the error, says whether the batch arrived.
					exports.Go(func() { _ = exporter.UploadTraces(t.Context(), batch(n)) })
				}
				await(t, "a shed for each batch", true, func() bool { return s.metric(shed) >= len(sent) })
				release()
				exports.Wait()

				lost := store.missing(sent)
				t.Logf("%d sheds lost %d of %d batches", s.metric(shed), len(lost), len(sent))
				assert.Equal(t, c.loses, len(lost) > 0, "lost batches: %v", lost)
			}, store.route, rig.Forward("x-scope-orgid"))
		})
	}
}

// fillSlots takes every slot of a policy's only pool, so that a shipped policy sheds with its own limits.
// It works in steps, so that a busy machine is not hit by thousands of requests at once.
func (s *stack) fillSlots() (release func()) {
	s.t.Helper()
	const step = 100
	var holdings []holding
	for free := s.metric(slotLimit); free > 0; free -= step {
		holdings = append(holdings, s.hold(min(step, free), request{protocol: http2}))
	}
	return func() {
		for _, h := range holdings {
			s.finish(h)
		}
	}
}

const storePath = "/store"

// A store is the service that an agent writes to. Each sample or batch carries a number, which it keeps.
type store struct {
	port uint32

	mu      sync.Mutex
	numbers []int
}

func startStore(t *testing.T, decode func(body []byte) ([]int, error)) *store {
	s := &store{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		numbers, err := decode(body)
		assert.NoError(t, err)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.numbers = append(s.numbers, numbers...)
	}))
	t.Cleanup(server.Close)
	s.port = uint32(server.Listener.Addr().(*net.TCPAddr).Port)
	return s
}

// route is the rig.Edit that sends storePath to the store.
func (s *store) route(c *rig.Config) {
	cluster := proto.CloneOf(c.Cluster("service"))
	cluster.Name = "store"
	setPort(cluster, s.port)
	c.Bootstrap.StaticResources.Clusters = append(c.Bootstrap.StaticResources.Clusters, cluster)
	addRoute(c, onPath(storePath)).GetRoute().ClusterSpecifier = &routev3.RouteAction_Cluster{Cluster: cluster.GetName()}
}

func (s *store) received() []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.numbers)
}

func (s *store) missing(sent []int) []int {
	received := s.received()
	return slices.DeleteFunc(slices.Clone(sent), func(n int) bool { return slices.Contains(received, n) })
}

func (s *store) awaitAbove(t *testing.T, floor int) {
	t.Helper()
	await(t, fmt.Sprint("a number above ", floor), true, func() bool {
		return slices.ContainsFunc(s.received(), func(n int) bool { return n > floor })
	})
}

// The intervals are short to save time. What is retried, and when, is Prometheus's default.
const prometheusConfig = `
global: {scrape_interval: 100ms}
scrape_configs:
  - {job_name: test, static_configs: [{targets: [%q]}]}
remote_write:
  - url: %q
    queue_config: {batch_send_deadline: 100ms}
    metadata_config: {send: false}
    write_relabel_configs: [{source_labels: [__name__], regex: scrape_number, action: keep}]
`

// A prometheus scrapes one series, whose values count from 1, and sends it by remote write.
type prometheus struct {
	*rig.Process
	addr string
}

func startPrometheus(t *testing.T, writeURL string) prometheus {
	var scrapes atomic.Int64
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		fmt.Fprintln(w, "scrape_number", scrapes.Add(1))
	}))
	t.Cleanup(target.Close)

	addr, err := rig.FreeAddr()
	require.NoError(t, err)
	return runPrometheus(t, addr, fmt.Sprintf(prometheusConfig, target.Listener.Addr(), writeURL))
}

func runPrometheus(t *testing.T, addr, configText string, flags ...string) prometheus {
	binary, err := rig.LookPath("run .ci/install, or install Prometheus", "prometheus")
	rig.Check(t, err)
	dir := t.TempDir()
	config := filepath.Join(dir, "prometheus.yaml")
	require.NoError(t, os.WriteFile(config, []byte(configText), 0o600))
	process, err := rig.StartProcess(nil, binary, append(flags, "--config.file", config, "--storage.tsdb.path", dir, "--web.listen-address", addr)...)
	require.NoError(t, err)
	t.Cleanup(process.Stop)
	require.NoError(t, process.AwaitReady(addr, "/-/ready"))
	return prometheus{process, addr}
}

// samples returns the values in Prometheus's own database. A scrape that timed out is not among them.
func (p prometheus) samples(t *testing.T) (values []int) {
	req, err := request{path: "/api/v1/query?query=scrape_number[1h]"}.build(t.Context(), "http://"+p.addr)
	require.NoError(t, err)
	r := readReply(http.DefaultClient.Do(req))
	require.NoError(t, r.err)
	var answer struct {
		Data struct {
			Result []struct{ Values [][2]json.Number } // a time and a value
		}
	}
	require.NoError(t, json.Unmarshal(r.body, &answer))
	if len(answer.Data.Result) == 0 {
		return nil
	}
	for _, sample := range answer.Data.Result[0].Values {
		value, err := strconv.Atoi(sample[1].String())
		require.NoError(t, err)
		values = append(values, value)
	}
	return values
}

// sampleValues reads a remote write. It goes by field numbers, since the generated types come with all of Prometheus.
func sampleValues(body []byte) (values []int, err error) {
	const seriesField, samplesField, valueField = 1, 2, 1
	write, err := snappy.Decode(nil, body)
	if err != nil {
		return nil, err
	}
	for _, series := range protoFields(write, seriesField) {
		for _, sample := range protoFields(series, samplesField) {
			for _, field := range protoFields(sample, valueField) {
				bits, _ := protowire.ConsumeFixed64(field)
				// NaN marks a failed scrape.
				if value := math.Float64frombits(bits); !math.IsNaN(value) {
					values = append(values, int(value))
				}
			}
		}
	}
	return values, nil
}

// protoFields returns the contents of a message's fields that have this number.
func protoFields(message []byte, want protowire.Number) (contents [][]byte) {
	for {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return contents
		}
		content := message[protowire.SizeTag(number):size]
		if kind == protowire.BytesType {
			content, _ = protowire.ConsumeBytes(content)
		}
		if number == want {
			contents = append(contents, content)
		}
		message = message[size:]
	}
}

// batch returns one span, whose name is the batch's number.
func batch(n int) []*tracev1.ResourceSpans {
	return []*tracev1.ResourceSpans{{ScopeSpans: []*tracev1.ScopeSpans{{Spans: []*tracev1.Span{{Name: strconv.Itoa(n)}}}}}}
}

func batchNumbers(body []byte) ([]int, error) {
	var export collectorv1.ExportTraceServiceRequest
	if err := proto.Unmarshal(body, &export); err != nil {
		return nil, err
	}
	n, err := strconv.Atoi(export.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans()[0].GetName())
	return []int{n}, err
}
