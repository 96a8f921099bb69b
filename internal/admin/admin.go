// Package admin is the HTTP side: probes and metrics.
package admin

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// Sources is what the admin port shows.
type Sources struct {
	// Ready is false once the server is stopping. Overload does not change it, since
	// taking a replica away would only spread the overload.
	Ready   func() bool
	Metrics http.Handler
}

// NewServer makes the admin server, with timeouts so that slow clients cannot tie it up.
func NewServer(s Sources) *http.Server {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", s.Metrics)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if s.Ready() {
			fmt.Fprintln(w, "ready")
		} else {
			http.Error(w, "draining", http.StatusServiceUnavailable)
		}
	})
	return &http.Server{
		Handler:        mux,
		ReadTimeout:    5 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    70 * time.Second,
		MaxHeaderBytes: 64 << 10,
	}
}

// Get fetches a path from the admin port at address.
func Get(ctx context.Context, address, path string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return nil, err
	}
	// An empty transport ignores the proxy variables, which are meant for the internet.
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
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
