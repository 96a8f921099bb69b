package advise

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"plimsoll/internal/policy"
)

// advice is a value for one setting, and the evidence for it, which becomes its comment in the policy.
type advice struct {
	value    int64
	evidence string
}

// sizing is the advice for one pool.
type sizing struct {
	requests, bytes, maxBody advice
	queueSize                *advice // nil to leave it
	heaviest                 int64   // of the bodies seen
}

const noTraffic = "no traffic was seen"

// sizePool advises on a pool from what each replica has seen of it. heaviestFixed is the largest fixed weight that
// the policy gives its requests, which must fit even if none was seen.
func sizePool(pool *policy.Pool, replicas []Seen, heaviestFixed int64) sizing {
	out := sizing{requests: advice{pool.Limit.Requests, noTraffic}, bytes: advice{pool.Limit.Bytes, noTraffic}, maxBody: advice{pool.MaxBody, noTraffic}}
	all := total(replicas)
	count, lowest := all.count()
	if count == 0 {
		return out
	}

	threshold := int64(pool.Thresholds[lowest])
	var requests, bytes []resourceNeed
	var waiters int64
	for i := range replicas {
		if s := &replicas[i]; s.Replicas > 0 {
			n := needOf(pool, s, threshold)
			requests, bytes = append(requests, resourceNeed{n.requests, s.FullAt.Requests}), append(bytes, resourceNeed{n.bytes, s.FullAt.Bytes})
			waiters = max(waiters, n.waiters)
		}
	}
	scale := scaling{pool.Shared, all.Replicas, threshold, lowest.String()}
	out.requests = scale.limit(requests)
	out.requests.value = max(out.requests.value, pool.AdaptiveMin)
	if all.Shed > 0 {
		out.requests.evidence += fmt.Sprintf("; %d were shed", all.Shed)
	}
	if waiters > int64(pool.QueueSize) {
		out.queueSize = &advice{waiters, fmt.Sprintf("for a burst like the %d seen at once", all.Peak.Requests)}
	}

	if all.Peak.Bytes == 0 {
		out.bytes.evidence = "no bodies were seen"
	} else if out.bytes = scale.limit(bytes); !slices.ContainsFunc(bytes, func(s resourceNeed) bool { return s.fullAt == out.bytes.value }) {
		out.bytes.value = roundDown(out.bytes.value)
	}
	out.heaviest = all.Heaviest
	out.sizeBodies(pool, &all, heaviestFixed)
	return out
}

// A resourceNeed is what one replica needs of a resource, and the limit under which it ran out, or 0.
type resourceNeed struct {
	advice
	fullAt int64
}

// scaling turns the replicas' needs into the pool's limit, allowing for the fleet and the threshold.
type scaling struct {
	shared    bool
	replicas  int64 // in the fleet
	threshold int64 // of the lowest priority seen
	priority  string
}

// limit suits the busiest replica, or for a shared pool all of them together.
func (c scaling) limit(needs []resourceNeed) advice {
	var sum, fullAt int64
	for i := range needs {
		s := &needs[i]
		s.value = s.value * 100 / c.threshold
		sum, fullAt = sum+s.value, max(fullAt, s.fullAt)
		if !c.shared {
			s.advice = s.cappedAt(s.fullAt)
		}
	}
	limit := slices.MaxFunc(needs, func(a, b resourceNeed) int { return cmp.Compare(a.value, b.value) }).advice
	read := int64(len(needs))
	switch {
	case !c.shared && read > 1:
		limit.evidence += fmt.Sprintf("; on the busiest of %d replicas", read)
	case c.shared && c.replicas > read:
		limit = advice{sum * c.replicas / read, fmt.Sprintf("%s; for %d replicas, taken to be like the %d read", limit.evidence, c.replicas, read)}
	case c.shared && read > 1:
		limit = advice{sum, fmt.Sprintf("the sum for %d replicas; on the busiest, %s", read, limit.evidence)}
	}
	if c.threshold < 100 {
		limit.evidence += fmt.Sprintf("; %s, the lowest priority seen, gets %d%%", c.priority, c.threshold)
	}
	if c.shared {
		return limit.cappedAt(fullAt)
	}
	return limit
}

// cappedAt keeps an overload from raising a limit. A pool that was full has shown only that its limit held, and not
// that the service can take more.
func (s advice) cappedAt(fullAt int64) advice {
	if fullAt == 0 || s.value <= fullAt {
		return s
	}
	return advice{fullAt, "kept, since the pool was full, which says nothing of how much more the service can take; shadow mode would show that"}
}

// bodyHeadroomQuarters allows for a body a quarter larger than the largest seen.
const bodyHeadroomQuarters = 5

// sizeBodies advises on max_body, and makes sure that bytes can hold the largest body. The two are in different
// units: max_body is a body's size before any scale, and bytes is its weight.
func (out *sizing) sizeBodies(pool *policy.Pool, all *Seen, heaviestFixed int64) {
	out.maxBody.evidence = "no body's size was seen"
	if all.Largest > 0 {
		out.maxBody.evidence = "the largest body was " + policy.Size(all.Largest).Rounded() + " as sent"
		if pool.Decodes && all.Undecoded == 0 {
			out.maxBody.evidence = "the largest body decoded to " + policy.Size(all.Largest).Rounded()
			if all.Largest > pool.MaxBody {
				out.maxBody.evidence += " by an estimate, since decoding stops at max_body (raise it in shadow mode, to measure)"
			}
		}
	}
	largest := roundDown(all.Largest * bodyHeadroomQuarters / 4)
	if all.Oversized > 0 && all.Largest > pool.MaxBody {
		out.maxBody.value = largest
		out.maxBody.evidence += fmt.Sprintf(", and %d were too large before", all.Oversized)
	}
	if all.TooLarge > 0 {
		out.maxBody.evidence += fmt.Sprintf(", not counting %d that were refused as too large", all.TooLarge)
	}
	// No body may be larger than bytes, even one that a scale makes light.
	if least := max(heaviestFixed, min(largest, out.maxBody.value)); out.bytes.value < least {
		out.bytes = advice{least, "room for the largest body; " + out.bytes.evidence}
	}
}

// significantBits is few enough for a size to read well, and loses a sixteenth of it at most.
const significantBits = 5

// roundDown gives a round number of bytes.
func roundDown(bytes int64) int64 {
	shift := max(bits.Len64(uint64(bytes))-significantBits, 0)
	return bytes >> shift << shift
}
