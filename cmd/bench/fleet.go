package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"plimsoll/test/rig"
)

const (
	fleetSlots = 60
	fleetHold  = 100 * time.Millisecond
	fleetRate  = fleetSlots * float64(time.Second/fleetHold) // the requests a second that fill it
	// Room is kept for critical work only by its going first, so that the rest can fill the limit.
	fleetPolicy = "priority: {header: x-priority}\npools: {default: {%s, queue: {wait: 300ms}, thresholds: {high: 100, normal: 100}}}"
)

func withFleet(keys string, use func(*rig.Fleet) error) error {
	server := rig.ServerOptions{Policy: fmt.Sprintf(fleetPolicy, keys)}
	f, err := rig.StartFleet(server, server, server)
	if err != nil {
		return err
	}
	return errors.Join(use(f), f.Stop())
}

var sharedSlots = fmt.Sprint("shared: true, requests: ", fleetSlots)

func fleetClass(priority string, rate float64) rig.Class {
	return rig.Class{Rate: rate, Headers: map[string]string{"X-Priority": priority, rig.HoldHeader: fleetHold.String()}}
}

func fleetUneven(out table) error {
	out.rowf("\toffered\tlimit used\tpeak of %d\tcritical served\ttheir p99", fleetSlots)
	for _, c := range []struct {
		name, keys string
		load       float64
	}{{"even split", fmt.Sprint("requests: ", fleetSlots/3), 1}, {"shared", sharedSlots, 1}, {"shared", sharedSlots, 2}} {
		if err := withFleet(c.keys, func(f *rig.Fleet) error {
			used, quiet, err := uneven(f, c.load*fleetRate)
			out.rowf("%s\t%.0f%%\t%.1f%%\t%d\t%d of %d\t%v", c.name, 100*c.load, 100*used/fleetSlots, f.Service.Peak().Requests,
				quiet.Served, quiet.Sent, quiet.Percentile(99).Round(time.Millisecond))
			if c.keys == sharedSlots {
				out.atLeast("the shared limit's use, %", 100*used/fleetSlots, 90)
				out.atLeast("the quiet replicas' critical requests served, %", 100*float64(quiet.Served)/float64(quiet.Sent), 99)
			}
			return err
		}); err != nil {
			return err
		}
	}
	return withFleet(sharedSlots, func(f *rig.Fleet) error {
		var times []time.Duration
		for move := range 2**rounds + 1 {
			r, began := f.Replicas[move%3], time.Now()
			stop := f.Offer(r, fleetClass("normal", 1.5*fleetRate))
			if err := rig.AwaitInFlight(fleetSlots*9/10, r); err != nil {
				return err
			}
			times = append(times, time.Since(began).Round(time.Millisecond))
			time.Sleep(time.Second)
			stop()
		}
		times = slices.Sorted(slices.Values(times[1:])) // the first took from nobody
		out.rowf("\n  After an overload moves, its new replica has 90%% in flight in %v (median), %v (worst)", times[len(times)/2], slices.Max(times))
		return nil
	})
}

// uneven sends 95% of the load to one replica, and the rest to the others as critical. It returns the Service's mean use.
func uneven(f *rig.Fleet, rate float64) (used float64, quiet rig.Outcome, err error) {
	const duration = 15 * time.Second
	var loads errgroup.Group
	outcomes := make([][]rig.Outcome, 3)
	for i, class := range []rig.Class{fleetClass("normal", 0.95*rate), fleetClass("critical", 0.025*rate), fleetClass("critical", 0.025*rate)} {
		load := rig.Load{Addr: f.Replicas[i].Envoy.Addr, Duration: duration, Deadline: 5 * time.Second, Seed: uint64(i), Classes: []rig.Class{class}}
		loads.Go(func() (err error) {
			outcomes[i], err = load.Run(context.Background())
			return err
		})
	}
	end, samples := time.Now().Add(duration), 0.0
	for time.Sleep(time.Second); time.Now().Before(end); time.Sleep(2 * time.Millisecond) {
		used += float64(f.Service.Held().Requests)
		samples++
	}
	if err := loads.Wait(); err != nil {
		return 0, quiet, err
	}
	a, b := outcomes[1][0], outcomes[2][0]
	quiet = rig.Outcome{Sent: a.Sent + b.Sent, Served: a.Served + b.Served, Latencies: slices.Concat(a.Latencies, b.Latencies)}
	slices.Sort(quiet.Latencies)
	return used / samples, quiet, nil
}

func fleetFaults(out table) error {
	out.rowf("\tpeak\tbound\trecovery")
	trials := make([]rig.Trial, len(rig.Faults))
	var group errgroup.Group
	group.SetLimit(5) // they mostly wait
	for i, fault := range rig.Faults {
		group.Go(func() (err error) {
			trials[i], err = fault.Try(false)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for i, fault := range rig.Faults {
		out.rowf("%s\t%d\t%d\t%.1f s", fault.Name, trials[i].After, rig.FaultLimit+fault.After, trials[i].Recovery.Seconds())
		out.atMost("the peak with "+fault.Name, float64(trials[i].After), float64(rig.FaultLimit+fault.After))
	}
	return nil
}

func fleetCPU(out table) error {
	store, err := rig.StartValkey("")
	if err != nil {
		return err
	}
	defer store.Stop()
	shared := "pools: {default: {shared: true}}\nfleet: {url: '" + store.URL() + "'}"
	return compareCPU(out, contest{contenders: slices.Concat([]contender{noFilter(busy)}, bothFronts("", "{}", busy), bothFronts(", shared", shared, busy))})
}

func fleetCalls(out table) error {
	out.rowf("requests/s to one replica\tits calls/s\tthe fleet's")
	return withFleet(sharedSlots, func(f *rig.Fleet) error {
		for _, rate := range []float64{0, 30, 300, 1000, 3000, 6000} {
			stop := f.Offer(f.Replicas[0], fleetClass("normal", rate))
			time.Sleep(time.Second)
			calls := func(of ...*rig.Replica) func() (float64, error) {
				return func() (float64, error) { return rig.Sum("plimsoll_fleet_store_calls_total", of...) }
			}
			got, err := rates(calls(f.Replicas[0]), calls(f.Replicas...))
			if stop(); err != nil {
				return err
			}
			out.rowf("%.0f\t%.0f\t%.0f", rate, got[0], got[1])
		}
		return nil
	})
}

// rates returns how much each counter rises in a second, over one turn.
func rates(counters ...func() (float64, error)) ([]float64, error) {
	rises := make([]float64, len(counters))
	for _, sign := range []float64{-1, 1} {
		if sign > 0 {
			time.Sleep(*length)
		}
		for i, read := range counters {
			value, err := read()
			if err != nil {
				return nil, err
			}
			rises[i] += sign * value / length.Seconds()
		}
	}
	return rises, nil
}
