package advise

import (
	"fmt"
	"math"

	"plimsoll/internal/ledger/capacity"
	"plimsoll/internal/policy"
)

const (
	// peakHeadroom multiplies a peak, since the next run of the same traffic may peak a little higher.
	peakHeadroom = 1.4
	// kneeHeadroom multiplies the knee, since a slot is held a little longer than the service works on its request.
	kneeHeadroom = 1.2
)

// A need is the room that one replica's traffic calls for.
type need struct {
	requests, bytes advice
	// waiters is how many more a burst like the peak would put in the queue, and could be served from it in time.
	waiters int64
}

// needOf sizes one replica from what it has seen. It goes below the peak only on evidence that the service could
// not take it. Threshold is the percentage of the pool that this traffic may use.
func needOf(pool *policy.Pool, s *Seen, threshold int64) (n need) {
	peak, present := s.Peak.Requests, pool.Limit.Requests*threshold/100/s.Replicas
	counted := s.Peak.Max(s.CountedPeak)
	// served is the use that must not be shed.
	served := capacity.Use(s.Peak)
	switch {
	case s.Knee > 0:
		served = s.Quick
		n.requests = advice{
			min(int64(math.Ceil(kneeHeadroom*s.Knee)), withHeadroom(peak)),
			fmt.Sprintf("the knee: like requests slowed in step with the load past about %.0f at once, and %.0f a second", s.Knee, s.Throughput),
		}
		if withHeadroom(served.Requests) > n.requests.value {
			n.requests.value = withHeadroom(served.Requests)
			n.requests.evidence += fmt.Sprintf("; but %d at once were served at their usual speed", served.Requests)
		}
		if kept := min(withHeadroom(peak), present); pool.AdaptiveMin > 0 && kept > n.requests.value {
			n.requests = advice{kept, "the adaptive limit will stay under this; it has seen " + n.requests.evidence}
		}
		n.waiters = min(withHeadroom(peak)-n.requests.value, int64(s.Throughput*pool.QueueWait.Seconds()))
	case s.Wasted.Requests > s.Answered.Requests:
		// A stall and an overload both look like this. So the peak is no reason to raise the present
		// limit, and no reason to lower it below the peak either.
		served = s.Answered
		n.requests = advice{
			max(withHeadroom(s.Quick.Requests), served.Requests, min(peak, present)),
			fmt.Sprintf("%d at once were answered; at up to %d many were not, but the evidence is too thin to blame the load", served.Requests, peak),
		}
	case s.Slow.Requests > withHeadroom(s.Quick.Requests):
		served, n.requests = capacity.Use(counted), advice{
			counted.Requests,
			fmt.Sprintf("%d at once at the most; past %d they were slower, but the evidence is too thin to blame the load", peak, s.Quick.Requests),
		}
	default:
		served, n.requests = capacity.Use(counted), advice{withHeadroom(counted.Requests), fmt.Sprintf("%d at once at the most: this is demand, not capacity", peak)}
	}
	if served.Requests > peak {
		n.requests.evidence += fmt.Sprintf("; %d with those whose clients had left", served.Requests)
	}

	// Fewer slots than the peak hold fewer bytes.
	bytes := max(served.Bytes, s.Heaviest, int64(float64(s.Peak.Bytes)*min(float64(n.requests.value)/float64(max(peak, 1)), 1)))
	n.bytes = advice{int64(math.Ceil(peakHeadroom * float64(bytes))), policy.Size(s.Peak.Bytes).Rounded() + " at once at the most"}
	if bytes < s.Peak.Bytes {
		n.bytes.evidence += fmt.Sprintf(", of which that many requests need %s", policy.Size(bytes).Rounded())
	}
	if pool.TenantMax < 100 {
		n.requests.fitTenant(withHeadroom(min(s.TenantPeak.Requests, served.Requests)), pool.TenantMax, threshold)
		n.bytes.fitTenant(int64(peakHeadroom*float64(min(s.TenantPeak.Bytes, bytes))), pool.TenantMax, threshold)
	}
	return n
}

// fitTenant raises the advice until the busiest tenant's use fits under its cap. The advice will later be divided
// by the threshold to give the limit, and the cap is tenantMax percent of that. So the advice must be at least
// tenant*threshold/tenantMax, rounded up.
func (s *advice) fitTenant(tenant int64, tenantMax int, threshold int64) {
	if room := (tenant*threshold + int64(tenantMax) - 1) / int64(tenantMax); room > s.value {
		*s = advice{room, fmt.Sprintf("%s; raised so that the busiest tenant fits in its %d%%", s.evidence, tenantMax)}
	}
}

// withHeadroom is the slots to allow for a peak. It is always at least one more.
func withHeadroom(peak int64) int64 {
	return max(int64(math.Round(peakHeadroom*float64(peak))), peak+1)
}
