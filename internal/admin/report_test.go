package admin

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func fetch(ctx context.Context, h http.Handler, target string) string {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, target, nil))
	return w.Body.String()
}

// ServeHTTP takes the whole query for the pools that are open.
func (p *report) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.serve(w, r, query{open: r.URL.RawQuery})
}

func TestScrapersShareFreshReportsThatAreMadeNoFasterThanAllowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, length = 1_000_000, 20 * time.Second // a second's allowance each
		var made atomic.Int64
		p := newReport("text/plain", jsonPrice, func(w io.Writer, _ query) error {
			_, err := fmt.Fprint(w, made.Add(1), strings.Repeat(" ", size))
			return err
		})
		var scrapers sync.WaitGroup
		for range 8 {
			scrapers.Go(func() {
				for start := time.Now(); time.Since(start) < length; {
					asked, before, got := time.Now(), made.Load(), int64(0)
					_, _ = fmt.Sscan(fetch(t.Context(), p, "/"), &got) // a failure leaves 0
					assert.Greater(t, got, before, "made before it was asked for")
					assert.Less(t, time.Since(asked), 3*time.Second)
				}
			})
		}
		scrapers.Wait()
		assert.LessOrEqual(t, made.Load(), int64(length/time.Second)+2)
	})
}

func TestReportForOneQueryIsNotGivenForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newReport("text/plain", jsonPrice, func(w io.Writer, q query) error {
			_, err := fmt.Fprint(w, q.open)
			return err
		})
		p.allowance.spend(time.Minute)
		var clients sync.WaitGroup
		for _, name := range []string{"a", "a", "b", "a"} {
			clients.Go(func() { assert.Equal(t, name, fetch(t.Context(), p, "/?"+name)) })
		}
		clients.Wait()
	})
}

func TestRequestsArePacedAndNoneWaitsForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const longest = time.Second / 2
		h := throttled(http.NotFoundHandler(), longest)
		start := time.Now()
		for range 500 {
			fetch(t.Context(), h, "/")
		}
		assert.Equal(t, 500*requestPrice-longestSaving, time.Since(start))

		gone, cancel := context.WithCancel(t.Context())
		cancel()
		for range 1000 {
			fetch(gone, h, "/")
		}
		start = time.Now()
		fetch(t.Context(), h, "/")
		assert.Equal(t, longest, time.Since(start))
	})
}

func TestIdleConnectionsMakeWayForAProbe(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s := NewServer(Sources{})
	s.server.ReadTimeout = 0 // so that only the cap can end a connection
	go s.Serve(l)            //nolint:errcheck // it fails once closed
	defer s.Close()
	var idle []net.Conn
	for range mostConnections {
		conn, err := net.Dial("tcp", l.Addr().String())
		require.NoError(t, err)
		defer conn.Close()
		idle = append(idle, conn)
	}
	_, err = Get(t.Context(), l.Addr().String(), "/healthz")
	require.NoError(t, err)
	require.NoError(t, idle[0].SetDeadline(time.Now().Add(time.Minute)))
	_, err = idle[0].Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)
}
