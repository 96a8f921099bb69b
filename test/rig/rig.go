// Package rig runs Envoy, the built program and a test service on loopback, for
// the end-to-end tests, the demo and the benchmarks.
//
// Each piece starts on its own, and StartStack joins the three. The Service is
// the witness: what it held at once is what got past Plimsoll, whatever
// Plimsoll's own gauges say.
package rig

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"testing"
	"time"
)

// ErrMissing reports that a program the rig needs is not installed.
var ErrMissing = errors.New("missing program")

// LookPath finds the first of the named programs that is installed. Failing
// that, it returns ErrMissing with the hint.
func LookPath(hint string, names ...string) (string, error) {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%w %s: %s", ErrMissing, names[0], hint)
}

// Check ends the test if err is not nil. A missing program is a skip, except in
// CI, where a skip would pass for success.
func Check(tb testing.TB, err error) {
	tb.Helper()
	if errors.Is(err, ErrMissing) && os.Getenv("CI") == "" {
		tb.Skip(err)
	}
	if err != nil {
		tb.Fatal(err)
	}
}

// Patience bounds every wait for something that should happen. It is long
// because only a failure spends it.
const Patience = 60 * time.Second

// Poll calls check until it returns nil. After Patience it returns the last error.
func Poll(check func() error) error {
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

// The transport is our own so that no proxy variable applies.
var adminClient = &http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// get returns a page of an admin port.
func get(addr, path string) (string, error) {
	resp, err := adminClient.Get("http://" + addr + path)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	page, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s", path, resp.Status)
	}
	return string(page), err
}
