package admin

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func fetch(ctx context.Context, h http.Handler, target string) string {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, target, nil))
	return w.Body.String()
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
					_, err := fmt.Sscan(fetch(t.Context(), p, "/"), &got)
					assert.NoError(t, err)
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
			clients.Go(func() { assert.Equal(t, name, fetch(t.Context(), p, "/?open="+name)) })
		}
		clients.Wait()
	})
}

func TestClientsThatHangUpDelayNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := throttled(http.NotFoundHandler())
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
		assert.Equal(t, requestPrice, time.Since(start))
	})
}
