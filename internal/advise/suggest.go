package advise

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"plimsoll/internal/ledger/capacity"
	"plimsoll/internal/policy"
)

// suggest lists changes that would help a pool, and that only its operator can decide on.
// Paths come from requests, so they are quoted.
func suggest(pool *policy.Pool, all *Seen) (suggestions []string) {
	routes := merge(all.Routes)
	for _, r := range routes {
		if healthCheck.MatchString(r.Path) {
			suggestions = append(suggestions, fmt.Sprintf(
				"%+q looks like a health check. If it is shed, a busy service is taken for a dead one. To exempt it, put this rule first:\n"+
					"  - {match: %s, exempt: true}", r.Path, match(r)))
		}
	}
	slow := slowRoutes(routes)
	for _, r := range slow {
		suggestions = append(suggestions, fmt.Sprintf(
			"In pool %s, requests for %+q hold a slot for %v on average, far longer than the rest, and can crowd those out.\n"+
				"To give them a pool of their own, add it under pools with this rule, and take advice again:\n"+
				"  - {match: %s, pool: %s-slow}", pool.Name, r.Path, meanTime(r).Round(100*time.Millisecond), match(r), pool.Name))
	}
	if len(routes) > 0 && len(slow) == 0 && all.Parked >= fewestParked && float64(all.Parked) >= slowShare*float64(all.Peak.Requests) {
		suggestions = append(suggestions, fmt.Sprintf(
			"In pool %s, up to %d requests at once stayed far longer than the rest, as streams or long polls do.\n"+
				"Their paths do not tell them apart. If a header does, give them a pool of their own.", pool.Name, all.Parked))
	}
	if all.Undecoded > 0 {
		cure := "Set weigh: decoded on the pool, and take advice again."
		if pool.Decodes {
			cure = "For weigh: decoded the server needs watch_bodies: true, and a filter that was generated for that. Once it has had both, restart it and take advice again."
		}
		suggestions = append(suggestions, fmt.Sprintf(
			"Pool %s has weighed %d compressed bodies as they were sent. If the service decodes them, it holds many times its bytes.\n%s", pool.Name, all.Undecoded, cure))
	}
	if !pool.ShedEarly && pool.QueueSize > 0 && (all.Knee > 0 || all.Shed > 0) {
		suggestions = append(suggestions, fmt.Sprintf(
			"Pool %s has been overloaded. With queue: {order: adaptive}, the requests that it serves in an overload would not have to wait for long first.", pool.Name))
	}
	return suggestions
}

var healthCheck = regexp.MustCompile(`(?i)^[^*]*/_?(health[zy]?|health[-_]?check|livez?|liveness|readyz?|readiness|ping)$|^/grpc\.health\.v1\.Health/Check$`)

const (
	// A slow route takes at least slowTime, and slowFactor times as long as the median request, and has slowShare of the slot time.
	slowTime, slowFactor, slowShare = time.Second, 20, 0.1
	// fewestParked is enough long requests to be worth a pool.
	fewestParked = 10
)

// merge adds up the routes that a rule could not tell apart, and puts the quickest first.
func merge(routes []capacity.Route) (merged []capacity.Route) {
	for _, r := range routes {
		if i := slices.IndexFunc(merged, func(m capacity.Route) bool { return m.Verb == r.Verb && m.Path == r.Path }); i >= 0 {
			merged[i].Requests, merged[i].Seconds = merged[i].Requests+r.Requests, merged[i].Seconds+r.Seconds
		} else {
			merged = append(merged, r)
		}
	}
	slices.SortFunc(merged, func(a, b capacity.Route) int { return cmp.Compare(meanTime(a), meanTime(b)) })
	return merged
}

func meanTime(r capacity.Route) time.Duration {
	return time.Duration(r.Seconds / float64(r.Requests) * float64(time.Second))
}

// slowRoutes picks the routes that would be better in a pool of their own. Its argument must be sorted quickest
// first. Health checks are left out of the median, since they should be exempt.
func slowRoutes(routes []capacity.Route) []capacity.Route {
	routes = slices.DeleteFunc(slices.Clone(routes), func(r capacity.Route) bool { return healthCheck.MatchString(r.Path) })
	var requests, passed int64
	var seconds float64
	for _, r := range routes {
		requests, seconds = requests+r.Requests, seconds+r.Seconds
	}
	var median time.Duration
	for i := 0; 2*passed < requests; i++ {
		passed, median = passed+routes[i].Requests, meanTime(routes[i])
	}
	return slices.DeleteFunc(routes, func(r capacity.Route) bool {
		return meanTime(r) < max(slowTime, slowFactor*median) || r.Seconds < slowShare*seconds
	})
}

// match is a rule's conditions for a route.
func match(r capacity.Route) string {
	segments := strings.Split(r.Path, "/")
	whole := len(segments) <= capacity.MostSegments // the path was not cut short; the first of the segments is empty
	key, path := "path", r.Path
	switch {
	case slices.Contains(segments, "*"):
		for i, segment := range segments {
			segments[i] = regexp.QuoteMeta(segment)
			if segment == "*" {
				segments[i] = "[^/]+"
			}
		}
		key, path = "regex", strings.Join(segments, "/")
		if !whole {
			path += "(/.*)?"
		}
	case !whole:
		key = "prefix"
	}
	if r.Verb == "" {
		return fmt.Sprintf("{%s: %+q}", key, path)
	}
	return fmt.Sprintf("{method: %+q, %s: %+q}", r.Verb, key, path)
}
