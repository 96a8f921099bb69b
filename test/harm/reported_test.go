package harm

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

func named(name string) neighbour {
	return neighbours()[slices.IndexFunc(neighbours(), func(n neighbour) bool { return n.name == name })]
}

// keepCopies undoes what generate does to the routes, and what the filter says of them.
func keepCopies(c *rig.Config) {
	c.Host().RequestBodyBufferLimit, c.Filter.GetGrpcService().GetEnvoyGrpc().Authority = nil, ""
}

const earlyRelease = "{match: {}, release: response-headers}"

// onVersions is for the server, with the Envoys in a range.
func onVersions(t *testing.T, from, before string, c trial, test func(*testing.T, trial)) {
	onFronts(t, func(f rig.Front) bool { return !f.Module && from <= f.Version && (before == "" || f.Version < before) }, c, test)
}

func anyFront(rig.Front) bool { return true }

func onFronts(t *testing.T, chosen func(rig.Front) bool, c trial, test func(*testing.T, trial)) {
	for _, c.Front = range rig.Fronts() {
		if chosen(c.Front) {
			c := c
			t.Run(c.String(), func(t *testing.T) {
				t.Parallel()
				test(t, c)
			})
		}
	}
}

// Each of these has sent a body twice, so they run whatever the sample is.
func TestBodiesArriveWholeOnRoutesWithRetries(t *testing.T) {
	t.Parallel()
	for _, c := range []trial{
		{neighbour: named("decompressor before"), watch: true, event: nothing},
		{neighbour: named("a retry policy"), watch: true, event: kill},
		{neighbour: named("a retry policy"), watch: true, event: nothing, rules: earlyRelease},
	} {
		onFronts(t, func(f rig.Front) bool { return slices.Contains(eventsOn(f), c.event) }, c, func(t *testing.T, c trial) { c.compare(t) })
	}
}

func TestEachSetUpThatCheckRefusesDamagesABody(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		from, before string
		trial
	}{
		{"", "", trial{neighbour: named("a retry policy"), watch: true, event: nothing, edit: keepCopies}},
		{"", "1.38", trial{neighbour: named("a redirect policy"), watch: true, event: nothing}},
		{"1.38", "", trial{neighbour: named("a redirect policy"), watch: true, event: nothing, edit: keepCopies}},
	} {
		onVersions(t, c.from, c.before, c.trial, func(t *testing.T, c trial) {
			s := c.start(t, true)
			assert.Equal(t, []string{"altered-body"}, s.check())
			s.await("an altered body", func() bool { // some of these are races
				s.run(c.event)
				return len(s.altered()) > 0
			})
		})
	}
}

// The request has ended, and the limiter still has its body, when the filter lets the headers go.
// From 1.38 it takes a rare race, which no test can count on.
func TestBandwidthLimitBeforeTheFilterLosesTheBody(t *testing.T) {
	t.Parallel()
	slow := named("bandwidth limit before")
	slow.filter = strings.Replace(slow.filter, "100000", "1", 1)
	onVersions(t, "", "1.38", trial{neighbour: slow, event: nothing}, func(t *testing.T, c trial) {
		s := c.start(t, true)
		assert.Equal(t, []string{"altered-body"}, s.check())
		conn, err := net.Dial("tcp", s.envoy.Addr)
		require.NoError(t, err)
		defer conn.Close()
		fmt.Fprintf(conn, "POST /a HTTP/1.1\r\nHost: a\r\n%s: sent\r\nTransfer-Encoding: chunked\r\n\r\nbb8\r\n%s\r\n0\r\n\r\n", nameHeader, random(3000))
		s.await("the request", func() bool { return len(s.service.deliveries()) > 0 })
		assert.NotEqual(t, digest(random(3000)), s.service.deliveries()["sent"][0].Body)
	})
}

