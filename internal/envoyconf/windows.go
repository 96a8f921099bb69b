package envoyconf

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"

	"plimsoll/internal/policy"
)

// The HTTP/2 stream window that is generated for each platform, in bytes. A waiter's body fills it, so small is
// good. But it is also the most that a filter may buffer, so it is no smaller than the platform's buffer for HTTP/1.1.
const (
	envoyStreamWindow   = 256 << 10
	istioStreamWindow   = 1 << 20
	gatewayStreamWindow = 64 << 10
)

// Envoy's defaults for a client's HTTP/2 connection.
const (
	defaultStreamWindow     = 16 << 20
	defaultConnectionWindow = 24 << 20
)

// The range of --stream-window.
const minStreamWindow, maxStreamWindow = 64 << 10, 1 << 30

// largestWindow is the most that HTTP/2 allows.
const largestWindow = math.MaxInt32

// mostWaiters is how many requests can be held back at once. A request in flight can
// wait too, for more bytes, if its body is watched.
func mostWaiters(p *policy.Policy) (n int64) {
	for _, pool := range p.Pools {
		n += int64(pool.QueueSize)
		if p.WatchBodies {
			n += pool.Limit.Requests
		}
	}
	return n
}

// windowFor is the least connection window that waiters cannot block. Envoy reopens that
// window only when half of it has been read, so they must fit in the other half.
func windowFor(waiters, streamWindow int64) int64 { return 2 * waiters * streamWindow }

// connectionWindow is a power of two, so that a small change to the policy leaves Envoy's listener alone.
func connectionWindow(p *policy.Policy, streamWindow int64) int64 {
	const least = 32 << 20 // above the default of each platform
	need := min(max(windowFor(mostWaiters(p), streamWindow), least), largestWindow)
	return min(int64(1)<<bits.Len64(uint64(need-1)), largestWindow)
}

func (values templateValues) setWindows(p *policy.Policy, streamWindow int64) {
	values["stream_window"] = strconv.FormatInt(streamWindow, 10)
	values["connection_window"] = strconv.FormatInt(connectionWindow(p, streamWindow), 10)
}

// judgeWindows looks at HTTP/2's flow control toward the clients.
func (inst *instance) judgeWindows(p *policy.Policy) (found findings) {
	// Nothing waits in shadow mode.
	if p.Shadow || strings.EqualFold(inst.manager.get("codec_type").text(), "HTTP1") {
		return nil
	}
	options := inst.manager.get("http2_protocol_options")
	stream := int64(options.get("initial_stream_window_size").number(defaultStreamWindow))
	connection := int64(options.get("initial_connection_window_size").number(defaultConnectionWindow))
	waiters := min(mostWaiters(p), int64(cmp.Or(options.get("max_concurrent_streams").number(0), defaultMaxStreams)))
	if stream > istioStreamWindow {
		found.add(costly, "the HTTP/2 stream window is over 1MiB", "each waiting upload can fill it, in Envoy's memory", "set the windows as `extproc generate` does")
	}
	cause := fmt.Sprintf("the HTTP/2 connection window is %v, and %d waiters can each fill a stream window of %v", policy.Size(connection), waiters, policy.Size(stream))
	const harm, fix = "waiting uploads can stop every other body on their connection, admitted ones too", "set the windows as `extproc generate` does"
	switch {
	case connection <= waiters*stream:
		found.add(smallWindow, cause, harm, fix)
	case connection < min(windowFor(waiters, stream), largestWindow):
		found.add(tight, cause, "once they fill half of it, "+harm, fix)
	}
	return found
}
