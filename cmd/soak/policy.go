package main

import (
	"fmt"
	"strings"
	"time"

	"plimsoll/test/rig"
)

const (
	kib     = 1 << 10
	maxBody = 64 * kib
)

// pools have their limits at scale 1. Each serves the paths that begin with its name.
var pools = []struct {
	name  string
	limit rig.Usage
	keys  string
}{
	{"default", rig.Usage{Requests: 64, Bytes: 1024 * kib}, "tenant_max: 60"},
	{"small", rig.Usage{Requests: 4, Bytes: 256 * kib}, "tenant_max: 75, queue: {size: 8, wait: 150ms, order: adaptive}"},
	{"uploads", rig.Usage{Requests: 16, Bytes: 128 * kib}, "linger: 200ms, queue: {size: 8, wait: 200ms, overtake: true}"},
	{"rpc", rig.Usage{Requests: 4, Bytes: 64 * kib}, "queue: {size: 8, wait: 200ms}"},
	{"adaptive", rig.Usage{Requests: 8, Bytes: 256 * kib}, "adaptive: {min: 2}, queue: {size: 8, wait: 200ms}"},
	{"shared", rig.Usage{Requests: 3, Bytes: 64 * kib}, "shared: true, queue: {size: 8, wait: 100ms}"},
}

const policyFormat = `priority: {header: x-priority}
tenant: {header: x-tenant, weights: {t0: 2}}
fleet: {url: %q}
pools:
  single: {requests: 1, queue: {wait: 5s}}
%srules:
  - {match: {path: /exempt}, exempt: true}
  - {match: {prefix: /single}, pool: single}
  - {match: {path: /small/early}, pool: small, release: response-headers}
  - {match: {path: /uploads/grow}, pool: uploads, body: grow}
  - {match: {path: /uploads/scaled}, pool: uploads, scale: 1.5}
  - {match: {path: /rig.Service/Collect}, pool: rpc, body: grow}
  - {match: {regex: '/rig\.Service/.*'}, pool: rpc}
%s`

// A policyVersion is a policy, and the time during which it may have been in force.
type policyVersion struct {
	limits      map[string]rig.Usage
	text        string
	from, until time.Time // until is zero for the latest
}

func newPolicyVersion(store string, scale func() int) policyVersion {
	t := policyVersion{limits: map[string]rig.Usage{}, from: time.Now()}
	var defined, rules strings.Builder
	for _, p := range pools {
		limit := rig.Usage{Requests: p.limit.Requests * scale(), Bytes: p.limit.Bytes * scale()}
		t.limits[p.name] = limit
		fmt.Fprintf(&defined, "  %s: {requests: %d, bytes: %d, max_body: %d, %s}\n", p.name, limit.Requests, limit.Bytes, maxBody, p.keys)
		fmt.Fprintf(&rules, "  - {match: {prefix: /%s}, pool: %[1]s}\n", p.name)
	}
	t.text = fmt.Sprintf(policyFormat, store, &defined, &rules) + fmt.Sprintln("#", t.from) // so that each differs
	return t
}

// highest returns the most that a pool was allowed at any time between from and until.
func highest(policies []policyVersion, pool string, from, until time.Time) (most rig.Usage) {
	for _, t := range policies {
		if !t.from.After(until) && (t.until.IsZero() || t.until.After(from)) {
			most = larger(most, t.limits[pool])
		}
	}
	return most
}

func larger(a, b rig.Usage) rig.Usage {
	return rig.Usage{Requests: max(a.Requests, b.Requests), Bytes: max(a.Bytes, b.Bytes)}
}
