package main

import (
	"fmt"
	"slices"
	"strings"
)

// A verdict is one figure of Plimsoll's beside its target.
type verdict struct {
	what   string
	figure float64
	target string
	met    bool
}

func atLeast(what string, figure, bound float64) verdict {
	return verdict{what, figure, fmt.Sprint("at least ", bound), figure >= bound}
}

func atMost(what string, figure, bound float64) verdict {
	return verdict{what, figure, fmt.Sprint("at most ", bound), figure <= bound}
}

// A target judges Plimsoll's readings in a scenario. Theirs are HAProxy's, or nil if it did not run.
type target struct {
	scenario string
	judge    func(ours, theirs []reading) []verdict
}

var targets = []target{
	{flood.name, func(ours, theirs []reading) []verdict {
		p := ours[0]
		v := []verdict{
			atLeast("critical served, %", p.served(critical), 99.9),
			atLeast("normal served, %", p.served(normal), 99.9),
		}
		for _, h := range theirs {
			v = append(v,
				atLeast("goodput, % of HAProxy's", 100*p.goodput()/h.goodput(), 97),
				atLeast("best-effort p99, times lower than HAProxy's", h.latency(bestEffort, 99)/p.latency(bestEffort, 99), 5))
		}
		return v
	}},
	{burst.name, func(ours, _ []reading) (v []verdict) {
		for _, p := range ours {
			v = append(v, atLeast(p.label+" served", float64(p.outcomes[0].Served), burstSize))
		}
		return v
	}},
	{largeUploads.name, judgeUploads},
	{mediumUploads.name, judgeUploads},
	{leaving.name, func(ours, _ []reading) []verdict { return []verdict{withinBudget(ours[len(ours)-1])} }},
	{slowdown.name, func(ours, _ []reading) []verdict {
		slow, recovered := ours[0], ours[1]
		return []verdict{
			atLeast("goodput, % of the new capacity", 100*slow.goodput()*slowFactor/capacity, 90),
			atLeast("critical served, %", slow.served(critical), 99),
			atMost("critical median, ms", slow.latency(critical, 50), float64(2*slowFactor*serviceTime.Milliseconds())),
			atLeast("goodput after recovery, % of capacity", 100*recovered.goodput()/capacity, 90),
		}
	}},
}

func judgeUploads(ours, theirs []reading) []verdict {
	p := ours[0]
	v := []verdict{
		withinBudget(p),
		atLeast("small served, %", p.served(small), 100),
		atMost("small p99, ms", p.latency(small, 99), 100),
		atLeast("large served", float64(p.class(large).Served), 1),
	}
	for _, h := range theirs {
		v = append(v, atLeast("bytes, times HAProxy's", p.carried()/h.carried(), 1.5))
	}
	return v
}

func withinBudget(r reading) verdict { return atMost("peak held, MiB", r.peakMiB(), budgetMiB) }

// checkTargets prints every verdict, and fails if any is a miss.
func checkTargets(all map[string]results) error {
	out := newTable("targets (a comparison needs haproxy to have run; the hour of bursty traffic and the long outage are simulated, in `make test`)")
	defer out.Flush()
	var missed []string
	for _, t := range slices.Concat(targets, stormTargets) {
		for _, name := range []string{plimsollName, moduleName} {
			ours, theirs := all[t.scenario][name], all[t.scenario][haproxyName]
			if ours == nil {
				continue
			}
			for _, v := range t.judge(ours, theirs) {
				word := "met"
				if !v.met {
					word = "MISSED"
					missed = append(missed, t.scenario+", "+name+": "+v.what)
				}
				fmt.Fprintf(out, "  %s\t%s\t%s\t%.2f\t%s\t%s\n", t.scenario, name, v.what, v.figure, v.target, word)
			}
		}
	}
	if missed != nil {
		return fmt.Errorf("missed targets:\n  %s", strings.Join(missed, "\n  "))
	}
	return nil
}