// The later filter lets the headers go once the request has ended, while the server still has the rest of its body.
func TestFilterThatCallsElsewhereAfterTheFilterCutsAWatchedBody(t *testing.T) {
	t.Parallel()
	onVersions(t, "", "", trial{neighbour: named("processor of headers after"), watch: true, event: nothing}, func(t *testing.T, c trial) {
		s := c.start(t, true)
		assert.Equal(t, []string{"altered-body"}, s.check())
		stat := func(name string) int {
			n, _ := s.envoy.Stat("http.ingress." + name)
			return n
		}
		s.second.SetCut(true)
		conn, err := net.Dial("tcp", s.envoy.Addr)
		require.NoError(t, err)
		defer conn.Close()
		fmt.Fprintf(conn, "POST /a HTTP/1.1\r\nHost: a\r\n%s: sent\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", nameHeader)
		s.await("the first chunk's answer", func() bool { return stat("ext_proc.stream_msgs_received") >= 2 })
		require.NoError(t, s.server.Signal(syscall.SIGSTOP))
		s.await("the server to stop", func() bool {
			status, _ := rig.Output("", "ps", "-o", "stat=", "-p", strconv.Itoa(s.server.Pid()))
			return strings.HasPrefix(strings.TrimSpace(status), "T")
		})
		before := stat("downstream_cx_rx_bytes_total")
		fmt.Fprint(conn, "1\r\nb\r\n0\r\n\r\n")
		s.await("the body's end", func() bool { return stat("downstream_cx_rx_bytes_total") > before })
		s.second.SetCut(false)
		s.await("the request", func() bool { return len(s.service.deliveries()) > 0 })
		assert.Equal(t, digest([]byte("a")), s.service.deliveries()["sent"][0].Body)
	})
}

func TestBufferAfterTheFilterDeclaresAWrongLength(t *testing.T) {
	t.Parallel()
	onVersions(t, "", "", trial{neighbour: named("buffer after"), watch: true, event: nothing}, func(t *testing.T, c trial) {
		s := c.start(t, true)
		assert.Equal(t, []string{"altered-body"}, s.check())
		var clients sync.WaitGroup
		defer clients.Wait()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		paused, resume := context.WithCancel(ctx)
		clients.Go(func() {
			post{body: random(20), trailers: true, http2: true}.send(client{ctx: ctx, addr: s.envoy.Addr, name: "sent"}, func() { <-paused.Done() })
		})
		s.await("a chunk's answer", func() bool {
			n, _ := s.envoy.Stat("http.ingress.ext_proc.stream_msgs_received")
			return n > 1
		})
		resume()
		s.await("a length of over 20", func() (wrong bool) {
			s.service.locked(func() { wrong = s.service.begun["sent"] > 20 })
			return wrong
		})
	})
}

// Trailers do harm on such a route whatever the server does.
func TestServerLeavesNoStreamInMidBodyOnARouteThatKeepsCopies(t *testing.T) {
	t.Parallel()
	for _, c := range []trial{{event: drain}, {event: nothing, rules: earlyRelease}} {
		c.neighbour, c.watch, c.edit = named("a retry policy"), true, keepCopies
		onVersions(t, "1.39", "", c, func(t *testing.T, c trial) {
			s := c.start(t, true)
			s.run(c.event)
			assert.Len(t, s.service.deliveries(), len(shapes()))
			assert.Empty(t, slices.DeleteFunc(s.altered(), func(name string) bool { return strings.HasPrefix(name, "trailers") }))
			if c.event == drain {
				assert.NoError(t, s.server.Wait(), "the server leaves once the bodies have ended")
			}
		})
	}
}

func TestOnlyTheServersWatchingCostsRetriesAndOnlyThoseOfBodies(t *testing.T) {
	t.Parallel()
	for _, watch := range []bool{true, false} {
		onFronts(t, anyFront, trial{neighbour: named("a retry"), watch: watch, event: nothing}, func(t *testing.T, c trial) {
			s := c.start(t, true)
			s.run(nothing)
			got, attempts := s.service.deliveries(), 2
			if watch && !c.Module {
				attempts = 1
			}
			assert.Empty(t, s.altered())
			assert.Len(t, got["declared on HTTP/1.1"], attempts)
			assert.Len(t, got["chunked on HTTP/2"], attempts)
			assert.Len(t, got["empty on HTTP/1.1"], 2)
		})
	}
}

// The service takes its time, since no clock can be faked in Envoy.
func TestResponseMayTakeOverTwoMinutes(t *testing.T) {
	t.Parallel()
	stack, err := rig.StartStack(rig.StackOptions{Server: &rig.ServerOptions{}})
	rig.Check(t, err)
	defer func() { assert.NoError(t, stack.Stop()) }()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, stack.Envoy.URL(), nil)
	require.NoError(t, err)
	req.Header.Set(rig.HoldHeader, "122s")
	resp, err := new(http.Transport).RoundTrip(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, rig.Answer, string(body))
}
