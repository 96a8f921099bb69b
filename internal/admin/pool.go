package admin

import (
	"fmt"
	"time"

	"plimsoll/internal/fleet"
	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
	"plimsoll/internal/pools"
)

// poolStatus is what the page needs for a pool's one line.
type poolStatus struct {
	Name     string        `json:"name"`
	Shadow   bool          `json:"shadow"`
	Removed  bool          `json:"removed,omitzero"`
	Used     ledger.Amount `json:"used"`
	Limit    ledger.Amount `json:"limit"`
	Queue    queueStatus   `json:"queue"`
	Fleet    *fleet.Status `json:"fleet,omitempty"`
	Activity activity      `json:"activity"`
	*PoolDetails
}

type queueStatus struct {
	Length      int     `json:"length"`
	Size        int     `json:"size"`
	WaitSeconds float64 `json:"wait_seconds"`
}

// activity is what a pool is doing now.
type activity struct {
	Admitted float64 `json:"admitted"` // a second
	// TooLarge is the requests a second whose bodies could never fit. They show no shortage, so they are not shedding.
	TooLarge float64 `json:"too_large"`
	// Shedding is for real refusals, and WouldShed for those that shadow mode did not make. Each is nil unless there are some now.
	Shedding  *shedding `json:"shedding,omitzero"`
	WouldShed *shedding `json:"would_shed,omitzero"`
	// Awaited names the resources that waiters lack.
	Awaited []string `json:"awaited,omitzero"`
	// Last is the latest refusal of any sort.
	Last *lastShed `json:"last,omitzero"`
}

type shedding struct {
	Rate     float64         `json:"rate"`     // a second
	Priority string          `json:"priority"` // the most important that is affected
	Rank     int             `json:"rank"`     // of that priority, from 0 for critical
	Lacked   map[string]bool `json:"lacked"`   // the resources that the pool is short of, and tenant_max if a tenant has reached that
}

type lastShed struct {
	AgeSeconds float64 `json:"age_seconds"`
	Shadow     bool    `json:"shadow"`
}

// PoolDetails is the rest, for a pool that the reader has opened. It is exported only so that JSON can embed it.
type PoolDetails struct {
	// Undecoded is how many compressed bodies were counted at their compressed size. It is 0 if the pool now decodes them.
	Undecoded  uint64             `json:"undecoded"`
	Adaptive   bool               `json:"adaptive"`
	Abandoned  ledger.Amount      `json:"abandoned"`
	Thresholds []threshold        `json:"thresholds"`
	History    history            `json:"history"`
	Tenants    []ledger.TenantUse `json:"tenants"`
	Sheds      []shed             `json:"sheds"`
}

type threshold struct {
	Priority string        `json:"priority"`
	Percent  int           `json:"percent"`
	Ceiling  ledger.Amount `json:"ceiling"`
	Possible bool          `json:"reached"` // some request in this pool can have this priority
}

type shed struct {
	AgeSeconds float64       `json:"age_seconds"`
	Priority   string        `json:"priority"`
	Reason     string        `json:"reason"`
	Resource   string        `json:"resource"`
	Cause      string        `json:"cause"`
	Shadow     bool          `json:"shadow"`
	Rule       string        `json:"rule"`
	Path       string        `json:"path"`
	Tenant     string        `json:"tenant"`
	Weight     int64         `json:"weight"`
	Used       ledger.Amount `json:"used"`
	Limit      ledger.Amount `json:"limit"`
}

func newPoolStatus(d *pools.Detail) poolStatus {
	return poolStatus{
		Name: d.Policy.Name, Shadow: d.Settings.Shadow, Removed: d.Removed, Used: d.Used, Limit: d.Settings.Limit, Fleet: d.Fleet,
		Queue: queueStatus{d.Queued, d.Settings.QueueSize, d.Settings.QueueWait.Seconds()}, Activity: newActivity(d),
	}
}

const (
	// rateSeconds is how far back the rates go.
	rateSeconds = 3
	// sheddingTime is how long after a refusal a pool is still said to be shedding.
	sheddingTime = 5 * time.Second
)

