// Package harm sends the same requests through Envoy with and without Plimsoll, and
// compares what the service got and what the client got. Its own tests run a seeded sample of the
// cases, or with -all every one.
package harm

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

// A Trial is for a proxy that is configured elsewhere.
type Trial struct {
	Authorization string
	// FailsOnce has the service answer each request's first try with a 503, so that the proxy retries.
	FailsOnce bool
}

// Run sends each shape of body through the proxy that start puts before a service.
// It returns, for each shape, what the client and the service got.
func (c Trial) Run(t *testing.T, start func(service string) (proxy string)) map[string]string {
	first := serve
	if c.FailsOnce {
		first = fail
	}
	service := startService(t, first)
	proxy, got := start(service.Listener.Addr().String()), map[string]string{}
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	for _, s := range shapes() {
		got[s.name] = s.send(client{ctx, proxy, s.name, c.Authorization}, func() {})
		// A tunnel's client has its echo before the service has written it down.
		require.NoError(t, rig.Poll(func() error {
			if len(service.deliveries()[s.name]) == 0 {
				return fmt.Errorf("%s did not reach the service; the client got %s", s.name, got[s.name])
			}
			return nil
		}))
		got[s.name] += fmt.Sprint(service.deliveries()[s.name])
	}
	return got
}
