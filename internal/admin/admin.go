// Package admin is the HTTP side: probes, metrics and the status page. It changes nothing.
package admin

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"

	"plimsoll/internal/advise"
	"plimsoll/internal/exchange"
	"plimsoll/internal/metrics"
	"plimsoll/internal/pools"
)

// Sources is what the admin port shows.
type Sources struct {
	// Ready is false once the server is stopping. Overload does not change it, since
	// taking a replica away would only spread the overload.
	Ready     func() bool
	TLSFailed func() bool
	Metrics   func(io.Writer) error
	Pools     *pools.Set
	FrontEnd  exchange.FrontEnd
	Version   string
	Profiling bool
}

// ObservedPath serves an advise.Observation.
const ObservedPath = "/observed.json"

//go:embed page
var page embed.FS

// Server serves the admin port, within a small share of the process's time and memory.
type Server struct{ server http.Server }

// Serve returns when the listener fails, or the server is closed.
func (s *Server) Serve(l net.Listener) error { return s.server.Serve(l) }

// Close ends every connection.
func (s *Server) Close() error { return s.server.Close() }

// NewServer makes the admin server, with timeouts so that slow clients cannot tie it up.
func NewServer(s Sources) *Server {
	pages, mux := s.pages(), http.NewServeMux()
	mux.Handle("/", throttled(limited(pages)))
	// Probes have a throttle of their own, and are never refused.
	probes := throttled(pages)
	mux.Handle("/healthz", probes)
	mux.Handle("/readyz", probes)
	conns := &connections{silentSince: map[net.Conn]time.Time{}}
	return &Server{http.Server{
		Handler:        conns.protect(mux),
		ConnContext:    conns.open,
		ConnState:      conns.forgetClosed,
		ReadTimeout:    5 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    70 * time.Second,
		MaxHeaderBytes: 32 << 10,
	}}
}

// mostOpenPools is the most that a request for the brief status may name. With more it gets the whole.
const mostOpenPools = 50

// jsonReport gives the report for a request. Local and remote callers each have their own, under one budget.
func jsonReport[T any](content func(local bool, openPools map[string]bool) T) func(*http.Request) *report {
	reports, b := map[bool]*report{}, newBudget("application/json", 50*time.Millisecond, time.Microsecond)
	for _, local := range []bool{false, true} {
		reports[local] = newReport(b, func(w io.Writer, openPools map[string]bool) error {
			return json.NewEncoder(w).Encode(content(local, openPools))
		})
	}
	return func(r *http.Request) *report { return reports[isLocal(r)] }
}

func (s Sources) pages() http.Handler {
	scrape := newReport(newBudget(metrics.ContentType, 40*time.Millisecond, 200*time.Nanosecond),
		func(w io.Writer, _ map[string]bool) error { return s.Metrics(w) })
	observed := jsonReport(func(local bool, _ map[string]bool) advise.Observation { return advise.Observe(s.Pools, local) })
	// The page asks for the brief status, which must not wait for the much larger whole.
	whole := jsonReport(func(local bool, _ map[string]bool) status { return s.status(local, nil) })
	brief := jsonReport(s.status)

	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if s.Ready() {
			fmt.Fprintln(w, "ready")
		} else {
			http.Error(w, "draining", http.StatusServiceUnavailable)
		}
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) { scrape.serve(w, r) })
	mux.HandleFunc("GET "+ObservedPath, func(w http.ResponseWriter, r *http.Request) { observed(r).serve(w, r) })
	mux.HandleFunc("GET /status.json", func(w http.ResponseWriter, r *http.Request) {
		lists, given := r.URL.Query()["open"]
		if open := strings.SplitN(strings.Join(lists, ","), ",", mostOpenPools+1); given && len(open) <= mostOpenPools {
			brief(r).serve(w, r, open...)
		} else {
			whole(r).serve(w, r)
		}
	})
	files, _ := fs.Sub(page, "page") // fails only for an invalid path
	serveFile := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'")
		http.FileServerFS(files).ServeHTTP(w, r)
	}
	mux.HandleFunc("GET /{$}", serveFile)
	mux.HandleFunc("GET /{file}", serveFile)
	if s.Profiling {
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	return mux
}

// isLocal accepts only 127.0.0.1 and ::1, since Istio's sidecar forwards remote callers from 127.0.0.6.
func isLocal(r *http.Request) bool {
	return strings.HasPrefix(r.RemoteAddr, "127.0.0.1:") || strings.HasPrefix(r.RemoteAddr, "[::1]:")
}

// Get fetches a path from the admin port at address.
func Get(ctx context.Context, address, path string) ([]byte, error) {
	address = strings.TrimSuffix(strings.TrimPrefix(address, "http://"), "/")
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return nil, err
	}
	// An empty transport ignores the proxy variables, which are meant for the internet.
	client := http.Client{Timeout: 20 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", req.URL, resp.Status)
	}
	return io.ReadAll(resp.Body)
}
