package envoyconf

import (
	"slices"
	"strings"
	"time"
)

// defaultRouteTimeout is Envoy's.
const defaultRouteTimeout = 15 * time.Second

// judgeDuplicates looks for ways in which one admitted request is at the service several times at once.
// A retry after a failure is not one, since the service has finished with the first try.
func judgeDuplicates(r route) (found findings) {
	const harm = "one admitted request can be at the service several times at once, so the service gets more than the limit"
	retry, hedge := r.setting("retry_policy"), r.setting("hedge_policy")
	// Envoy ignores a per-try timeout that is not below the route's.
	perTry, whole := retry.get("per_try_timeout").duration(0), r.action().get("timeout").duration(defaultRouteTimeout)
	timesOut := perTry > 0 && (whole == 0 || perTry < whole)
	switch {
	case retry.get("retry_on").text() == "" || retry.get("num_retries").number(1) == 0:
	case timesOut && hedge.get("hedge_on_per_try_timeout").isTrue():
		found.add(multiplied, "a route hedges when a try is slow", harm, "remove hedge_on_per_try_timeout and per_try_timeout")
	case timesOut && retriesTimeouts(retry):
		found.add(multiplied, "a route retries after per_try_timeout, while the service may still work on the first try", harm,
			"remove per_try_timeout, unless the service stops work on a request that is reset")
	}
	for _, mirror := range firstPresent(r.setting("request_mirror_policies"), r.table.get("request_mirror_policies")).items() {
		if slices.Contains(r.clusters(), mirror.get("cluster").text()) {
			found.add(multiplied, "a route mirrors requests to its own cluster", harm, "mirror to another service")
		}
	}
	return found
}

// retriesTimeouts reports whether a try that timed out is retried. Envoy treats that as a reset.
func retriesTimeouts(retry tree) bool {
	return slices.ContainsFunc(strings.Split(retry.get("retry_on").text(), ","), func(condition string) bool {
		return slices.Contains([]string{"5xx", "gateway-error", "reset"}, strings.TrimSpace(condition))
	})
}
