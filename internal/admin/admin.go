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

	"golang.org/x/net/netutil"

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

// mostConnections bounds the memory that clients can take. Further ones wait to be accepted.
const mostConnections = 1024

// Serve returns when the listener fails, or the server is closed.
func (s *Server) Serve(l net.Listener) error {
	return s.server.Serve(netutil.LimitListener(l, mostConnections))
}

// Close ends every connection.
func (s *Server) Close() error { return s.server.Close() }

// NewServer makes the admin server, with timeouts so that slow clients cannot tie it up.
func NewServer(s Sources) *Server {
	// Probes have an allowance of their own, so that they never wait behind other clients.
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", throttled(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })))
	mux.Handle("GET /readyz", throttled(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if s.Ready() {
			fmt.Fprintln(w, "ready")
		} else {
			http.Error(w, "draining", http.StatusServiceUnavailable)
		}
	})))
	mux.Handle("/", throttled(s.pages()))
	return &Server{http.Server{
		Handler:        mux,
		ReadTimeout:    5 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    70 * time.Second,
		MaxHeaderBytes: 32 << 10,
	}}
}

func (s Sources) pages() http.Handler {
	const jsonType = "application/json"
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", newReport(metrics.ContentType, metricsPrice, func(w io.Writer, _ query) error { return s.Metrics(w) }))
	mux.Handle("GET /status.json", newReport(jsonType, jsonPrice, func(w io.Writer, q query) error { return json.NewEncoder(w).Encode(s.status(q)) }))
	mux.Handle("GET "+ObservedPath, newReport(jsonType, jsonPrice, func(w io.Writer, q query) error {
		return json.NewEncoder(w).Encode(advise.Observe(s.Pools, q.local))
	}))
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
