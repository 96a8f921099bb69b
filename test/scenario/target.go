package scenario

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/rpc"
	"testing"

	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

// A Target is a proxy with Plimsoll, in front of a rig.Service.
type Target struct {
	// Header goes with every request, as for authentication.
	Header http.Header

	t       *testing.T
	url     string
	client  *http.Client
	control *rpc.Client
}

// Remote returns the target whose proxy listens at addr, and whose service has ServeControl on control.
func Remote(t *testing.T, addr string, control net.Conn) *Target {
	// The transport is our own so that no proxy variable applies.
	client := &http.Client{Timeout: 2 * rig.Patience, Transport: &http.Transport{}}
	g := &Target{http.Header{}, t, "http://" + addr, client, rpc.NewClient(control)}
	t.Cleanup(func() {
		client.CloseIdleConnections()
		g.control.Close()
	})
	return g
}

// Local returns the target of an Envoy and a service on this machine.
func Local(t *testing.T, envoy *rig.Envoy, service *rig.Service) *Target {
	near, far := net.Pipe()
	go ServeControl(service, far)
	return Remote(t, envoy.Addr, near)
}

// ask calls a method of Control.
func ask[T any](g *Target, method string, arg any) (result T) {
	g.t.Helper()
	require.NoError(g.t, g.control.Call("Control."+method, arg, &result))
	return result
}

// An answer is what came of a request.
type answer struct {
	status int
	reason string // Plimsoll's
	err    error
}

var served = answer{status: http.StatusOK}

func (a answer) expect(want answer) error {
	if a != want {
		return fmt.Errorf("got %v, want %v", a, want)
	}
	return nil
}

func (a answer) String() string {
	return fmt.Sprintf("status %d, reason %q, error %v", a.status, a.reason, a.err)
}

// A request is a GET, or a POST if it has a body.
type request struct {
	path      string
	gate      string
	body      io.Reader
	onHeaders func()
}

func (g *Target) do(r request) answer {
	method := http.MethodGet
	if r.body != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(g.t.Context(), method, g.url+r.path, r.body)
	if err != nil {
		return answer{err: err}
	}
	req.Header = g.Header.Clone()
	req.Header.Set(rig.GateHeader, r.gate)
	resp, err := g.client.Do(req)
	if err != nil {
		return answer{err: err}
	}
	defer resp.Body.Close()
	if r.onHeaders != nil {
		r.onHeaders()
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return answer{resp.StatusCode, resp.Header.Get("X-Plimsoll-Reason"), err}
}

// eventually repeats a request while it is shed, since a release can trail the last byte of the one before.
func (g *Target) eventually(build func() request) (a answer) {
	_ = rig.Poll(func() error { // the caller judges the last answer
		if a = g.do(build()); a.reason == queueFull {
			return a.expect(served)
		}
		return nil
	})
	return a
}
