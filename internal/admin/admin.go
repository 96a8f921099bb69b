// Package admin is the HTTP side: probes, metrics and the status page. It changes nothing.
package admin

import (
	"container/list"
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
	mux := s.pages()
	// Probes have an allowance of their own, and wait for less than the second that a kubelet gives them.
	probes, others := throttled(mux, time.Second/2), throttled(mux, time.Second)
	return &Server{http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/healthz" || r.URL.Path == "/readyz" {
				probes.ServeHTTP(w, r)
			} else {
				others.ServeHTTP(w, r)
			}
		}),
		ConnState:      (&connections{places: map[net.Conn]*list.Element{}}).track,
		ReadTimeout:    5 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    70 * time.Second,
		MaxHeaderBytes: 32 << 10,
	}}
}

func (s Sources) pages() http.Handler {
	const jsonType = "application/json"
	writeStatus := func(w io.Writer, q query) error { return json.NewEncoder(w).Encode(s.status(q)) }
	scrape := newReport(metrics.ContentType, metricsPrice, func(w io.Writer, _ query) error { return s.Metrics(w) })
	// The page asks for the brief status, which must not wait for the much larger whole.
	whole, brief := newReport(jsonType, jsonPrice, writeStatus), newReport(jsonType, jsonPrice, writeStatus)
	observed := newReport(jsonType, jsonPrice, func(w io.Writer, q query) error { return json.NewEncoder(w).Encode(advise.Observe(s.Pools, q.local)) })

	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if s.Ready() {
			fmt.Fprintln(w, "ready")
		} else {
			http.Error(w, "draining", http.StatusServiceUnavailable)
		}
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) { scrape.serve(w, r, query{}) })
	mux.HandleFunc("GET "+ObservedPath, func(w http.ResponseWriter, r *http.Request) { observed.serve(w, r, query{local: isLocal(r)}) })
	mux.HandleFunc("GET /status.json", func(w http.ResponseWriter, r *http.Request) {
		if open, given := r.URL.Query()["open"]; given {
			brief.serve(w, r, query{isLocal(r), true, strings.Join(open, ",")})
		} else {
			whole.serve(w, r, query{local: isLocal(r)})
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

// isLocal is not all of loopback: a mesh's proxy passes strangers on from 127.0.0.6.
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
