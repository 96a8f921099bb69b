package admin

import "time"

// status is /status.json, from which the page is drawn.
type status struct {
	Version  string       `json:"version"`
	Mode     string       `json:"mode"` // shadow only if every pool is
	Draining bool         `json:"draining"`
	Policy   policyStatus `json:"policy"`
	// TLSFailed is true while the TLS files are bad and older ones are in force.
	TLSFailed     bool         `json:"tls_failed"`
	TenantsHashed bool         `json:"tenants_hashed"`
	Problems      []problem    `json:"problems"`
	Pools         []poolStatus `json:"pools"`
}

type policyStatus struct {
	AgeSeconds float64 `json:"age_seconds"`
	Error      string  `json:"error,omitempty"` // of the last reload
}

// problem is a wrong set-up, with the ages of its first and last signs.
type problem struct {
	Name         string  `json:"name"`
	Advice       string  `json:"advice"`
	FirstSeconds float64 `json:"first_seen_seconds"`
	LastSeconds  float64 `json:"last_seen_seconds"`
}

// status has the details of the open pools, or of them all if openPools is nil.
func (s Sources) status(local bool, openPools map[string]bool) status {
	p, reloads := s.Pools.View().Policy, s.Pools.Reloads()
	out := status{Version: s.Version, Mode: "enforce", Draining: !s.Ready(), TLSFailed: s.TLSFailed(), TenantsHashed: p.HashesTenants(), Problems: []problem{}}
	if out.Policy.AgeSeconds = age(reloads.Loaded); reloads.Err != nil {
		out.Policy.Error = reloads.Err.Error()
		// The error may quote a secret, and a file that did not parse cannot be checked for them.
		if !local {
			out.Policy.Error = "The reason is in the server's log, and on this page when opened through 127.0.0.1."
		}
	}
	if p.Shadow {
		out.Mode = "shadow"
	}
	for _, seen := range s.FrontEnd.Problems() {
		if seen.Active() {
			out.Problems = append(out.Problems, problem{seen.Name, seen.Advice, age(seen.FirstSeen), age(seen.LastSeen)})
		}
	}
	for d := range s.Pools.Details() {
		pool := newPoolStatus(d)
		if openPools == nil || openPools[pool.Name] {
			pool.PoolDetails = newPoolDetails(d, p)
		}
		out.Pools = append(out.Pools, pool)
	}
	return out
}

// age is in seconds.
func age(at time.Time) float64 { return time.Since(at).Round(time.Millisecond).Seconds() }
