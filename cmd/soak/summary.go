package main

import (
	"fmt"
	"strings"
	"time"

	"plimsoll/test/rig"
)

// A summary shows what the run exercised.
type summary struct {
	done    map[string]int          // faults
	counted map[string]int          // outcomes and reasons, less what restarts lost
	fullest map[poolCount]rig.Usage // in percent of the limit
}

type poolCount struct{ pool, count string }

func newSummary() summary {
	return summary{map[string]int{}, map[string]int{}, map[poolCount]rig.Usage{}}
}

func (s *soak) printProgress() {
	took := time.Since(s.began)
	fmt.Printf("%s: %d requests, %.0f a second", took.Round(time.Second), s.judged, float64(s.judged)/took.Seconds())
	for _, f := range footprints() {
		fmt.Printf(", %s %d", f.name, s.last.footprint[f.name])
	}
	fmt.Println()
}

func (s *soak) printSummary() {
	list := func(m map[string]int) string { return strings.Trim(strings.TrimPrefix(fmt.Sprint(m), "map"), "[]") }
	fmt.Printf("\nrequests   %d in %s, with seed %d\n", s.judged, time.Since(s.began).Round(time.Second), *seed)
	fmt.Printf("stretches  %d checked exactly, %d within bounds\n", s.exact, s.bounded)
	fmt.Println("faults    ", list(s.done))
	fmt.Println("counted   ", list(s.counted))
	for _, p := range pools {
		for _, c := range counts {
			most := s.fullest[poolCount{p.name, c.name}]
			fmt.Printf("fullest    %s, %s requests: %d%% of slots, %d%% of bytes\n", p.name, c.name, most.Requests, most.Bytes)
		}
	}
	for _, f := range footprints() {
		fmt.Printf("server     %s: %d when warm, %d at the end\n", f.name, s.first.footprint[f.name], s.last.footprint[f.name])
	}
}
