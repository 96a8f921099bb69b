package ledger

import (
	"sync"
	"time"

	"plimsoll/internal/guard"
)

// A Clock measures time from a fixed moment. Pools and their callers share one.
type Clock struct{ epoch time.Time }

// NewClock starts at zero.
func NewClock() Clock { return Clock{time.Now()} }

// Now is the time since the clock was made.
func (c Clock) Now() time.Duration { return time.Since(c.epoch) }

// Pool is a Book and its Stats, under a lock. It is safe for concurrent use.
type Pool struct {
	// OnShed, if set before the first request, hears of each refusal. It runs
	// outside the lock, on some request's goroutine, and must not block.
	OnShed func(Shed)

	clock     Clock
	shortages chan struct{}

	mu    sync.Mutex
	now   time.Duration
	book  *Book
	stats Stats
	// timer calls the Book's Tick at timerAt, which is 0 if it is not running.
	timer   *time.Timer
	timerAt time.Duration
}

// NewPool makes an empty pool.
func NewPool(s Settings, clock Clock) *Pool {
	p := &Pool{clock: clock, shortages: make(chan struct{}, 1)}
	p.book = NewBook(s, &p.stats)
	return p
}

// Configure changes the settings, and evicts nobody.
func (p *Pool) Configure(s Settings) {
	now := p.lock(p.clock.Now())
	defer p.unlock()
	p.book.Configure(s, now)
}

// Drain sheds the newcomers that wait, now and from now on. With all, it does the same
// to requests in flight that wait for bytes.
func (p *Pool) Drain(all bool) {
	now := p.lock(p.clock.Now())
	defer p.unlock()
	p.book.Drain(all, now)
}

// Read gives the adaptive limit its measurements.
func (p *Pool) Read() Reading {
	now := p.lock(p.clock.Now())
	defer p.unlock()
	return p.stats.Read(now)
}

// Observed copies what the pool has seen, for advise.
func (p *Pool) Observed() Observed {
	now := p.lock(p.clock.Now())
	defer p.unlock()
	return p.stats.Observed(now)
}

// Shortages has a value whenever a request has lacked room since it was last read.
func (p *Pool) Shortages() <-chan struct{} { return p.shortages }

// TakeDemand returns the demand and resets its peaks, so it suits only one reader.
func (p *Pool) TakeDemand() Demand {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats.TakeDemand(p.book)
}

// TakePeak returns the most that was held at once since its last call.
func (p *Pool) TakePeak() Amount {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats.TakePeak()
}

// Heaviest lists up to n tenants. It looks at every one, and lets requests have the lock as it goes.
func (p *Pool) Heaviest(n int) []TenantUse {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.book.Heaviest(n, func() {
		p.mu.Unlock()
		defer p.mu.Lock()
		time.Sleep(time.Microsecond) // or this goroutine would have the lock again before a waiter had woken
	})
}

// MaxBytes is the most that one request could ever hold.
func (p *Pool) MaxBytes() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.book.settings.Max.Bytes
}

// Empty reports that nothing is held and nobody waits.
func (p *Pool) Empty() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.book.used == Amount{} && p.book.queue.empty()
}

// Utilization is the percentage in use of the fuller resource.
func (p *Pool) Utilization() float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.book.Utilization()
}

// Snapshot copies the pool's state.
func (p *Pool) Snapshot() Snapshot {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats.Snapshot(p.book)
}

// lock takes the lock and returns the time to use. Callers read the clock before they get the lock, so their times
// may arrive out of order, and the Book must never see time go back. Each caller defers its unlock, so that a panic
// fails only its own request.
func (p *Pool) lock(now time.Duration) time.Duration {
	p.mu.Lock()
	p.now = max(p.now, now)
	return p.now
}

// usualWakers is how many requests one call can wake without an allocation.
const usualWakers = 4

// unlock releases the lock, and then wakes the requests that the Book has decided on and reports its sheds. It also
// sets the timer for the Book's next Tick.
func (p *Pool) unlock() {
	b := p.book
	if due := b.Due(); due != 0 && (p.timerAt == 0 || due < p.timerAt) {
		p.setTimerLocked(due)
	}
	if len(b.Decided) == 0 && len(b.Sheds) == 0 && len(b.Evicted) == 0 {
		p.mu.Unlock()
		return
	}
	wakers := make([]Waker, 0, usualWakers)
	for _, e := range b.Decided {
		if e.asleep && !e.Waiting() {
			e.asleep, wakers = false, append(wakers, e.Waker)
		}
	}
	for _, e := range b.Evicted {
		wakers = append(wakers, e.Waker)
	}
	clear(b.Decided)
	sheds := b.Sheds
	b.Decided, b.Sheds, b.Evicted = b.Decided[:0], nil, nil
	p.mu.Unlock()
	for _, w := range wakers {
		if w != nil {
			w.Wake()
		}
	}
	if p.OnShed != nil {
		for _, s := range sheds {
			p.OnShed(s)
		}
	}
}

func (p *Pool) setTimerLocked(at time.Duration) {
	p.timerAt = at
	if p.timer == nil {
		p.timer = time.AfterFunc(at-p.now, p.tick)
	} else {
		p.timer.Reset(at - p.now)
	}
}

func (p *Pool) tick() {
	defer guard.Recover()
	now := p.lock(p.clock.Now())
	defer p.unlock()
	p.timerAt = 0
	p.book.Tick(now)
}
