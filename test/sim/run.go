package sim

import (
	"cmp"
	"time"

	"plimsoll/internal/adaptive"
	"plimsoll/internal/advise"
	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
)

// trip is the time that a slot is held outside the service.
const trip = 300 * time.Microsecond

// A Run is a Case played against the real ledger, on a simulated clock.
type Run struct {
	*Case
	clock   clock
	service *service
	result  Result

	pool    *policy.Pool
	book    *ledger.Book
	stats   ledger.Stats
	limiter *adaptive.Limiter // nil if the limit is fixed
}

// A try is one request of a client's.
type try struct {
	client
	run   *Run
	route *Route
	tries int // before this one
	entry ledger.Entry
	job   *job
	// judged is true once it has been admitted or shed, and over once its client has done with it.
	judged, over bool
}

// Start readies a run behind a pool.
func (c *Case) Start(pool *policy.Pool) *Run {
	r := &Run{Case: c}
	r.service, r.book = newService(c, &r.clock), ledger.NewBook(ledger.Settings{}, &r.stats)
	r.Follow(pool)
	r.tick()
	r.arrive(c.clients())
	return r
}

// Run plays the whole case behind a pool.
func (c *Case) Run(pool *policy.Pool) Result { return c.Start(pool).Until(c.Length) }

// Follow is a reload.
func (r *Run) Follow(pool *policy.Pool) {
	switch r.pool = pool; {
	case pool.AdaptiveMin == 0:
		r.limiter = nil
		r.book.Configure(pool.Settings(pool.Limit), r.clock.now)
	case r.limiter == nil:
		r.limiter = adaptive.New(pool.AdaptiveMin, pool.Limit.Requests)
	default:
		r.limiter.SetRange(pool.AdaptiveMin, pool.Limit.Requests)
	}
}

// Until plays on, and says what has happened since the start.
func (r *Run) Until(then time.Duration) Result {
	r.clock.runUntil(then, func() {
		for ; len(r.book.Decided) > 0; r.book.Decided = r.book.Decided[1:] {
			r.book.Decided[0].Waker.Wake()
		}
		r.book.Sheds = r.book.Sheds[:0]
	})
	r.result.to = then
	return r.result
}

// Observation is what the pool would tell advise now.
func (r *Run) Observation() advise.Observation {
	seen := advise.NewSeen(r.stats.Observed(r.clock.now), new(r.stats.Snapshot(r.book).Counts))
	return advise.Observation{Pools: map[string]advise.Seen{r.pool.Name: seen}}
}

func (r *Run) tick() {
	now, slots := r.clock.now, r.pool.Limit.Requests
	if r.limiter != nil {
		settings := r.limiter.Step(new(r.stats.Read(now)), now, func(n int64) ledger.Settings {
			return r.pool.Settings(ledger.Amount{Requests: n, Bytes: r.pool.Limit.Bytes})
		})
		r.book.Configure(settings, now)
		slots = settings.Limit.Requests
	}
	if due := r.book.Due(); due != 0 && due <= now {
		r.book.Tick(now)
	}
	r.result.limits = append(r.result.limits, limitAt{now, slots})
	r.clock.after(adaptive.Interval, r.tick)
}

func (r *Run) arrive(clients []client) {
	if len(clients) > 0 {
		r.clock.after(clients[0].at-r.clock.now, func() {
			r.send(clients[0], 0)
			r.arrive(clients[1:])
		})
	}
}

func (r *Run) send(c client, tries int) {
	t := &try{client: c, run: r, route: &r.Routes[c.route], tries: tries}
	t.entry.Request = ledger.Request{Priority: t.route.Priority, Path: t.route.Path, Waker: t}
	if deadline := cmp.Or(t.route.Deadline, r.Deadline); deadline > 0 {
		r.clock.after(t.route.Upload+deadline, t.leave)
	}
	if r.book.Admit(&t.entry, r.clock.now); t.entry.Waiting() {
		r.clock.after(r.pool.QueueWait, func() { r.book.Expire(&t.entry, r.clock.now) })
	} else {
		t.Wake()
	}
}

// Wake acts on the ledger's verdict, once.
func (t *try) Wake() {
	r := t.run
	if t.judged || t.over {
		return
	}
	switch t.judged = true; {
	case t.entry.Err != nil:
		t.end(shed)
	case t.route.Upload > 0:
		r.book.SetProgress(&t.entry, ledger.Uploading, r.clock.now)
		r.clock.after(t.route.Upload, func() {
			r.book.SetProgress(&t.entry, ledger.Delivered, r.clock.now)
			t.deliver()
		})
	default:
		t.deliver()
	}
}

func (t *try) deliver() {
	if r := t.run; !t.over {
		t.job = r.service.take(t.route, t.work, func(ok bool) { r.clock.after(trip, func() { t.answer(ok) }) })
	}
}

func (t *try) answer(ok bool) {
	switch r := t.run; {
	case t.over:
	case ok:
		r.book.SetProgress(&t.entry, ledger.Answered, r.clock.now)
		r.clock.after(t.route.Stream, func() { r.book.Release(&t.entry, r.clock.now) })
		t.end(served)
	default:
		r.book.SetProgress(&t.entry, ledger.Failed, r.clock.now)
		r.book.Release(&t.entry, r.clock.now)
		t.end(failed)
	}
}

func (t *try) leave() {
	if t.over {
		return
	}
	if t.run.book.Abandon(&t.entry, t.run.clock.now); t.job != nil {
		t.job.abandon()
	}
	t.end(late)
}

func (t *try) end(o outcome) {
	r := t.run
	if t.over = true; o != served && t.tries < r.Retries {
		r.clock.after(backoff(t.tries), func() { r.send(t.client, t.tries+1) })
		return
	}
	r.result.fates = append(r.result.fates, fate{t.client, r.clock.now, o})
}
