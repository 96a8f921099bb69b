package metrics

import (
	"time"

	"plimsoll/internal/ledger"
	"plimsoll/internal/pools"
)

var (
	requestsInFlight = describe("requests_in_flight", "Slots reserved.", "pool")
	bytesInFlight    = describe("bytes_in_flight", "Bytes reserved.", "pool")
	queuedRequests   = describe("queued_requests", "Requests waiting for room.", "pool")
	requestsLimit    = describe("requests_limit", "The limit on slots in force.", "pool")
	bytesLimit       = describe("bytes_limit", "The limit on bytes in force.", "pool")

	abandonedRequests = describe("abandoned_requests", "Slots kept for requests that ended with no answer, on which the service may still be working.", "pool")
	abandonedBytes    = describe("abandoned_bytes", "Bytes kept for requests that ended with no answer, on which the service may still be working.", "pool")
	abandoned         = describe("abandoned_total", "Admitted requests that were seen to end with no answer from the service.", "pool", "priority")

	poolShadow = describe("pool_shadow_mode", "1 if the pool is in shadow mode.", "pool")
	tenants    = describe("tenants", "Tenants with work in flight or waiting.", "pool")

	shadowShed = describe("shadow_shed_total", "Requests that only shadow mode let in at once.", "pool", "priority", "reason", "resource")
	admitted   = describe("admitted_total", "Requests admitted.", "pool", "priority")
	shed       = describe("shed_total", "Requests refused, by reason and the resource that was lacking.", "pool", "priority", "reason", "resource")
	cancelled  = describe("cancelled_total", "Waiters whose client left.", "pool", "priority")
	revoked    = describe("revoked_total", "Requests refused after their admission, and so counted as both.", "pool", "priority")

	fleetRequestsLimit = describe("fleet_requests_limit", "The whole fleet's limit on slots. requests_limit is this replica's share.", "pool")
	fleetBytesLimit    = describe("fleet_bytes_limit", "The whole fleet's limit on bytes. bytes_limit is this replica's share.", "pool")
	fleetReplicas      = describe("fleet_replicas", "The replicas that share the pool, as last heard.", "pool")
	fleetLeaseAge      = describe("fleet_lease_age_seconds", "How long ago the share was last renewed.", "pool")
	fleetFallback      = describe("fleet_fallback", "1 while the share is the fallback, for want of a lease.", "pool")
	fleetCalls         = describe("fleet_store_calls_total", "Calls to the store.", "pool")
	fleetErrors        = describe("fleet_store_errors_total", "Calls to the store that failed.", "pool")

	wait   = describe("wait_seconds", "How long admitted requests waited.", "pool")
	hold   = describe("hold_seconds", "How long reservations were held.", "pool")
	weight = describe("weight_bytes", "The bytes that reservations held at their end.", "pool")
)

// maxLabels is the number of labels on shed_total, which has the most. A constant capacity keeps their values off the heap.
const maxLabels = 4

func (s sink) pool(p *pools.Status) {
	name := p.Policy.Name
	s.gauge(requestsInFlight, float64(p.Used.Requests), name)
	s.gauge(bytesInFlight, float64(p.Used.Bytes), name)
	s.gauge(abandonedRequests, float64(p.Abandoned.Requests), name)
	s.gauge(abandonedBytes, float64(p.Abandoned.Bytes), name)
	s.gauge(queuedRequests, float64(p.Queued), name)
	s.gauge(requestsLimit, float64(p.Settings.Limit.Requests), name)
	s.gauge(bytesLimit, float64(p.Settings.Limit.Bytes), name)
	s.gauge(tenants, float64(p.Tenants), name)
	s.flag(poolShadow, p.Settings.Shadow, name)
	if f := p.Fleet; f != nil {
		s.gauge(fleetRequestsLimit, float64(f.Limit.Requests), name)
		s.gauge(fleetBytesLimit, float64(f.Limit.Bytes), name)
		s.gauge(fleetReplicas, float64(f.Replicas), name)
		s.gauge(fleetLeaseAge, f.LeaseSeconds, name)
		s.flag(fleetFallback, f.Fallback, name)
		s.counter(fleetCalls, f.Calls, name)
		s.counter(fleetErrors, f.Errors, name)
	}
	s.histogram(wait, &p.Wait, &ledger.TimeBounds, float64(time.Second), name)
	s.histogram(hold, &p.Hold, &ledger.TimeBounds, float64(time.Second), name)
	s.histogram(weight, &p.Weight, &ledger.SizeBounds, 1, name)

	for _, priority := range ledger.Priorities {
		// A series that is expected is written even at zero, or Prometheus would miss its first increase.
		count := func(d *description, value uint64, expected bool, labels ...string) {
			if value > 0 || expected && p.Policy.Possible[priority] {
				s.counter(d, value, append(append(make([]string, 0, maxLabels), name, priority.String()), labels...)...)
			}
		}
		count(admitted, p.Admitted[priority], true)
		count(cancelled, p.Cancelled[priority], true)
		count(abandoned, p.Unanswered[priority], true)
		count(revoked, p.Revoked[priority], true)
		for reason := range ledger.Reason(ledger.NumReasons) {
			for resource := range ledger.Resource(ledger.NumResources) {
				count(shed, p.Shed[priority][reason][resource], expectedShed(reason, resource), reason.String(), resource.String())
				count(shadowShed, p.Shadowed[priority][reason][resource], p.Policy.Shadow && expectedShadowShed(reason, resource), reason.String(), resource.String())
			}
		}
	}
}

// expectedShed reports whether any overloaded pool can be expected to make this kind of refusal.
func expectedShed(reason ledger.Reason, resource ledger.Resource) bool {
	return reason == ledger.QueueFull || reason == ledger.Timeout || reason == ledger.Overloaded || reason == ledger.TooLarge && resource == ledger.Bytes
}

func expectedShadowShed(reason ledger.Reason, resource ledger.Resource) bool {
	return reason == ledger.NoRoom || reason == ledger.TooLarge && resource == ledger.Bytes
}
