package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"plimsoll/test/rig"
)

// About 1.4 kB, as a browser with a session sends.
var browserHeaders = []string{
	"User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
	"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
	"Accept-Language: en-GB,en;q=0.9",
	"Accept-Encoding: gzip, deflate, br, zstd",
	"Referer: https://shop.example/catalogue/kettles?sort=price",
	"Cookie: session=" + strings.Repeat("c", 400),
	"Authorization: Bearer " + strings.Repeat("t", 450),
	"Sec-Fetch-Mode: navigate",
	"Sec-Fetch-Site: same-origin",
	"Traceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
	"X-Priority: high",
}

const report = `
function done(s, latency)
  local e = s.errors
  io.write(string.format("result %d %f %d %d %d %d\n", s.requests, s.duration / 1e6,
    latency:percentile(50), latency:percentile(99), e.status, e.connect + e.read + e.write + e.timeout))
end
`

// wrk is a closed loop of browser-like requests.
type wrk struct {
	connections int
	script      string // Lua that shapes the requests
	refused     bool   // every answer should be a refusal, rather than none
}

func (w wrk) load(_ *entrant, envoy *rig.Envoy, d time.Duration) (t turn, err error) {
	program, err := rig.LookPath("install Debian's or Homebrew's wrk", "wrk")
	if err != nil {
		return t, err
	}
	script, err := os.CreateTemp("", "plimsoll-*.lua")
	if err != nil {
		return t, err
	}
	defer os.Remove(script.Name())
	defer script.Close()
	if _, err := script.WriteString(w.script + report); err != nil {
		return t, err
	}
	args := []string{"-t1", fmt.Sprint("-c", w.connections), fmt.Sprint("-d", int(d.Seconds())), "-s", script.Name()}
	for _, h := range browserHeaders {
		args = append(args, "-H", h)
	}
	out, err := exec.Command(program, append(args, envoy.URL()+"/catalogue/kettles/42?colour=red")...).CombinedOutput()
	if err != nil {
		return t, fmt.Errorf("wrk: %w\n%s", err, out)
	}
	var refused, failed float64
	_, result, _ := strings.Cut(string(out), "result ")
	if _, err := fmt.Sscan(result, &t.requests, &t.seconds, &t.p50, &t.p99, &refused, &failed); err != nil {
		return t, fmt.Errorf("wrk: %w\n%s", err, out)
	}
	if failed > 0 || t.requests == 0 || w.refused && refused != t.requests || !w.refused && refused > 0 {
		return t, fmt.Errorf("unexpected answers:\n%s", out)
	}
	return t, nil
}
