package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"plimsoll/test/rig"
)

// One thread, as Envoy has one worker.
const haproxyHead = `
global
  nbthread 1
  maxconn 8000
defaults
  mode http
  DEFAULTS
  http-reuse always
  timeout connect 5s
  timeout client 120s
  timeout server 120s
frontend ingress
  bind ADDR
  monitor-uri /ready
  default_backend service
`

const (
	byPriority = `
  http-request set-priority-class int(-1) if { hdr(x-priority) critical }
  http-request set-priority-class int(1) if { hdr(x-priority) best-effort }`

	// A short queue for best-effort requests alone.
	capBestEffort = `
  http-request deny deny_status 503 if { hdr(x-priority) best-effort } { queue ge 4 }`

	// The tenant with the fewest requests under way goes first.
	byTenant = `
  stick-table type string size 1k expire 10s store conn_cur
  http-request track-sc0 hdr(x-tenant)
  http-request set-priority-class sc0_conn_cur`
)

// bySize has a backend for each size of upload. It holds 64 of 2 KiB, and the given numbers of 512 KiB and 4 MiB.
func bySize(medium, large int) string {
	return fmt.Sprintf(`
  use_backend large if { hdr_val(content-length) gt 524288 }
  use_backend medium if { hdr_val(content-length) gt 2048 }
backend service
  timeout queue 500ms
  server s SERVICE maxconn 64
backend medium
  timeout queue 500ms
  server s SERVICE maxconn %d
backend large
  timeout queue 500ms
  server s SERVICE maxconn %d
`, medium, large)
}

// oneQueue is a backend whose rules order its queue.
func oneQueue(wait time.Duration, rules string) string {
	return fmt.Sprintf("backend service%s\n  timeout queue %dms\n  server s SERVICE maxconn %d\n", rules, wait.Milliseconds(), slots)
}

// haproxy takes the configuration that follows haproxyHead, and any further lines for its defaults.
func haproxy(name, rest string, defaults ...string) contender {
	return contender{name: name, start: func(service string) (front, error) {
		program, err := rig.LookPath("install Debian's or Homebrew's haproxy", "haproxy", "/usr/sbin/haproxy")
		if err != nil {
			return front{}, err
		}
		addr, err := rig.FreeAddr()
		if err != nil {
			return front{}, err
		}
		dir, err := os.MkdirTemp("", "plimsoll-")
		if err != nil {
			return front{}, err
		}
		defer os.RemoveAll(dir)
		file := filepath.Join(dir, "haproxy.cfg")
		config := strings.NewReplacer("ADDR", addr, "SERVICE", service, "DEFAULTS", strings.Join(defaults, "\n  ")).Replace(haproxyHead + rest)
		if err := os.WriteFile(file, []byte(config), 0o644); err != nil {
			return front{}, err
		}
		p, err := rig.StartProcess(nil, program, "-db", "-f", file)
		if err != nil {
			return front{}, err
		}
		return peerFront(addr, p), p.AwaitReady(addr, "/ready")
	}}
}
