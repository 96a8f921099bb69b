// Command overload sets Plimsoll beside tuned peers under open-loop load, judges
// it against its targets, and draws the plots. It needs HAProxy.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

var (
	only   = flag.String("only", "", "run the scenarios whose name contains one of these, comma-separated; the untuned ones run only if named")
	peer   = flag.String("peer", "", "run the contenders with these names, comma-separated")
	length = flag.Duration("length", 4*time.Second, "how long a flood is measured; other measurements are in proportion, except those of -only storm")
	images = flag.String("images", "docs/img", "where a sweep with every contender draws its plots")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "overload:", err)
		os.Exit(1)
	}
}

func run() error {
	all := map[string]results{}
	for _, s := range chosenScenarios() {
		r, err := s.run()
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		all[s.name] = r
		printResults(s, r)
	}
	if len(all) == 0 {
		return fmt.Errorf("no scenario matches %q", *only)
	}
	missed := checkTargets(all)
	if r, ok := all[sweep.name]; ok && *peer == "" {
		return errors.Join(missed, drawPlots(r))
	}
	return missed
}

func chosenScenarios() []scenario {
	list := []scenario{flood, burst, slowdown, tenants, largeUploads, mediumUploads, leaving, sweep,
		stormPause, stormFlood, stormSlow, stormBurst, stormBodies, stormCritical, stormCancels, stormPolls, stormLeaver}
	if strings.Contains(*only, untunedStormName) {
		list = append(list, untunedStorms()...)
	}
	return slices.DeleteFunc(list, func(s scenario) bool {
		return !slices.ContainsFunc(strings.Split(*only, ","), func(part string) bool { return strings.Contains(s.name, part) })
	})
}

func (c contender) chosen() bool {
	return *peer == "" || slices.Contains(strings.Split(*peer, ","), c.name)
}
