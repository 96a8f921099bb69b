package e2e

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy"
	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"plimsoll/test/rig"
)

const writers = 64

// It follows the steps in docs/sizing.md. The fronts take turns, and run before the parallel tests, since this keeps both cores busy.
func TestAdviceKeepsARealPrometheusWithinItsMemory(t *testing.T) {
	write := request{path: "/api/v1/write", body: remoteWrite(10_000), headers: headers{"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}}
	for _, front := range rig.LatestFronts() {
		t.Run(front.String(), func(t *testing.T) {
			addr, edit := realService(t)
			shadow := example(t, "remote-write.yaml")
			shadow.Policy += "mode: shadow\n"
			s := startStack(t, front, rig.ServiceOptions{}, shadow, edit)
			defer s.stop()
			startReceiver := func() prometheus {
				p := runPrometheus(t, addr, "{}", "--web.enable-remote-write-receiver")
				require.Equal(t, http.StatusNoContent, s.do(write).status)
				return p
			}

			receiver := startReceiver()
			idle := receiver.peakMemory(t)
			s.writeFromAll(write, 4*writers)
			unprotected := receiver.peakMemory(t)
			receiver.Stop()
			unbounded, _ := s.advice()
			peak := regexp.MustCompile(`([0-9.]+)MiB at once at the most`).FindStringSubmatch(unbounded)
			require.NotNil(t, peak)
			inFlight, err := strconv.ParseFloat(peak[1], 64)
			require.NoError(t, err)
			perByte := math.Ceil(float64(unprotected-idle) / mib / inFlight)
			advice, _ := s.advice("--memory", fmt.Sprint(unprotected/10), "--memory-per-byte", fmt.Sprint(perByte))

			s.reload(rig.ServerOptions{Policy: advice})
			receiver = startReceiver()
			sender := startPrometheus(t, s.Envoy.URL()+write.path)
			await(t, "a sample", true, func() bool { return len(receiver.samples(t)) > 0 })
			s.writeFromAll(write, 4*writers)
			protected := receiver.peakMemory(t)
			t.Logf("idle %d MiB, unprotected %d MiB, %v for each byte, protected %d MiB, %d sheds", idle/mib, unprotected/mib, perByte, protected/mib, s.metric(shed))
			assert.Less(t, protected, unprotected/4)

			// Prometheus does not send what it scraped before its remote write began.
			first := slices.Min(receiver.samples(t))
			scraped := slices.DeleteFunc(sender.samples(t), func(n int) bool { return n < first })
			require.NotEmpty(t, scraped)
			await(t, "the last sample", true, func() bool { return slices.Max(receiver.samples(t)) >= slices.Max(scraped) })
			assert.Subset(t, receiver.samples(t), scraped)
			sender.Stop()
		})
	}
}

// writeFromAll has the writers send a batch until it has been stored so many times.
func (s *stack) writeFromAll(write request, times int64) {
	var stored atomic.Int64
	var group sync.WaitGroup
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*rig.Patience)
	defer cancel()
	write.protocol = http2
	for range writers {
		group.Go(func() {
			for stored.Load() < times && ctx.Err() == nil {
				if r := s.do(write); r.status == http.StatusNoContent {
					stored.Add(1)
				} else if !assert.Equal(s.t, http.StatusServiceUnavailable, r.status, "%s %v", r.body, r.err) {
					return
				}
			}
		})
	}
	group.Wait()
	require.GreaterOrEqual(s.t, stored.Load(), times)
}

func (p prometheus) peakMemory(t *testing.T) int {
	process, err := procfs.NewProc(p.Pid())
	require.NoError(t, err)
	status, err := process.NewStatus()
	require.NoError(t, err)
	return int(status.VmHWM)
}

// remoteWrite has one sample for each series. Every writer sends the same batch, so the
// database stays small, and what grows is the memory for requests in flight.
func remoteWrite(series int) []byte {
	field := func(to []byte, number protowire.Number, content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(to, number, protowire.BytesType), content)
	}
	sample := protowire.AppendFixed64(protowire.AppendTag(nil, 1, protowire.Fixed64Type), math.Float64bits(1))
	sample = protowire.AppendVarint(protowire.AppendTag(sample, 2, protowire.VarintType), uint64(time.Now().UnixMilli()))
	var batch []byte
	for i := range series {
		var one []byte
		for _, label := range [][2]string{
			{"__name__", "http_requests_total"}, {"cluster", "production"}, {"code", "200"}, {"container", "web"}, {"handler", "/v1/items"},
			{"instance", "web-" + strconv.Itoa(i)}, {"job", "shop/web"}, {"method", "GET"}, {"namespace", "shop"}, {"zone", "a"},
		} {
			one = field(one, 1, field(field(nil, 1, []byte(label[0])), 2, []byte(label[1])))
		}
		batch = field(batch, 1, field(one, 2, sample))
	}
	return snappy.Encode(nil, batch)
}
