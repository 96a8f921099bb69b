package policy

import (
	"regexp"

	"plimsoll/internal/fleet"
)

type storeURL string

func (u *storeURL) UnmarshalText(t []byte) error {
	*u = storeURL(t)
	return fleet.CheckURL(string(t))
}

var (
	tlsScheme = regexp.MustCompile(`(?i)^(valkeys|rediss)://`)
	userInfo  = regexp.MustCompile(`(?s)://.*@`)
)

// redact is for text that an error quotes, where someone may have put a password in a URL.
func redact(quoted string) string { return userInfo.ReplaceAllLiteralString(quoted, "://[hidden]@") }

func (p *Policy) setFleet(r *reader, f fleetFile) {
	if r.has("fleet") && !r.has("fleet.url") {
		r.failf("fleet", "needs a url")
	}
	if !poolName.MatchString(string(f.Name)) {
		r.failf("fleet.name", "name a fleet with up to 63 letters, digits, dots, dashes and underscores")
	}
	if f.Replicas == 0 {
		r.failf("fleet.replicas", "must be at least 1")
	}
	if f.CAFile != "" && !tlsScheme.MatchString(string(f.URL)) {
		r.failf("fleet.ca_file", "has no effect without TLS; write valkeys:// in the url")
	}
	p.Fleet = fleet.Config{
		URL: string(f.URL), Name: string(f.Name), PasswordFile: string(f.PasswordFile), CAFile: string(f.CAFile), Replicas: int64(f.Replicas),
	}
	for _, pool := range p.Pools {
		switch at := "pools." + pool.Name; {
		case !pool.Shared:
		case !r.has("fleet"):
			r.failf(at+".shared", "needs a store to share through; add fleet.url")
		case pool.AdaptiveMin > 0:
			r.failf(at+".adaptive", "cannot go with shared, as each replica would measure the others' load as its own; keep one")
		case pool.TenantMax < 100:
			r.failf(at+".tenant_max", "cannot go with shared, as no replica knows what a tenant holds on the others; keep one")
		}
	}
}
