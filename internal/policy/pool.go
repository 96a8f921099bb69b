package policy

import (
	"maps"
	"slices"
	"time"

	"plimsoll/internal/ledger"
)

// DefaultPool always exists.
const DefaultPool = "default"

// Pool is one pool's part of the policy.
type Pool struct {
	Name       string
	Index      int // in Policy.Pools
	Limit      ledger.Amount
	MaxBody    int64
	Thresholds ledger.Thresholds
	QueueSize  int
	QueueWait  time.Duration
	// Reached says which priorities the policy lets come here.
	Reached [ledger.NumPriorities]bool
}

// Settings is what the ledger needs to know.
func (p *Pool) Settings() ledger.Settings {
	s := ledger.Fixed(p.Limit, p.Thresholds)
	s.QueueSize, s.QueueWait = p.QueueSize, p.QueueWait
	return s
}

func (p *Policy) setPools(r *reader, files map[string]poolFile) {
	f, ok := files[DefaultPool]
	if !ok {
		f.setDefaults()
	}
	for name := range files {
		if name != DefaultPool {
			r.failf("pools."+name, "unknown pool; write %s", DefaultPool)
		}
	}
	pool := newPool(r, DefaultPool, f)
	pool.Reached = p.claimable()
	pool.setThresholds(r, f.Thresholds)
	p.Pools = []*Pool{pool}
}

func newPool(r *reader, name string, f poolFile) *Pool {
	at := "pools." + name
	if f.Requests == 0 {
		r.failf(at+".requests", "must be at least 1")
	}
	if f.Bytes == 0 {
		r.failf(at+".bytes", "must be at least 1")
	}
	if f.MaxBody == 0 {
		r.failf(at+".max_body", "must be at least 1")
	}
	if f.MaxBody > f.Bytes && r.has(at+".max_body") && !r.failed(at+".bytes") {
		r.failf(at+".max_body", "%v can never fit in the pool's %v; lower it or raise bytes", f.MaxBody, f.Bytes)
	}
	return &Pool{
		Name:      name,
		Limit:     ledger.Amount{Requests: int64(f.Requests), Bytes: int64(f.Bytes)},
		MaxBody:   int64(min(f.MaxBody, f.Bytes)),
		QueueSize: int(f.Queue.Size),
		QueueWait: time.Duration(f.Queue.Wait),
	}
}

func (p *Pool) setThresholds(r *reader, written map[string]percent) {
	at := "pools." + p.Name + ".thresholds"
	p.Thresholds = ledger.DefaultThresholds
	if !r.has(at) {
		// Room is kept only for priorities that can come.
		for priority := range slices.Index(p.Reached[:], true) + 1 {
			p.Thresholds[priority] = 100
		}
		return
	}
	var paths [ledger.NumPriorities]string
	for _, key := range slices.Sorted(maps.Keys(written)) {
		var name priorityName
		if err := name.UnmarshalText([]byte(key)); err != nil {
			r.failf(at+"."+key, "not a priority: %v", err)
		} else if paths[name] != "" {
			r.failf(at+"."+key, "says the same as %s; keep one", paths[name])
		} else if !r.failed(at + "." + key) {
			p.Thresholds[name], paths[name] = int(written[key]), at+"."+key
		}
	}
	for _, lower := range ledger.Priorities[1:] {
		if higher := lower - 1; p.Thresholds[lower] > p.Thresholds[higher] {
			path := paths[lower]
			if path == "" {
				path = paths[higher]
			}
			r.failf(path, "%v has %d, which is more than the %d of %v; write both, so that they fall with priority",
				lower, p.Thresholds[lower], p.Thresholds[higher], higher)
		}
	}
}
