package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"text/tabwriter"

	"golang.org/x/sync/errgroup"

	"plimsoll/internal/advise"
	"plimsoll/internal/policy"
	"plimsoll/test/sim"
)

// A measure is a ratio of ours to a peer's, which should reach the target in some share of the cases.
type measure struct {
	name          string
	target, share float64 // a share of 0 is no target
}

// recovery is the index in measures of the recovery from a fault.
const recovery = 6

var measures = []measure{
	{"goodput, of the best fixed limit's", 0.9, 0.95},
	{"goodput, of no limit's", 0.9, 1},
	{"work, of the best fixed limit's", 0.9, 0},
	{"work, of no limit's", 0.9, 0},
	{"a limit told the workers: goodput, of the best fixed limit's", 0.9, 0},
	{"a limit told the workers: goodput, of no limit's", 0.9, 0},
	recovery: {"light load after a fault: served, of those with no adaptive limit", 0.98, 1},
	{"light load and no fault: served under the advice, of those in shadow mode", 0.98, 0},
}

// judged has a ratio for each measure, or NaN where that does not apply.
type judged struct {
	*sim.Generated
	ratios []float64
}

// informedHeadroom is the fixed limit that an operator might choose, as a multiple of the service's workers, if their number were known.
const informedHeadroom = 1.25

func judge(g *sim.Generated) (judged, error) {
	if *onlyRecovery {
		ratios := slices.Repeat([]float64{math.NaN()}, len(measures))
		ratios[recovery] = g.Recovery()
		return judged{g, ratios}, nil
	}
	ours, best, unlimited := g.Run(sim.Pool(sim.Adaptive)).Score(), g.BestFixed(), g.Run(sim.Pool(sim.Unlimited)).Score()
	informed := g.Run(sim.Pool(sim.Fixed(int(math.Ceil(informedHeadroom * float64(g.Service.AllWorkers())))))).Score()
	advised, err := servedUnderAdvice(g)
	return judged{g, []float64{
		ours[0] / best[0], ours[0] / unlimited[0], ours[1] / best[1], ours[1] / unlimited[1],
		informed[0] / best[0], informed[0] / unlimited[0], g.Recovery(), advised,
	}}, err
}

func servedUnderAdvice(g *sim.Generated) (float64, error) {
	if !g.Light {
		return math.NaN(), nil
	}
	well := g.Case
	well.Faults = nil
	shadow, err := policy.Parse("shadow", []byte("mode: shadow"))
	if err != nil {
		return 0, err
	}
	run := well.Start(shadow.Pools[0])
	seen := run.Until(g.Length)
	text, err := advise.Advise(shadow, []advise.Observation{run.Observation()}, advise.Memory{})
	if err != nil {
		return 0, err
	}
	advised, err := policy.Parse("advised", text)
	if err != nil {
		return 0, err
	}
	return well.Run(advised.Pools[0]).Served() / seen.Served(), nil
}

func simulate() error {
	cases := make([]judged, *seeds)
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range cases {
		group.Go(func() (err error) {
			cases[i], err = judge(sim.Generate(*first + uint64(i)))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return report(cases)
}

// report fails if a target is missed.
func report(cases []judged) error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, "\tcases\tmedian\tworst twentieth\tworst\tcases that reach\t\t")
	var missed int
	var worstCases []string
	for i, m := range measures {
		ranked := slices.DeleteFunc(slices.Clone(cases), func(j judged) bool { return math.IsNaN(j.ratios[i]) })
		slices.SortFunc(ranked, func(a, b judged) int { return cmp.Compare(a.ratios[i], b.ratios[i]) })
		if len(ranked) == 0 {
			continue
		}
		short, _ := slices.BinarySearchFunc(ranked, m.target, func(j judged, target float64) int { return cmp.Compare(j.ratios[i], target) })
		share, verdict := 1-float64(short)/float64(len(ranked)), ""
		if share < m.share {
			missed, verdict = missed+1, fmt.Sprintf("MISSED: the aim is %.0f%%", 100*m.share)
		}
		percent := func(rank int) float64 { return 100 * ranked[rank].ratios[i] }
		fmt.Fprintf(out, "%s\t%d\t%.0f%%\t%.0f%%\t%.0f%%\t%.0f%%: %.1f%%\t%s\n",
			m.name, len(ranked), percent(len(ranked)/2), percent(len(ranked)/20), percent(0), 100*m.target, 100*share, verdict)
		for rank, j := range ranked[:min(*worst, short)] {
			worstCases = append(worstCases, fmt.Sprintf("%s: %.0f%% for %v", m.name, percent(rank), j))
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	for _, line := range worstCases {
		fmt.Println(line)
	}
	if missed > 0 {
		return fmt.Errorf("%d aims were missed", missed)
	}
	return nil
}