func newActivity(d *pools.Detail) activity {
	rate := func(of func(pools.Second) uint32) (sum float64) {
		recent := d.History[max(len(d.History)-rateSeconds, 0):]
		for _, s := range recent {
			sum += float64(of(s))
		}
		return sum / float64(max(len(recent), 1))
	}
	a := activity{
		Admitted:  rate(func(s pools.Second) uint32 { return s.Admitted }),
		TooLarge:  rate(func(s pools.Second) uint32 { return s.ShedTooLarge + s.ShadowedTooLarge }),
		WouldShed: newShedding(d.Sheds, true, rate(func(s pools.Second) uint32 { return s.Shadowed - s.ShadowedTooLarge })),
	}
	if !d.Settings.Shadow {
		a.Shedding = newShedding(d.Sheds, false, rate(func(s pools.Second) uint32 { return s.Shed - s.ShedTooLarge }))
	}
	for resource, lacked := range d.Awaited {
		if lacked {
			a.Awaited = append(a.Awaited, ledger.Resource(resource).String())
		}
	}
	if len(d.Sheds) > 0 {
		a.Last = &lastShed{age(d.Sheds[0].At), d.Sheds[0].Shadow}
	}
	return a
}

// newShedding sums up the recent sheds, less those that were too large.
func newShedding(sheds []pools.Shed, shadow bool, rate float64) *shedding {
	worst, lacked := ledger.Priority(ledger.NumPriorities), map[string]bool{}
	for i := range sheds {
		s := &sheds[i]
		if s.Shadow != shadow || s.Reason == ledger.TooLarge || time.Since(s.At) >= sheddingTime {
			continue
		}
		worst = min(worst, s.Priority)
		if s.Bound == ledger.TenantCap {
			lacked["tenant_max"] = true
		} else if s.Reason != ledger.Fault {
			lacked[s.Resource.String()] = true
		}
	}
	if worst == ledger.NumPriorities {
		return nil
	}
	return &shedding{rate, worst.String(), int(worst), lacked}
}

func newPoolDetails(d *pools.Detail, p *policy.Policy) *PoolDetails {
	out := &PoolDetails{Adaptive: d.Policy.AdaptiveMin > 0, Abandoned: d.Abandoned, History: condense(d.History), Tenants: []ledger.TenantUse{}, Sheds: []shed{}}
	if !d.Policy.Decodes || !p.WatchBodies {
		out.Undecoded = d.Undecoded
	}
	for _, priority := range ledger.Priorities {
		out.Thresholds = append(out.Thresholds, threshold{priority.String(), d.Policy.Thresholds[priority], d.Settings.Ceilings[priority], d.Policy.Possible[priority]})
	}
	if p.HasTenants() {
		for _, t := range d.Tenants() {
			t.Name = policy.Shorten(p.ShowTenant(t.Name))
			out.Tenants = append(out.Tenants, t)
		}
	}
	for _, s := range d.Sheds {
		out.Sheds = append(out.Sheds, shed{
			age(s.At), s.Priority.String(), s.Reason.String(), s.Resource.String(), cause(&s), s.Shadow,
			s.Rule, s.Path, policy.Shorten(p.ShowTenant(s.Tenant.Name)), s.Bytes, s.Used, s.Limit,
		})
	}
	return out
}

// cause names the key of the policy that a refused request ran into, with the value that it had then.
func cause(s *pools.Shed) string {
	key, configured, inForce := s.Resource.String(), fmt.Sprint(s.Policy.Limit.Requests), fmt.Sprint(s.Limit.Requests)
	if s.Resource == ledger.Bytes {
		configured, inForce = policy.Size(s.Policy.Limit.Bytes).String(), policy.Size(s.Limit.Bytes).String()
	}
	limit := key + ": " + configured
	if inForce != configured && s.Reason != ledger.TooLarge { // an adaptive limit, or a share of a fleet's
		limit += ", with " + inForce + " in force here"
	}
	switch s.Bound {
	case ledger.PoolLimit:
		return limit
	case ledger.Threshold:
		return fmt.Sprintf("thresholds.%v: %d%% of %s", s.Priority, s.Policy.Thresholds[s.Priority], limit)
	case ledger.TenantCap:
		return fmt.Sprintf("tenant_max: %d%% of %s", s.Policy.TenantMax, limit)
	case ledger.BodyCap:
		return "max_body: " + policy.Size(s.MaxBody).String()
	case ledger.LargerBody:
		return "behind a larger body, under " + limit
	}
	if s.Reason == ledger.Stalled {
		return "min_upload_rate: " + policy.Size(s.Policy.MinUploadRate).String()
	}
	return ""
}
