package ledger

import (
	"cmp"
	"math/bits"
	"slices"
	"time"
)

// Observed is what a pool has seen since its start, in a fixed space, for sizing it.
type Observed struct {
	// Peak is the most of each resource that was ever held and waited for at once.
	Peak Amount `json:"peak"`
	// Largest is the most that one request held at its end.
	Largest int64 `json:"largest"`
	// First and Last are when the first and the latest requests were admitted.
	First time.Duration `json:"first"`
	Last  time.Duration `json:"last"`
	// Curve has four steps for each doubling of the load.
	Curve [64]Step `json:"curve"`
}

// Step sums the requests that finished after starting under about the same load.
type Step struct {
	Count   float64 `json:"count"`
	Load    float64 `json:"load"` // requests in flight as each started
	Seconds float64 `json:"seconds"`
}

func (o *Observed) noteEnd(e *Entry, hold time.Duration) {
	o.Largest = max(o.Largest, e.held.Bytes)
	if e.outcome != good {
		return
	}
	shift := max(bits.Len64(uint64(e.load))-3, 0)
	step := &o.Curve[min(4*shift+int(e.load>>shift), len(o.Curve)-1)]
	step.Count++
	step.Load += float64(e.load)
	step.Seconds += hold.Seconds()
}

// TenantUse is what one tenant has of a pool.
type TenantUse struct {
	Name    string `json:"name"`
	Used    Amount `json:"used"`
	Waiting int    `json:"waiting"`
}

// Heaviest lists up to n named tenants, by what they hold and then by their waiters.
func (b *Book) Heaviest(n int) []TenantUse {
	heavier := func(x, y TenantUse) int {
		return cmp.Or(cmp.Compare(y.Used.shareOf(b.settings.Max), x.Used.shareOf(b.settings.Max)), y.Waiting-x.Waiting, cmp.Compare(x.Name, y.Name))
	}
	top := make([]TenantUse, 0, n+1)
	for _, t := range b.tenants {
		if use := (TenantUse{t.Name, t.used, t.waiting}); len(top) < n || heavier(use, top[n-1]) < 0 {
			i, _ := slices.BinarySearchFunc(top, use, heavier)
			top = slices.Insert(top, i, use)
			top = top[:min(len(top), n)]
		}
	}
	return top
}

// TakePeak returns the most that was held at once since its last call.
func (b *Book) TakePeak() (peak Amount) {
	peak, b.peak = b.peak, b.used
	return peak
}
