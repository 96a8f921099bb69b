package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"plimsoll/test/rig"
)

func cpuShedding(out table) error {
	const holders = 257
	refused := wrk{connections: 64, refused: true}.load
	return withService(func(service *rig.Service) error {
		return compareCPU(out, contest{
			service: service.Addr,
			contenders: slices.Concat([]contender{noFilter(busy)},
				bothFronts(", at once", fmt.Sprintf("pools: {default: {requests: %d, queue: {size: 0}}}", holders), refused),
				bothFronts(", by a full queue", fmt.Sprintf("pools: {default: {requests: 1, queue: {size: %d, wait: 10m}}}", holders-1), refused),
				bothFronts(", after a wait", fmt.Sprintf("pools: {default: {requests: %d, queue: {wait: 1ms}}}", holders), refused)),
			prepare: func(ctx context.Context, e *entrant) error {
				return hold(ctx, e.envoys[0], service.NewGate(rig.BeforeHeaders), holders)
			},
		})
	})
}

// cpuWaiting has every request wait, and then be served. With no filter, wrk sends as many at once as the limit lets in.
func cpuWaiting(out table) error {
	return withService(func(service *rig.Service) error {
		return compareCPU(out, contest{service: service.Addr, proxy: true, contenders: append([]contender{noFilter(wrk{connections: 32}.load)},
			bothFronts("", "pools: {default: {requests: 32, linger: 0s, queue: {wait: 10m}}}", busy)...)})
	})
}

func cpuLargeHeaders(out table) error {
	large := wrk{connections: 64, script: `for i = 1, 70 do wrk.headers["X-Baggage-" .. i] = string.rep("b", 800) end`}.load
	return compareCPU(out, contest{contenders: besideStock("", large)})
}

func cpuFourEnvoys(out table) error {
	each := wrk{connections: 16}.load
	return compareCPU(out, contest{envoys: 4, contenders: []contender{noFilter(each), stockContender(each), plimsoll("server", rig.ServerOptions{}, each)}})
}

// chores times what an operator does, at three sizes of policy.
func chores(out table) error {
	out.rowf("\tstart-up\treload\tscrape\tstatus.json")
	for _, pools := range []int{2, 20, 200} {
		var policy strings.Builder
		policy.WriteString(richPolicy(10 * pools))
		for i := range pools - 1 {
			fmt.Fprintf(&policy, "- {match: {prefix: /pool%d}, pool: p%d}\n", i, i)
		}
		policy.WriteString("pools:\n")
		for i := range pools - 1 {
			fmt.Fprintf(&policy, "  p%d: {requests: 100}\n", i)
		}
		var taken [][]time.Duration
		for range *rounds {
			times, err := timeChores(policy.String())
			if err != nil {
				return err
			}
			taken = append(taken, times)
		}
		row := fmt.Sprintf("%d pools, %d rules", pools, 11*pools-1)
		for i := range taken[0] {
			row += fmt.Sprintf("\t%.1f ms", median(func(r int) float64 { return taken[r][i].Seconds() * 1000 }))
		}
		out.rowf("%s", row)
	}
	return nil
}

// timeChores gives the server's CPU time for each.
func timeChores(policy string) (times []time.Duration, err error) {
	server, err := rig.StartServer(rig.ServerOptions{Policy: policy})
	if err != nil {
		return nil, err
	}
	defer server.Stop() //nolint:errcheck // only the race detector makes it fail
	fetch := func(path string) func() error {
		return func() error {
			resp, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + server.Admin + path)
			if err == nil {
				defer resp.Body.Close()
				_, err = io.Copy(io.Discard, resp.Body)
			}
			return err
		}
	}
	reload := func() error {
		if err := server.Signal(syscall.SIGHUP); err != nil {
			return err
		}
		return rig.Poll(func() error {
			if !strings.Contains(server.Log(), "policy reloaded") {
				return errors.New("no reload")
			}
			return nil
		})
	}
	var before time.Duration
	for _, chore := range []func() error{func() error { return nil }, reload, fetch("/metrics"), fetch("/status.json")} {
		if err := chore(); err != nil {
			return nil, err
		}
		time.Sleep(100 * time.Millisecond) // for what it does afterwards, such as logging and collecting
		after, err := cpuTime(server.Pid())
		if err != nil {
			return nil, err
		}
		times, before = append(times, after-before), after
	}
	return times, nil
}
