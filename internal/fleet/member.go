// Package fleet shares a pool's limit among replicas, through Valkey or Redis.
//
// Each replica leases a share and admits requests from that share alone, so a request
// that fits never waits for the store. With every renewal a replica reports what it
// holds, which is the larger of its share and its use. The store grants only what no
// other replica holds. Capacity therefore moves in two steps: its holder takes a smaller
// share, and reports at a later renewal that its use has fallen to that share.
//
// The replicas decide what is fair (share.go), and the store keeps the total within the
// limit (lease.lua). A [Member] runs one pool's renewals, and handles the loss of the store.
package fleet

import (
	"crypto/rand"
	"log/slog"
	"slices"
	"sync"
	"time"

	"plimsoll/internal/guard"
	"plimsoll/internal/ledger"
)

const (
	// A lease is renewed at the normal interval, or at the fast one while the share is moving
	// or a request lacks room. A large fleet uses the time per replica multiplied by its
	// size instead, which bounds the rate of calls to the store.
	normalInterval, normalIntervalPerReplica = 100 * time.Millisecond, 2 * time.Millisecond
	fastInterval, fastIntervalPerReplica     = 20 * time.Millisecond, 500 * time.Microsecond
	maxInterval                              = time.Second // or a very large fleet's leases would expire between renewals
	callTimeout                              = time.Second

	// A replica that cannot renew cuts its share to the fallback share after shrinkTime.
	// That gives its requests time to finish before leaseTime, when the lease expires.
	// The others may then take its share, or raise their own to the fallback share.
	shrinkTime = 3 * time.Second
	leaseTime  = 5 * time.Second
	// sweepInterval is how often the store deletes expired leases and recomputes its sums.
	sweepInterval = 500 * time.Millisecond

	// A store that has had no call for maxSilence may have restarted and lost leases. It grants
	// nothing new for relearnTime, so that each replica can first report what it holds.
	// A large fleet calls less often, so it is allowed two normal intervals of silence.
	maxSilence, maxSilencePerReplica = 700 * time.Millisecond, 2 * normalIntervalPerReplica
	relearnTime                      = 1500 * time.Millisecond

	// A share counts as settled when it is within 1/toleranceDivisor of an even share of its target.
	// Spare capacity changes all the time, and following it exactly is not worth fast renewals.
	toleranceDivisor = 4
)

// Config is the part of a pool's policy that sharing needs.
type Config struct {
	Settings   ledger.Settings // for the whole fleet's limit
	Thresholds ledger.Thresholds
}

// Status is one replica's part in a shared pool.
type Status struct {
	Limit         ledger.Amount `json:"limit"` // the fleet's
	Replicas      int64         `json:"replicas"`
	Fallback      bool          `json:"fallback"`
	LeaseSeconds  float64       `json:"lease_age_seconds"` // since the last renewal, or the start
	Calls, Errors uint64        `json:"-"`
	Error         string        `json:"error,omitempty"` // of the last call
}

// Member owns one pool's limit on one replica.
type Member struct {
	store    *Store
	name, id string
	pool     *ledger.Pool
	log      *slog.Logger

	quit, done, settled chan struct{}

	mu           sync.Mutex
	config       Config
	view         fleetView
	share        quotas
	lastAnswered int64     // the number of the last call that the store answered; 0 for none yet
	renewed      time.Time // when that call was sent
	expiry       *time.Timer
	draining     bool // set by Drain
	stopped      bool // set by Leave
	status       Status
}

// Join takes charge of a pool's limit. Until the store answers, a pool that is already
// serving gets the fallback share, and a new pool gets nothing.
func Join(store *Store, name string, pool *ledger.Pool, config Config, serving bool, log *slog.Logger) *Member {
	m := &Member{
		store: store, name: name, id: rand.Text(), pool: pool, log: log.With("pool", name),
		quit: make(chan struct{}), done: make(chan struct{}), settled: make(chan struct{}),
		view:   fleetView{replicas: store.Replicas, limit: config.Settings.Max},
		config: config, renewed: time.Now(),
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if serving {
		m.share = m.fallbackLocked()
	}
	m.setShareLocked(m.share)
	m.expiry = time.AfterFunc(shrinkTime, m.expire)
	go m.run()
	return m
}

// Settled is closed once there is a share to start with, or no more time to wait for one.
func (m *Member) Settled() <-chan struct{} { return m.settled }

// SetConfig applies a reloaded policy. A lower limit takes effect at once. A higher one
// waits for the store, unless the replica is on its fallback share.
func (m *Member) SetConfig(config Config) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.config, m.view.limit = config, lower(m.view.limit, config.Settings.Max)
	if m.status.Fallback {
		m.view.limit = config.Settings.Max
		m.share = m.fallbackLocked()
	}
	m.setShareLocked(m.share.within(toQuotas(config.Settings.Limit, config.Settings.Ceilings)))
}

func lower(a, b ledger.Amount) ledger.Amount {
	return ledger.Amount{Requests: min(a.Requests, b.Requests), Bytes: min(a.Bytes, b.Bytes)}
}

// Drain hands back, from now on, whatever is not in use.
func (m *Member) Drain() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.draining = true
}

// Leave stops setting the pool's limit at once. The channel is closed when the store
// has been told, or could not be.
func (m *Member) Leave() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopped = true
	m.expiry.Stop()
	close(m.quit)
	return m.done
}

// Status copies the state.
func (m *Member) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.status
	s.Limit, s.Replicas, s.LeaseSeconds = m.view.limit, m.view.replicas, time.Since(m.renewed).Seconds()
	return s
}

