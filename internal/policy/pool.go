package policy

import (
	"maps"
	"regexp"
	"slices"
	"time"

	"plimsoll/internal/ledger"
)

// DefaultPool always exists.
const DefaultPool = "default"

// MaxPools keeps a scrape of the metrics within reason.
const MaxPools = 2000

// Pool is one pool's part of the policy.
type Pool struct {
	Name    string
	Index   int // in Policy.Pools
	Limit   ledger.Amount
	MaxBody int64
	// Decodes is true if compressed bodies weigh what they decode to.
	Decodes    bool
	Thresholds ledger.Thresholds
	QueueSize  int
	QueueWait  time.Duration
	ShedEarly  bool // queue.order is adaptive
	Shared     bool
	Overtake   bool
	Linger     time.Duration
	// AdaptiveMin is the least that an adaptive limit may be, or 0 if the pool is not adaptive.
	AdaptiveMin int64
	TenantMax   int // in percent
	// MinUploadRate is in bytes a second. With 0, no upload counts as stalled.
	MinUploadRate int64
	Reply         Reply
	Shadow        bool
	// OwnMode is true if Shadow is the pool's own choice, and not the file's.
	OwnMode bool
	// Possible says which priorities a request in this pool can have.
	Possible [ledger.NumPriorities]bool
}

// Settings is what the ledger needs to know, with limit as the limit in force.
func (p *Pool) Settings(limit ledger.Amount) ledger.Settings {
	s := ledger.Fixed(limit, p.Thresholds)
	s.Max, s.QueueSize, s.QueueWait, s.Shadow = p.Limit, p.QueueSize, p.QueueWait, p.Shadow
	s.ShedEarly, s.Overtake, s.Linger = p.ShedEarly, p.Overtake, p.Linger
	for _, priority := range ledger.Priorities {
		if p.Possible[priority] {
			s.Lowest = priority
		}
	}
	if p.TenantMax < 100 {
		s.TenantCap = limit.Percent(p.TenantMax)
	}
	return s
}

// TimerMargin is how much longer than a wait Envoy's timer should run.
const TimerMargin = 2 * time.Second

// LongestWait is the largest queue.wait. It includes pools whose queue.size is 0,
// since an admitted body that needs more bytes can wait even there.
func (p *Policy) LongestWait() (wait time.Duration) {
	for _, pool := range p.Pools {
		wait = max(wait, pool.QueueWait)
	}
	return wait
}

// Heavy reports whether weight is more than the pool's bytes divided by its slots.
func (p *Pool) Heavy(weight int64) bool { return weight > p.Limit.Bytes/p.Limit.Requests }

// A pool's name goes into metric labels and keys in a store.
var poolName = regexp.MustCompile(`^[\w.-]{1,63}$`)

func (p *Policy) setPools(r *reader, f *file) {
	var first poolFile
	first.setDefaults()
	if written, ok := f.Pools[DefaultPool]; ok {
		first = written
	}
	p.addPool(r, DefaultPool, first, f.Reply)
	if len(f.Pools) > MaxPools {
		r.failf("pools", "there may be %d at most", MaxPools)
	}
	for _, name := range slices.Sorted(maps.Keys(f.Pools)) {
		if name != DefaultPool {
			p.addPool(r, name, f.Pools[name], f.Reply)
		}
	}
	p.Shadow = !slices.ContainsFunc(p.Pools, func(pool *Pool) bool { return !pool.Shadow })
}

func (p *Policy) addPool(r *reader, name string, f poolFile, reply replyFile) {
	at := "pools." + name
	if !poolName.MatchString(name) {
		r.failf(at, "name a pool with up to 63 letters, digits, dots, dashes and underscores")
	}
	if f.TenantMax < 100 && !p.HasTenants() {
		r.failf(at+".tenant_max", "has nothing to apply to; add tenant.header or claim or from")
	}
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
	pool := &Pool{
		Index:         len(p.Pools),
		Name:          name,
		Limit:         ledger.Amount{Requests: int64(f.Requests), Bytes: int64(f.Bytes)},
		MaxBody:       int64(min(f.MaxBody, f.Bytes)),
		Decodes:       f.Weigh == asDecoded,
		QueueSize:     int(f.Queue.Size),
		QueueWait:     time.Duration(f.Queue.Wait),
		ShedEarly:     f.Queue.Order == adaptiveOrder || r.has(at+".adaptive") && !r.has(at+".queue.order"),
		Shared:        bool(f.Shared),
		Overtake:      bool(f.Queue.Overtake),
		Linger:        time.Duration(f.Linger),
		TenantMax:     int(f.TenantMax),
		MinUploadRate: int64(f.MinUploadRate),
		Reply:         defaultReply(time.Duration(f.Queue.Wait)).with(r, "reply", reply).with(r, at+".reply", f.Reply),
		Shadow:        p.ShadowByDefault,
		OwnMode:       r.has(at + ".mode"),
	}
	if pool.OwnMode {
		pool.Shadow = f.Mode == shadowMode
	}
	if r.empty[at+".adaptive"] {
		r.failf(at+".adaptive", "is empty; write {} to turn it on, or remove it")
	}
	if r.has(at + ".adaptive") {
		pool.AdaptiveMin = int64(min(f.Adaptive.Min, f.Requests))
		if f.Adaptive.Min == 0 || f.Adaptive.Min > f.Requests && r.has(at+".adaptive.min") {
			r.failf(at+".adaptive.min", "must be from 1 to the pool's %d requests", f.Requests)
		}
	}
	if pool.Decodes {
		for _, name := range encodingHeaders {
			p.registerHeader(headerName(name))
		}
	}
	p.Pools = append(p.Pools, pool)
}

func (p *Pool) setThresholds(r *reader, written map[string]percent) {
	at := "pools." + p.Name + ".thresholds"
	p.Thresholds = ledger.DefaultThresholds
	if !r.has(at) || r.empty[at] {
		// By default, the highest priority that can reach the pool may use all of it.
		for priority := range slices.Index(p.Possible[:], true) + 1 {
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
