package ledger

import (
	"cmp"
	"slices"
)

// Tenant is who a request is for. The zero value is the one that all requests
// without a tenant share.
type Tenant struct {
	Name   string
	Weight float64 // 0 is taken as 1
}

// account is what a pool or a tenant holds.
type account struct {
	used Amount
	// excess is the part of used that only shadow mode let in.
	excess Amount
}

func (a *account) charge(change Amount, excess bool) {
	a.used = a.used.Plus(change)
	if excess {
		a.excess = a.excess.Plus(change)
	}
}

// counted is the use that decisions go by. Shadow mode leaves out what it would
// have refused, so that it judges the next request as enforcement would.
func (a *account) counted(shadow bool) Amount {
	if shadow {
		return a.used.Minus(a.excess)
	}
	return a.used
}

// tenant exists only while it has work in flight or waiting.
type tenant struct {
	Tenant
	account
	abandoned Amount // the part of its use that is abandoned
	waiting   int
	queues    [NumPriorities]*tenantQueue

	// The queue's heaps are ordered by these, so only refreshTenant may change them.
	share                    float64 // the larger of its shares of slots and of bytes, over its weight
	slotsCapped, bytesCapped bool
}

// cappedFor reports that the tenant is at its cap for something that this kind of waiter needs.
func (t *tenant) cappedFor(kind waitKind) bool {
	return t.slotsCapped && kind != firstBytes || t.bytesCapped && kind != slotOnly
}

func (b *Book) tenantFor(want Tenant) *tenant {
	t := &b.anonymous
	if want.Name != "" {
		if t = b.tenants[want.Name]; t == nil {
			t = &tenant{}
			b.tenants[want.Name] = t
		}
	}
	t.Tenant = want
	b.refreshTenant(t)
	return t
}

// refreshTenant recomputes t's share and caps, and its place in the queue. It must follow any change in what t
// holds or may hold.
func (b *Book) refreshTenant(t *tenant) {
	s := &b.settings
	held := t.counted(s.Shadow)
	t.slotsCapped = s.TenantCap.Requests > 0 && held.Requests >= s.TenantCap.Requests
	t.bytesCapped = s.TenantCap.Bytes > 0 && held.Bytes >= s.TenantCap.Bytes
	t.share = held.shareOf(s.Limit) / cmp.Or(t.Weight, 1)
	if t.waiting > 0 {
		b.queue.reorder(t)
	}
}

func (b *Book) forgetIfIdle(t *tenant) {
	if t.Name != "" && t.waiting == 0 && t.used == (Amount{}) {
		delete(b.tenants, t.Name)
	}
}

// TenantUse is what one tenant has of a pool.
type TenantUse struct {
	Name    string `json:"name"`
	Used    Amount `json:"used"`
	Waiting int    `json:"waiting"`
}

// Heaviest lists up to n tenants, by what they hold and then by their waiters. Requests with no tenant
// count as one with no name. It calls pause after every few hundred tenants, and the Book may change meanwhile.
func (b *Book) Heaviest(n int, pause func()) []TenantUse {
	const tenantsPerPause = 500
	heavier := func(x, y TenantUse) int {
		return cmp.Or(cmp.Compare(y.Used.shareOf(b.settings.Max), x.Used.shareOf(b.settings.Max)), y.Waiting-x.Waiting, cmp.Compare(x.Name, y.Name))
	}
	top, seen := make([]TenantUse, 0, n+1), 0
	if t := &b.anonymous; t.used != (Amount{}) || t.waiting > 0 {
		top = append(top, TenantUse{"", t.used, t.waiting})
	}
	for _, t := range b.tenants {
		if use := (TenantUse{t.Name, t.used, t.waiting}); len(top) < n || heavier(use, top[n-1]) < 0 {
			// A tenant that leaves and comes back during a pause is met twice.
			top = slices.DeleteFunc(top, func(listed TenantUse) bool { return listed.Name == use.Name })
			i, _ := slices.BinarySearchFunc(top, use, heavier)
			top = slices.Insert(top, i, use)
			top = top[:min(len(top), n)]
		}
		if seen++; seen%tenantsPerPause == 0 {
			pause()
		}
	}
	return top
}
