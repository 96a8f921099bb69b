package admin

import (
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// startServer's scrapes hang until the test ends.
func startServer(t *testing.T) (address string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s := NewServer(Sources{Metrics: func(io.Writer) error {
		<-t.Context().Done()
		return nil
	}})
	s.server.ReadTimeout = 0 // so that only the cap can end a connection
	go s.Serve(l)            //nolint:errcheck // it fails once closed
	t.Cleanup(func() { s.Close() })
	return l.Addr().String()
}

func TestNoKindOfClientKeepsAProbeOut(t *testing.T) {
	for name, sent := range map[string]string{
		"silent":                  "",
		"idle after a request":    "GET / HTTP/1.1\r\nHost: a\r\n\r\n",
		"a body that never comes": "GET / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n",
		"a scrape that hangs":     "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			address := startServer(t)
			for range mostConnections + 10 {
				conn, err := net.Dial("tcp", address)
				require.NoError(t, err)
				defer conn.Close()
				_, err = io.WriteString(conn, sent)
				require.NoError(t, err)
			}
			_, err := Get(t.Context(), address, "/healthz")
			assert.NoError(t, err)
		})
	}
}

func TestSilentConnectionIsClosedOnlyToMakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connections{silentSince: map[net.Conn]time.Time{}}
		silent, client := net.Pipe()
		c.open(t.Context(), silent)
		start := time.Now()
		for i := range mostConnections {
			busy, _ := net.Pipe()
			c.open(t.Context(), busy)
			c.mark(busy, time.Time{})
			assert.Equal(t, i == mostConnections-1, time.Since(start) > silentGrace)
		}
		_, err := client.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
		assert.Len(t, c.silentSince, mostConnections)
	})
}

func TestBusyClientsPastTheCapTakeTurns(t *testing.T) {
	const total = mostConnections + 100
	address, deadline := startServer(t), time.Now().Add(time.Minute)
	var answered atomic.Int64
	var clients sync.WaitGroup
	for range total {
		clients.Go(func() {
			client := http.Client{Transport: &http.Transport{}, Timeout: time.Minute}
			defer client.CloseIdleConnections()
			count := sync.OnceFunc(func() { answered.Add(1) })
			for answered.Load() < total && assert.True(t, time.Now().Before(deadline), "some never had a turn") {
				if resp, err := client.Get("http://" + address + "/healthz"); err == nil {
					_, _ = io.Copy(io.Discard, resp.Body) // so that the connection is kept
					resp.Body.Close()
					count()
				}
			}
		})
	}
	clients.Wait()
}
