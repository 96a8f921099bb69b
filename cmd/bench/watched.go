package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"plimsoll/test/rig"
)

func cpuWatched(out table) error {
	policy, err := rig.Shipped("policy.yaml")
	if err != nil {
		return err
	}
	return compareCPU(out, contest{contenders: slices.Concat([]contender{noFilter(busy)}, bothFronts("", policy, busy), bothFronts(", watched", policy, watched(busy)))})
}

// watched has the status page open during l, and scrapes every second.
func watched(l load) load {
	return fetching(l, time.Second, "gzip", "/status.json?open=default", "/metrics")
}

// fetching has a client for each path during l. With no interval, each asks again as soon as it has its answer.
func fetching(l load, interval time.Duration, encoding string, paths ...string) load {
	return func(e *entrant, envoy *rig.Envoy, d time.Duration) (t turn, err error) {
		ctx, stop := context.WithCancel(context.Background())
		var group errgroup.Group
		for _, path := range paths {
			group.Go(func() error { return keepFetching(ctx, "http://"+e.plimsoll.Admin+path, encoding, interval) })
		}
		group.Go(func() (err error) {
			defer stop()
			t, err = l(e, envoy, d)
			return err
		})
		err = group.Wait()
		return t, err
	}
}

// adminClient gives up when Prometheus would.
func adminClient() *http.Client {
	return &http.Client{Transport: &http.Transport{}, Timeout: 10 * time.Second}
}

// keepFetching keeps its connection, as a browser and Prometheus do.
func keepFetching(ctx context.Context, url, encoding string, interval time.Duration) error {
	client := adminClient()
	defer client.CloseIdleConnections()
	// Starting halfway puts as many fetches in a turn as it has intervals.
	for next := time.Now().Add(interval / 2); ; next = next.Add(interval) {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Until(next)):
		}
		if err := fetch(ctx, client, url, encoding); ctx.Err() == nil && err != nil {
			return err
		}
	}
}

// fetch does not decode what it gets, since a real client would do that on another machine.
func fetch(ctx context.Context, client *http.Client, url, encoding string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Accept-Encoding", encoding)
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err = io.Copy(io.Discard, resp.Body); resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, resp.Status)
	}
	return err
}

// hammered measures what is left of the admissions while clients ask the admin port as fast as it will answer.
func hammered(out table) error {
	const clients, turns, turnLength = 8, 2, 5 * time.Second
	loads := []load{
		fetching(busy, 0, "gzip", slices.Repeat([]string{"/metrics"}, clients)...),
		fetching(busy, 0, "identity", slices.Repeat([]string{"/metrics"}, clients)...),
		fetching(busy, 0, "gzip", slices.Repeat([]string{"/healthz"}, 600)...),
		fetching(busy, 0, "gzip", slices.Repeat(append([]string{"/", "/healthz", "/readyz"}, reports...), clients)...),
	}
	out.rowf("admissions, of those with no clients\t8 scrapers\t8 without gzip\t600 probes\t8 clients for every page\tpeak MiB before\tafter")
	for _, pools := range []int{200, 2000} {
		for _, who := range bothFronts(fmt.Sprintf(", %d pools", pools), manyPools(pools), busy) {
			e, err := contest{}.start(context.Background(), who)
			defer e.stop()
			if err != nil {
				return err
			}
			var errs []error
			rate := func(l load, d time.Duration) float64 {
				t, err := e.play(l, d)
				errs = append(errs, err)
				return t.rate()
			}
			peak := func() uint64 {
				status, err := memoryStatus(e.plimsoll.Process)
				errs = append(errs, err)
				return status.VmHWM >> 20
			}
			// Each turn is set against the quiet second before it and the one after, since the machine's speed drifts.
			quiet, row, before := rate(busy, time.Second), who.name, peak()
			for _, l := range loads {
				var kept float64
				for range turns {
					during, next := rate(l, turnLength), rate(busy, time.Second)
					kept, quiet = kept+100*during/((quiet+next)/2)/turns, next
				}
				row += fmt.Sprintf("\t%.0f%%", kept)
				out.atLeast(who.name+": the rate of admissions under a hammered admin port, %", kept, 85)
			}
			out.rowf("%s\t%d\t%d", row, before, peak())
			if e.stop(); errors.Join(errs...) != nil {
				return errors.Join(errs...)
			}
		}
	}
	return nil
}
