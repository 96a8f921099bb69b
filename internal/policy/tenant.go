package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"plimsoll/internal/body"
	"plimsoll/internal/ledger"
)

// tenants says who a request is for.
type tenants struct {
	field   string // the header or claim; empty for none
	from    tenantOrigin
	weights map[string]factor
	// byDigest has the weights of tenants that the policy names by their SHA-256.
	byDigest map[[sha256.Size]byte]factor
	reveal   bool
}

func (p *Policy) setTenants(r *reader, f tenantFile) {
	r.atMostOne("tenant", "header", "claim", "from")
	r.needOne("tenant", []string{"weights"}, "header", "claim", "from")
	p.tenant = tenants{p.registerHeader(f.Header) + p.registerClaim(f.Claim), f.From, map[string]factor{}, map[[sha256.Size]byte]factor{}, bool(f.Reveal)}
	for _, name := range slices.Sorted(maps.Keys(f.Weights)) {
		p.tenant.addWeight(r, name, f.Weights[name])
	}
	switch f.From {
	case fromAddress:
		p.Reads.Attributes |= Address
	case fromIdentity:
		p.Reads.Attributes |= Identity
	}
}

func (t *tenants) addWeight(r *reader, name string, weight factor) {
	if written, isDigest := strings.CutPrefix(strings.ToLower(name), "sha256:"); isDigest {
		if digest, err := hex.DecodeString(strings.TrimSpace(written)); err == nil && len(digest) == sha256.Size {
			t.byDigest[[sha256.Size]byte(digest)] = weight
		} else {
			r.failf("tenant.weights."+name, "write the 64 hexadecimal digits of a SHA-256 after sha256:, as `printf %%s NAME | sha256sum` gives them")
		}
		return
	}
	if address, err := netip.ParseAddr(name); err == nil && t.from == fromAddress {
		name = tenantAt(address.Unmap())
	}
	t.weights[name] = max(weight, t.weights[name])
}

// HasTenants reports whether the policy tells tenants apart.
func (p *Policy) HasTenants() bool { return p.tenant.field != "" || p.tenant.from != 0 }

func (t *tenants) of(req *Request) ledger.Tenant {
	name, _ := req.singleValue(t.field)
	if t.from == fromIdentity {
		name = req.Identity
	} else if t.from == fromAddress && req.Address.IsValid() {
		name = tenantAt(req.Address)
	}
	weight := t.weights[name]
	if weight == 0 && name != "" && len(t.byDigest) > 0 {
		weight = t.byDigest[sha256.Sum256([]byte(name))]
	}
	return ledger.Tenant{Name: name, Weight: float64(weight) / float64(body.Unscaled)}
}

// ipv6TenantBits makes a whole IPv6 /64 one tenant, since one host can use any address in it.
const ipv6TenantBits = 64

// tenantAt names the tenant that an address belongs to.
func tenantAt(address netip.Addr) string {
	if address.Is4() {
		return address.String()
	}
	return netip.PrefixFrom(address, ipv6TenantBits).Masked().String()
}

// HashesTenants reports whether ShowTenant hides names.
func (p *Policy) HashesTenants() bool { return !p.tenant.reveal }

// shownHashBytes is how much of a name's SHA-256 is shown.
const shownHashBytes = 4

// ShowTenant gives a short hash unless the policy reveals names, which may be secrets.
func (p *Policy) ShowTenant(name string) string {
	if p.tenant.reveal || name == "" {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:shownHashBytes])
}

// MayHoldSecrets reports that the policy's text names tenants that are not to be revealed, or the values of headers or parameters.
func (p *Policy) MayHoldSecrets() bool {
	return len(p.tenant.weights) > 0 && !p.tenant.reveal || slices.ContainsFunc(p.rules, func(r *Rule) bool {
		return slices.ContainsFunc(r.match.fields, func(f fieldMatch) bool { return len(f.values) > 0 })
	})
}
