package e2e

import (
	"io"
	"net/http"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

type handshake struct {
	method, target string
	lines          []string
	accepted       int
}

var handshakes = []handshake{
	{http.MethodGet, "/", []string{"Connection: upgrade", "Upgrade: websocket"}, http.StatusSwitchingProtocols},
	{http.MethodConnect, "service.test:80", nil, http.StatusOK},
}

// allowConnect passes a CONNECT on to the service.
func allowConnect(c *rig.Config) {
	c.Manager.UpgradeConfigs = append(c.Manager.UpgradeConfigs, &hcmv3.HttpConnectionManager_UpgradeConfig{UpgradeType: "CONNECT"})
	addRoute(c, &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_ConnectMatcher_{ConnectMatcher: &routev3.RouteMatch_ConnectMatcher{}}})
}

// offer sends a handshake, and waits until the service holds it at the stage.
func (s *stack) offer(h handshake, action string, stage rig.Stage) (*wire, *rig.Gate) {
	s.t.Helper()
	gate := s.Service.NewGate(stage)
	w := s.dial(h.method, h.target, append([]string{rig.ActionHeader + ": " + action, rig.GateHeader + ": " + gate.Name}, h.lines...)...)
	s.awaitArrivals(gate, 1)
	return w, gate
}

func TestAcceptedTunnelEchoesAndHoldsNothing(t *testing.T) {
	onEveryEnvoy(t, pool("requests: 1, max_body: 1KiB, queue: {size: 0}"), func(t *testing.T, s *stack) {
		for _, h := range handshakes {
			w, gate := s.offer(h, rig.Tunnel, rig.BeforeHeaders)
			s.requireFull()
			assert.Zero(t, s.metric(bytesHeld), h.method)
			gate.Open()
			require.Equal(t, h.accepted, w.head().status, h.method)
			s.requireOneFreeSlot()

			sent := payload(16 * kib) // max_body does not apply
			w.write(string(sent))
			got := make([]byte, len(sent))
			_, err := io.ReadFull(w.reader, got)
			require.NoError(t, err, h.method)
			assert.Equal(t, sent, got, h.method)
		}
	}, allowConnect)
}

func TestDeclinedTunnelLastsAsUsual(t *testing.T) {
	onEveryEnvoy(t, oneSlot, func(t *testing.T, s *stack) {
		for _, h := range handshakes {
			w, gate := s.offer(h, rig.Decline, rig.MidBody)
			require.Equal(t, http.StatusForbidden, w.head().status, h.method)
			s.requireFull()
			gate.Open()
			s.requireOneFreeSlot()
		}
	}, allowConnect)
}

func TestHandshakeIsShedLikeAnyRequest(t *testing.T) {
	onEveryEnvoy(t, oneSlot, func(t *testing.T, s *stack) {
		s.hold(1, request{})
		for _, h := range handshakes {
			s.requireShed(s.dial(h.method, h.target, h.lines...).head(), "queue_full")
		}
		assert.Equal(t, 1, s.Service.Seen())
	}, allowConnect)
}
