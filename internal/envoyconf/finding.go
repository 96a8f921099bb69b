package envoyconf

import (
	"fmt"
	"slices"
	"strings"
)

// A Problem is a kind of finding.
type Problem struct {
	ID string
	// Fails is true if it defeats a promise. Otherwise it is a warning.
	Fails bool
}

var (
	noFilter         = Problem{"no-filter", true}
	skippedHeaders   = Problem{"request-skipped", true}
	earlyRelease     = Problem{"early-release", true}
	overridesOff     = Problem{"overrides-off", true}
	shortTimeout     = Problem{"short-timeout", true}
	lowBreaker       = Problem{"low-breaker", true}
	cutStreams       = Problem{"streams-cut", true}
	unreachable      = Problem{"unreachable", true}
	missingHeader    = Problem{"missing-header", true}
	missingAttribute = Problem{"missing-attribute", true}
	missingClaims    = Problem{"missing-claims", true}
	forgedAddress    = Problem{"forged-address", true}
	changedAddress   = Problem{"changed-address", true}
	observing        = Problem{"observability-mode", true}
	noRefusals       = Problem{"no-refusals", true}
	alteredBody      = Problem{"altered-body", true}
	unwatched        = Problem{"unwatched", true}
	smallWindow      = Problem{"small-window", true}
	misspelt         = Problem{"misspelt", true}
	notAccepted      = Problem{"not-accepted", true}
	notLoaded        = Problem{"not-loaded", true}
	countedTwice     = Problem{"counted-twice", true}
	otherPolicy      = Problem{"other-policy", true}

	mayAlterBody  = Problem{ID: "may-alter-body"}
	heldHeaders   = Problem{ID: "held-headers"}
	tight         = Problem{ID: "tight"}
	costly        = Problem{ID: "costly"}
	unlogged      = Problem{ID: "unlogged"}
	uncovered     = Problem{ID: "uncovered"}
	unseen        = Problem{ID: "unseen"}
	otherServer   = Problem{ID: "other-server"}
	noHealthCheck = Problem{ID: "no-health-check"}
	multiplied    = Problem{ID: "multiplied"}
	buffered      = Problem{ID: "buffered"}
)

// A Finding is one thing that is wrong, wherever it is.
type Finding struct {
	Problem
	// Cause says what the configuration does, and Harm what follows.
	Cause, Harm, Fix string
}

type findings []Finding

func (f *findings) add(p Problem, cause, harm, fix string) {
	*f = append(*f, Finding{p, cause, harm, fix})
}

// A Report is what Check found.
type Report struct {
	// Filter is the name of the filter that was judged, and Instances says where each use of it is.
	Filter    string
	Instances []string
	// Findings has the failures first.
	Findings []Finding
	// Places says where each finding applies.
	Places map[Finding][]string

	routes int // judged so far
}

func (r *Report) add(place string, found ...Finding) {
	for _, f := range found {
		if r.Places[f] == nil {
			r.Findings = append(r.Findings, f)
		}
		r.Places[f] = append(r.Places[f], place)
	}
}

// countRoutes bounds the work. Many chains can share one route table, so a small file can have very many routes to judge.
func (r *Report) countRoutes(routes []route) error {
	r.routes += len(routes)
	if r.routes > maxRoutes {
		return fmt.Errorf("more than %d routes", maxRoutes)
	}
	return nil
}

// finish puts the failures first. It also merges repeated places, since a dump has each static listener twice.
func (r *Report) finish() {
	distinct := func(places []string) []string { return slices.Compact(slices.Sorted(slices.Values(places))) }
	r.Instances = distinct(r.Instances)
	for f, places := range r.Places {
		r.Places[f] = distinct(places)
	}
	warnings := slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Fails })
	r.Findings = append(slices.DeleteFunc(r.Findings, func(f Finding) bool { return !f.Fails }), warnings...)
}

// Failures gives the ID of each finding that defeats a promise.
func (r *Report) Failures() (ids []string) {
	for _, f := range r.Findings {
		if f.Fails {
			ids = append(ids, f.ID)
		}
	}
	return ids
}

func (r *Report) String() string {
	var text strings.Builder
	for _, f := range r.Findings {
		level := "warning"
		if f.Fails {
			level = "error"
		}
		fmt.Fprintf(&text, "%s %s: %s\n  at:  %s\n  so:  %s\n  fix: %s\n\n", level, f.ID, f.Cause, firstFew(r.Places[f]), f.Harm, f.Fix)
	}
	if len(r.Failures()) == 0 {
		fmt.Fprintf(&text, "ok: filter %s, at %s\n", r.Filter, firstFew(r.Instances))
	}
	return text.String()
}

func firstFew(names []string) string {
	const shown = 3
	if len(names) > shown {
		return fmt.Sprintf("%s; and %d more", strings.Join(names[:shown], "; "), len(names)-shown)
	}
	return strings.Join(names, "; ")
}
