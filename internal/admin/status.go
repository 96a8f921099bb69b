package admin

import (
	"regexp"
	"strings"
	"time"

	"plimsoll/internal/exchange"
	"plimsoll/internal/fleet"
	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
	"plimsoll/internal/pools"
)

// status is /status.json, from which the page is drawn.
type status struct {
	Version  string             `json:"version"`
	Mode     string             `json:"mode"` // shadow only if every pool is
	Draining bool               `json:"draining"`
	Policy   policyStatus       `json:"policy"`
	Problems []exchange.Problem `json:"problems"`
	Pools    []poolStatus       `json:"pools"`
}

type policyStatus struct {
	AgeSeconds float64 `json:"age_seconds"`
	Error      string  `json:"error,omitempty"` // of the last reload
}

type poolStatus struct {
	Name   string `json:"name"`
	Shadow bool   `json:"shadow"`
	// Undecoded counts the compressed bodies that the pool has weighed as sent, unless it now decodes them.
	Undecoded  uint64             `json:"undecoded"`
	Adaptive   bool               `json:"adaptive"`
	Used       ledger.Amount      `json:"used"`
	Abandoned  ledger.Amount      `json:"abandoned"`
	Limit      ledger.Amount      `json:"limit"`
	Thresholds []threshold        `json:"thresholds"`
	Queue      queueStatus        `json:"queue"`
	Fleet      *fleet.Status      `json:"fleet,omitempty"`
	History    history            `json:"history"`
	Tenants    []ledger.TenantUse `json:"tenants"`
	Sheds      []shed             `json:"sheds"`
}

type threshold struct {
	Priority string        `json:"priority"`
	Percent  int           `json:"percent"`
	Ceiling  ledger.Amount `json:"ceiling"`
	Reached  bool          `json:"reached"` // the policy lets this priority come here
}

type queueStatus struct {
	Length      int     `json:"length"`
	Size        int     `json:"size"`
	WaitSeconds float64 `json:"wait_seconds"`
}

// history has a point for each step, the oldest first.
type history struct {
	StepSeconds int       `json:"step_seconds"`
	Admitted    []float32 `json:"admitted"` // a second
	Shed        []float32 `json:"shed"`
	Peak        []uint32  `json:"peak"`
	Limit       []uint32  `json:"limit"`
}

type shed struct {
	AgeSeconds float64       `json:"age_seconds"`
	Priority   string        `json:"priority"`
	Reason     string        `json:"reason"`
	Resource   string        `json:"resource"`
	Shadow     bool          `json:"shadow"`
	Rule       string        `json:"rule"`
	Path       string        `json:"path"`
	Tenant     string        `json:"tenant"`
	Weight     int64         `json:"weight"`
	Used       ledger.Amount `json:"used"`
	Limit      ledger.Amount `json:"limit"`
}

var secretKeys = regexp.MustCompile(`weights|headers|query|, at "`)

func (s Sources) status(local bool) status {
	p, reloads := s.Pools.View().Policy, s.Pools.Reloads()
	out := status{Version: s.Version, Mode: "enforce", Draining: !s.Ready(), Problems: []exchange.Problem{}}
	if out.Policy.AgeSeconds = time.Since(reloads.Loaded).Seconds(); reloads.Err != nil {
		out.Policy.Error = reloads.Err.Error()
		// An error quotes the file, and a bad file's secrets are not known.
		if !local && (p.MayHoldSecrets() || secretKeys.MatchString(out.Policy.Error)) {
			out.Policy.Error = "The reason is in the server's log, and on this page when opened through 127.0.0.1."
		}
	}
	if p.Shadow {
		out.Mode = "shadow"
	}
	for _, problem := range s.FrontEnd.Problems() {
		if problem.Active {
			out.Problems = append(out.Problems, problem)
		}
	}
	details := s.Pools.Details()
	for i := range details {
		out.Pools = append(out.Pools, newPoolStatus(&details[i], p))
	}
	return out
}

func newPoolStatus(d *pools.Detail, p *policy.Policy) poolStatus {
	out := poolStatus{
		Name: d.Policy.Name, Shadow: d.Settings.Shadow, Adaptive: d.Policy.AdaptiveMin > 0, Used: d.Used, Abandoned: d.Abandoned, Limit: d.Settings.Limit, Fleet: d.Fleet,
		Queue:   queueStatus{d.Queued, d.Settings.QueueSize, d.Settings.QueueWait.Seconds()},
		History: condense(d.History), Tenants: d.Tenants, Sheds: []shed{},
	}
	if !d.Policy.Decodes || !p.WatchBodies {
		out.Undecoded = d.Undecoded
	}
	for _, priority := range ledger.Priorities {
		out.Thresholds = append(out.Thresholds, threshold{priority.String(), d.Policy.Thresholds[priority], d.Settings.Ceilings[priority], d.Policy.Reached[priority]})
	}
	for i, t := range out.Tenants {
		out.Tenants[i].Name = clip(p.ShowTenant(t.Name))
	}
	for _, s := range d.Sheds {
		// Parameters, like a query, can carry a session.
		path, _, _ := strings.Cut(s.Path, ";")
		out.Sheds = append(out.Sheds, shed{
			time.Since(s.At).Seconds(), s.Priority.String(), s.Reason.String(), s.Resource.String(), s.Shadow,
			s.Rule, path, clip(p.ShowTenant(s.Tenant.Name)), s.Bytes, s.Used, s.Limit,
		})
	}
	return out
}

func clip(text string) string { return text[:min(len(text), 200)] }

const mostPoints = 180

// condense averages the rates and keeps the peaks.
func condense(seconds []pools.Second) history {
	step := max((len(seconds)+mostPoints-1)/mostPoints, 1)
	n := len(seconds) / step
	h := history{step, make([]float32, n), make([]float32, n), make([]uint32, n), make([]uint32, n)}
	for i, s := range seconds[len(seconds)-n*step:] {
		h.Admitted[i/step] += float32(s.Admitted) / float32(step)
		h.Shed[i/step] += float32(s.Shed) / float32(step)
		h.Peak[i/step], h.Limit[i/step] = max(h.Peak[i/step], s.Peak), s.Limit
	}
	return h
}
