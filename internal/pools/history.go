package pools

import (
	"context"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"plimsoll/internal/guard"
	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
)

const (
	historySeconds = 15 * 60
	summarySeconds = 5
	// shedsKept is for each priority, so that a flood of one does not hide the others.
	shedsKept      = 4
	tenantsKept    = 5
	tenantListLife = 500 * time.Millisecond
)

// Second is one second of a pool. Its fields are 32 bits wide to save memory, since each pool keeps historySeconds of them.
type Second struct {
	Admitted, Shed uint32
	// Shadowed counts the requests that only shadow mode admitted at once. They are in Admitted too.
	Shadowed uint32
	// These are the parts of Shed and Shadowed whose bodies could never fit.
	ShedTooLarge, ShadowedTooLarge uint32
	PeakSlots, SlotLimit           uint32
	PeakBytes, ByteLimit           float32
}

// Shed is a refusal, with its time and the pool's policy at that time.
type Shed struct {
	ledger.Shed
	At     time.Time
	Policy *policy.Pool
}

// Detail is all that the status page shows of a pool.
type Detail struct {
	Status
	History []Second // the oldest first
	Sheds   []Shed   // the newest first

	pool *pool
}

// history is a pool's recent past.
type history struct {
	// These are guarded by the Set's lock. A Second never changes once it has been added, so readers may share the slice.
	seconds []Second
	totals  Second          // the counts since the start, as of the last second; they wrap around
	logged  ledger.Refusals // the totals at the last log line

	tenants atomic.Pointer[tenantList]

	mu sync.Mutex
	// There is a ring for each priority, and a last one for bodies that are too large, so that those cannot hide a shortage.
	sheds [ledger.NumPriorities + 1][shedsKept]Shed
	next  [ledger.NumPriorities + 1]int
}

type tenantList struct {
	heaviest []ledger.TenantUse
	at       time.Time
}

// Tenants lists the heaviest. That means a look at every tenant, so callers share each list for a while.
func (d *Detail) Tenants() []ledger.TenantUse {
	list := d.pool.tenants.Load()
	if list == nil || time.Since(list.at) > tenantListLife {
		list = &tenantList{d.pool.ledger.Heaviest(tenantsKept), time.Now()}
		d.pool.tenants.Store(list)
	}
	return list.heaviest
}

func (p *pool) onShed(s ledger.Shed) {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	ring := int(s.Priority)
	if s.Reason == ledger.TooLarge {
		ring = ledger.NumPriorities
	}
	p.sheds[ring][p.next[ring]] = Shed{s, now, p.policy.Load()}
	p.next[ring] = (p.next[ring] + 1) % shedsKept
}

func (h *history) recentSheds() (recent []Shed) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for p := range h.sheds {
		for _, s := range h.sheds[p] {
			if time.Since(s.At) < historySeconds*time.Second {
				recent = append(recent, s)
			}
		}
	}
	slices.SortFunc(recent, func(a, b Shed) int { return b.At.Compare(a.At) })
	return recent
}

// Details is Statuses with each pool's recent past.
func (s *Set) Details() iter.Seq[*Detail] {
	return eachPool(s, func(p *pool) *Detail { return &Detail{p.status(), p.seconds, p.recentSheds(), p} })
}

// Record keeps the pools' histories, and logs a summary of any shedding, until ctx ends.
func (s *Set) Record(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for tick := 1; ; tick++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// A log that blocks must not hold the lock.
		for _, summary := range s.recordSecond(tick%summarySeconds == 0) {
			if summary != nil {
				s.log.LogAttrs(ctx, slog.LevelWarn, "shedding", summary...)
			}
		}
	}
}

func (s *Set) recordSecond(summarize bool) (summaries [][]slog.Attr) {
	defer guard.Recover()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forgetEmptyLocked()
	for _, p := range s.shownLocked() {
		snapshot := p.ledger.Snapshot()
		p.record(&snapshot)
		if summarize {
			summaries = append(summaries, p.summary(&snapshot))
		}
	}
	return summaries
}

func (p *pool) record(now *ledger.Snapshot) {
	was, is := p.totals, Second{
		Admitted: uint32(now.Wait.Count()), Shed: uint32(now.Shed.Total()), Shadowed: uint32(now.Shadowed.Total()),
		ShedTooLarge: uint32(now.Shed.Because(ledger.TooLarge)), ShadowedTooLarge: uint32(now.Shadowed.Because(ledger.TooLarge)),
	}
	peak, limit := p.ledger.TakePeak(), now.Settings.Limit
	p.seconds = append(p.seconds[max(len(p.seconds)-historySeconds+1, 0):], Second{
		Admitted: is.Admitted - was.Admitted, Shed: is.Shed - was.Shed, Shadowed: is.Shadowed - was.Shadowed,
		ShedTooLarge: is.ShedTooLarge - was.ShedTooLarge, ShadowedTooLarge: is.ShadowedTooLarge - was.ShadowedTooLarge,
		PeakSlots: uint32(peak.Requests), SlotLimit: uint32(limit.Requests), PeakBytes: float32(peak.Bytes), ByteLimit: float32(limit.Bytes),
	})
	p.totals = is
}

// summary gives the attributes of a log line on what has been shed since the last summary, or nil if nothing has.
func (p *pool) summary(now *ledger.Snapshot) []slog.Attr {
	var byPriority [ledger.NumPriorities]uint64
	var byReason [ledger.NumReasons]uint64
	for priority := range p.logged {
		for reason := range p.logged[priority] {
			for resource, before := range p.logged[priority][reason] {
				total := now.Shed[priority][reason][resource] + now.Shadowed[priority][reason][resource]
				byPriority[priority] += total - before
				byReason[reason] += total - before
				p.logged[priority][reason][resource] = total
			}
		}
	}
	priorities, reasons := nonZero[ledger.Priority](byPriority[:]), nonZero[ledger.Reason](byReason[:])
	if priorities == nil {
		return nil
	}
	return []slog.Attr{
		slog.String("pool", p.policy.Load().Name), slog.Bool("shadow", now.Settings.Shadow), slog.Int("seconds", summarySeconds),
		slog.GroupAttrs("priority", priorities...), slog.GroupAttrs("reason", reasons...),
		slog.Int64("in_flight", now.Used.Requests), slog.Int64("limit", now.Settings.Limit.Requests), slog.Int("queued", now.Queued),
	}
}

func nonZero[Name interface {
	~uint8
	String() string
}](counts []uint64) (attrs []slog.Attr) {
	for i, n := range counts {
		if n > 0 {
			attrs = append(attrs, slog.Uint64(Name(i).String(), n))
		}
	}
	return attrs
}
