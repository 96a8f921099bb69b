package admin

import (
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func startServer(t *testing.T) (address string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s := NewServer(Sources{})
	s.server.ReadTimeout = 0 // so that only the cap can end a connection
	go s.Serve(l)            //nolint:errcheck // it fails once closed
	t.Cleanup(func() { s.Close() })
	return l.Addr().String()
}

func TestIdleConnectionsMakeWayForAProbe(t *testing.T) {
	address, closed := startServer(t), make(chan error, mostConnections)
	for range mostConnections {
		conn, err := net.Dial("tcp", address)
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		go func() {
			_, err := conn.Read(make([]byte, 1))
			closed <- err
		}()
	}
	_, err := Get(t.Context(), address, "/healthz")
	require.NoError(t, err)
	assert.ErrorIs(t, <-closed, io.EOF)
}

func TestBusyClientsPastTheCapTakeTurnsAndNoneIsCutOff(t *testing.T) {
	address := startServer(t)
	var clients sync.WaitGroup
	for range mostConnections + 100 {
		clients.Go(func() {
			client := http.Client{Transport: &http.Transport{}}
			defer client.CloseIdleConnections()
			for range 3 {
				resp, err := client.Get("http://" + address + "/healthz")
				if assert.NoError(t, err) {
					_, err = io.Copy(io.Discard, resp.Body)
					assert.NoError(t, err)
					resp.Body.Close()
				}
			}
		})
	}
	clients.Wait()
}
