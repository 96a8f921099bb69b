package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"plimsoll/test/rig"
)

func cpuUnary(out table) error {
	return withService(func(service *rig.Service) error {
		return compareCPU(out, contest{service: service.Addr, contenders: besideStock("", unaryCalls)})
	})
}

// unaryCalls keeps 64 calls of 1 KiB going.
func unaryCalls(_ *entrant, envoy *rig.Envoy, d time.Duration) (turn, error) {
	client, err := rig.DialGRPC(envoy.Addr)
	if err != nil {
		return turn{}, err
	}
	defer client.Close()
	var calls atomic.Int64
	var callers errgroup.Group
	start, payload := time.Now(), make([]byte, 1<<10)
	for range 64 {
		callers.Go(func() (err error) {
			for ; err == nil && time.Since(start) < d; calls.Add(1) {
				_, err = client.Call(context.Background(), rig.Unary, payload)
			}
			return err
		})
	}
	err = callers.Wait()
	return turn{requests: float64(calls.Load()), seconds: time.Since(start).Seconds()}, err
}

const gibibyte = 1 << 30

func upload(out table) error {
	return withService(func(service *rig.Service) error {
		const pool = "pools: {default: {bytes: 2GiB, max_body: 1GiB, min_upload_rate: %d}}"
		c := contest{service: service.Addr, proxy: true, contenders: slices.Concat([]contender{noFilter(uploadOnce)},
			bothFronts(", unwatched", fmt.Sprintf(pool, 0), uploadOnce), bothFronts(", watched", fmt.Sprintf(pool, 1), uploadOnce))}
		turns, err := c.run()
		if err != nil {
			return err
		}
		out.rowf("\tMB/s\tof no filter's\tms CPU a MiB")
		for i, who := range c.contenders {
			t := turns[i]
			out.rowf("%s\t%.0f\t%.0f%%\t%.2f", who.name, median(func(r int) float64 { return gibibyte / t[r].seconds / 1e6 }),
				median(func(r int) float64 { return 100 * turns[0][r].seconds / t[r].seconds }), median(func(r int) float64 { return t[r].cpu / 1000 / 1024 }))
		}
		unwatched, watched := turns[2], turns[4]
		out.atLeast("the module's watched upload, % of its unwatched one", median(func(r int) float64 { return 100 * unwatched[r].seconds / watched[r].seconds }), 90)
		return nil
	})
}

// endlessReader never ends, and spends no time on filling the buffer.
type endlessReader struct{}

func (endlessReader) Read(p []byte) (int, error) { return len(p), nil }

func uploadOnce(_ *entrant, envoy *rig.Envoy, _ time.Duration) (turn, error) {
	req, err := http.NewRequest(http.MethodPut, envoy.URL(), io.LimitReader(endlessReader{}, gibibyte))
	if err != nil {
		return turn{}, err
	}
	req.ContentLength = gibibyte
	start := time.Now()
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return turn{}, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("the upload got %s", resp.Status)
	}
	return turn{requests: 1, seconds: time.Since(start).Seconds()}, err
}