func (m *Member) run() {
	defer close(m.done)
	settle := sync.OnceFunc(func() { close(m.settled) })
	defer settle()
	// The store cannot tell a new fleet from one whose leases it has lost, so the first grant may take relearnTime.
	defer time.AfterFunc(relearnTime+callTimeout, settle).Stop()
	for call := int64(1); ; call++ {
		moving, replicas := m.renew(call)
		if !moving {
			settle()
		}
		// A request that lacks room brings the next renewal forward, but only as far as soonest.
		soonest := min(max(fastInterval, time.Duration(replicas)*fastIntervalPerReplica), maxInterval)
		pause := min(max(normalInterval, time.Duration(replicas)*normalIntervalPerReplica), maxInterval)
		if moving {
			pause = soonest
		}
		next, began := time.After(pause), time.Now()
		select {
		case <-next:
		case <-m.pool.Shortages():
			time.Sleep(soonest - time.Since(began))
		case <-m.quit:
			m.renew(call + 1)
			return
		}
	}
}

// renew calls the store once, and applies its grant. It reports whether the share is
// still moving, in which case the next call should come soon.
func (m *Member) renew(call int64) (moving bool, replicas int64) {
	defer guard.Recover()
	request, demand := m.nextRequest(call)
	sent := time.Now()
	grant, view, err := m.store.renew(m.name, m.id, request)

	m.mu.Lock()
	defer m.mu.Unlock()
	m.status.Calls++
	if err != nil {
		m.failLocked(err)
		// The first call also connects, so it may just have been slow. Try once more before taking
		// the fallback share, which would pass the limit if the others hold all of it.
		if call == 1 {
			return true, m.view.replicas
		}
		if m.lastAnswered == 0 && !m.stopped {
			m.useFallbackLocked()
		}
	}
	// The lease runs from when the call was sent. If this process was frozen meanwhile, the grant is too old to use.
	if err != nil || m.stopped || time.Since(sent) >= shrinkTime {
		return false, m.view.replicas
	}
	if m.status.Error != "" {
		m.log.Info("the fleet's store is back")
	}
	if view.relearning {
		// The store may not have heard from everyone yet, so keep the more cautious figures. Otherwise
		// this replica could think itself alone, and take the whole limit if the store failed again.
		view.replicas, view.limit = max(view.replicas, m.view.replicas), lower(view.limit, m.view.limit)
	}
	m.lastAnswered, m.renewed, m.view, m.status.Fallback, m.status.Error = call, sent, view, false, ""
	m.view.limit = lower(view.limit, m.config.Settings.Max)
	m.expiry.Reset(shrinkTime - time.Since(sent))
	plan := m.view.divide(m.config.Thresholds, &demand, m.draining)
	m.setShareLocked(grant.within(plan.want))

	moving = view.relearning
	// The share is moving if it is well short of the entitlement, or if we hold much that must be handed back.
	for r := range ledger.NumResources {
		i := r * quotasPerResource
		tolerance := plan.total[i] / (toleranceDivisor * view.replicas)
		moving = moving || plan.entitled[i]-m.share[i] > tolerance || request.Held[i]-m.share[i] > tolerance
	}
	return moving, view.replicas
}

func (m *Member) nextRequest(call int64) (*leaseRequest, ledger.Demand) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// The ledger admits nothing past the share. So until the next grant, use cannot
	// exceed the larger of the share and the present use, which is what Held reports.
	demand := m.pool.TakeDemand()
	plan, most := m.view.divide(m.config.Thresholds, &demand, m.draining), m.config.Settings.Max
	request := &leaseRequest{
		Call: call, LastAnswered: m.lastAnswered, Limits: [2]int64{most.Requests, most.Bytes},
		Total: plan.total, Held: m.share.atLeast(demand.Used), Entitled: plan.entitled, Want: plan.want,
		Report: slices.Concat(plan.parts()...), Claim: plan.claim,
	}
	if m.stopped {
		request.Held, request.Entitled, request.Want, request.Claim = quotas{}.atLeast(demand.Used), quotas{}, quotas{}, noClaim
		// Requests that are still running keep the lease in the store until it expires.
		request.Report, request.Leaving = make([]int64, len(request.Report)), demand.Used == ledger.Amount{}
	}
	return request, demand
}

func (m *Member) failLocked(err error) {
	if m.status.Error == "" {
		m.log.Error("cannot reach the fleet's store", "error", err)
	}
	m.status.Errors++
	m.status.Error = err.Error()
}

func (m *Member) useFallbackLocked() {
	m.status.Fallback = true
	m.setShareLocked(m.fallbackLocked())
}

// expire moves a replica that cannot renew to its fallback share: down to it at shrinkTime,
// and up to it at leaseTime. It has its own timer, because run may be stuck in a call to the store.
func (m *Member) expire() {
	defer guard.Recover()
	m.mu.Lock()
	defer m.mu.Unlock()
	switch age := time.Since(m.renewed); {
	case m.stopped || age < shrinkTime:
	case age < leaseTime && m.lastAnswered > 0:
		m.setShareLocked(m.share.within(m.fallbackLocked()).atLeast(ledger.Amount{Requests: 1, Bytes: 1}))
		m.expiry.Reset(leaseTime - age)
	default:
		m.useFallbackLocked()
	}
}

// fallbackLocked returns the fallback share: an even part of the limit, and at least one slot.
func (m *Member) fallbackLocked() quotas {
	whole, n := m.view.limit, m.view.replicas
	even := ledger.Fixed(ledger.Amount{Requests: whole.Requests / n, Bytes: whole.Bytes / n}, m.config.Thresholds)
	return toQuotas(even.Limit, even.Ceilings)
}

func (m *Member) setShareLocked(share quotas) {
	m.share = share
	s := m.config.Settings
	s.Limit, s.Ceilings = share.limit(), share.ceilings()
	m.pool.Configure(s)
}
