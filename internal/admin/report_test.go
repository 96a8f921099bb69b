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

// ServeHTTP takes the whole query for the name of an open pool.
func (p *report) ServeHTTP(w http.ResponseWriter, r *http.Request) { p.serve(w, r, r.URL.RawQuery) }

func testBudget() *budget { return newBudget("text/plain", 50*time.Millisecond, time.Microsecond) }

func TestScrapersShareFreshReportsThatAreMadeNoFasterThanAllowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, length = 1_000_000, 20 * time.Second // each costs a second
		var made atomic.Int64
		p := newReport(testBudget(), func(w io.Writer, _ map[string]bool) error {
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

func TestRequestsForDifferentPoolsShareOneWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newReport(testBudget(), func(w io.Writer, open map[string]bool) error {
			_, err := fmt.Fprint(w, open)
			return err
		})
		p.making.charge(time.Minute)
		start := time.Now()
		var clients sync.WaitGroup
		for i := range 100 {
			clients.Go(func() { assert.Contains(t, fetch(t.Context(), p, fmt.Sprint("/?p", i, "x")), fmt.Sprint("p", i, "x")) })
		}
		clients.Wait()
		assert.Equal(t, longestReportDelay, time.Since(start))
		assert.Equal(t, "map[a:true]", fetch(t.Context(), p, "/?a"))
	})
}

func TestOnlyAClientThatMustWaitIsDroppedForClosingItsSide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newReport(testBudget(), func(w io.Writer, _ map[string]bool) error {
			_, err := fmt.Fprint(w, "figures")
			return err
		})
		closed, cancel := context.WithCancel(t.Context())
		cancel()
		assert.Equal(t, "figures", fetch(closed, p, "/"))
		p.making.charge(time.Minute)
		assert.Contains(t, fetch(closed, p, "/"), "canceled")
	})
}

func TestClientsThatDoNotTakeGzipHaveTurnsOrAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = int(time.Second / 2 / sendCost)
		p := newReport(testBudget(), func(w io.Writer, _ map[string]bool) error {
			_, err := w.Write(make([]byte, size))
			return err
		})
		p.making.charge(time.Minute)
		var mu sync.Mutex
		servedAt, refused := map[time.Time]int{}, 0
		var clients sync.WaitGroup
		for range 20 {
			clients.Go(func() {
				body := fetch(t.Context(), p, "/")
				mu.Lock()
				defer mu.Unlock()
				if len(body) == size {
					servedAt[time.Now()]++
				} else {
					assert.Contains(t, body, "Accept-Encoding")
					refused++
				}
			})
		}
		clients.Wait()
		assert.Len(t, servedAt, 11, "three at once, and then one each half second")
		assert.Equal(t, 7, refused)
	})
}

func TestRequestsAreThrottledAndNoneWaitsForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := throttled(http.NotFoundHandler())
		start := time.Now()
		for range 500 {
			fetch(t.Context(), h, "/")
		}
		assert.Equal(t, 500*requestCost-burst, time.Since(start))

		// A client that closes its side of the connection ends the context, and still reads the answer.
		halfClosed, cancel := context.WithCancel(t.Context())
		cancel()
		start = time.Now()
		var clients sync.WaitGroup
		for range 1000 {
			clients.Go(func() { assert.Contains(t, fetch(halfClosed, h, "/"), "404") })
		}
		clients.Wait()
		assert.Equal(t, longestRequestDelay, time.Since(start))
	})
}
