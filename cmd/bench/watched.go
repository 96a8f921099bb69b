package main

import (
	"context"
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
	return func(e *entrant, envoy *rig.Envoy, d time.Duration) (t turn, err error) {
		ctx, stop := context.WithCancel(context.Background())
		var group errgroup.Group
		for _, path := range []string{"/status.json", "/metrics"} {
			group.Go(func() error { return fetchEverySecond(ctx, "http://"+e.plimsoll.Admin+path) })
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

// fetchEverySecond keeps its connection and accepts gzip, as a browser and Prometheus do.
func fetchEverySecond(ctx context.Context, url string) error {
	client := http.Client{Transport: &http.Transport{}, Timeout: rig.Patience}
	defer client.CloseIdleConnections()
	// Starting half a second in puts as many fetches in a turn as it has seconds.
	for next := time.Now().Add(time.Second / 2); ; next = next.Add(time.Second) {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Until(next)):
		}
		resp, err := client.Get(url)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
		if err != nil {
			return err
		}
		if resp.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answered %s", url, resp.Status)
		}
	}
}
