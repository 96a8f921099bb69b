package advise

import (
	"fmt"
	"math"

	"plimsoll/internal/capacity"
	"plimsoll/internal/policy"
)

const (
	// The next run of the same traffic may peak a little higher.
	peakRoom = 1.4
	// A slot is held a little longer than the service works on its request.
	kneeRoom = 1.2
)

// A need is the room that one replica's traffic calls for.
type need struct {
	requests, bytes sized
	// waiters is how many more a burst like the peak would put in the queue, and could be served from it in time.
	waiters int64
}

// needOf goes below the peak only on evidence that the service could not take it. Threshold is the
// share of the pool that this traffic may use.
func needOf(pool *policy.Pool, s *Seen, threshold int64) (n need) {
	peak := s.Peak.Requests
	// served is the use that must not be shed.
	served := capacity.Use(s.Peak)
	switch {
	// An adaptive pool finds the knee for itself, and one replica cannot see the fleet's.
	case s.Knee > 0 && pool.AdaptiveMin == 0 && !pool.Shared:
		served = s.Quick
		n.requests = sized{
			min(int64(math.Ceil(kneeRoom*s.Knee)), above(peak)),
			fmt.Sprintf("the knee: like requests slowed in step with the load past about %.0f at once, and %.0f a second", s.Knee, s.Throughput),
		}
		if above(served.Requests) > n.requests.value {
			n.requests.value = above(served.Requests)
			n.requests.evidence += fmt.Sprintf("; but %d at once were served at their usual speed", served.Requests)
		}
		n.waiters = min(above(peak)-n.requests.value, int64(s.Throughput*pool.QueueWait.Seconds()))
	case s.Wasted.Requests > s.Answered.Requests:
		// A stall and an overload both look like this. So the peak neither raises the limit nor is cut off.
		served = s.Answered
		n.requests = sized{
			max(above(s.Quick.Requests), served.Requests, min(peak, pool.Limit.Requests*threshold/100/s.Replicas)),
			fmt.Sprintf("%d at once were answered; at up to %d many were not, but the evidence is too thin to blame the load", served.Requests, peak),
		}
	default:
		n.requests = sized{above(peak), fmt.Sprintf("%d at once at the most: this is demand, not capacity", peak)}
		if s.Knee == 0 && s.Answered.Requests > above(s.Quick.Requests) {
			n.requests.evidence += fmt.Sprintf("; past %d they were slower, but the evidence is too thin to blame the load", s.Quick.Requests)
		}
	}

	// Fewer slots than the peak hold fewer bytes.
	bytes := max(served.Bytes, s.Heaviest, int64(float64(s.Peak.Bytes)*min(float64(n.requests.value)/float64(max(peak, 1)), 1)))
	n.bytes = sized{int64(math.Ceil(peakRoom * float64(bytes))), policy.Size(s.Peak.Bytes).Rounded() + " at once at the most"}
	if bytes < s.Peak.Bytes {
		n.bytes.evidence += fmt.Sprintf(", of which that many requests need %s", policy.Size(bytes).Rounded())
	}
	return n
}

// above is room for a peak.
func above(peak int64) int64 { return max(int64(math.Round(peakRoom*float64(peak))), peak+1) }
