package module

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/internal/exchange"
	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
)

// The end-to-end tests run the module in Envoy, where the race detector cannot follow it and
// nothing can count its allocations. So these have a stand-in for a request with no body.
type standIn struct {
	Filter
	hooks   Hooks
	woken   chan struct{}
	resumed bool
	reply   *exchange.Reply
}

var (
	requestHeaders = [][2][]byte{{[]byte(":method"), []byte("GET")}, {[]byte(":path"), []byte("/a/b?c")}, {[]byte("cookie"), []byte("a=b")}}
	status, ok     = []byte(":status"), []byte("200")
)

func (e *standIn) RequestHeaders(each func(name, value []byte)) {
	for _, h := range requestHeaders {
		each(h[0], h[1])
	}
}

func (e *standIn) ResponseHeaders(each func(name, value []byte)) { each(status, ok) }
func (e *standIn) Subscribe(h Hooks)                             { e.hooks = h }
func (e *standIn) PauseForgotten() bool                          { return false }
func (e *standIn) SetLogEntry(exchange.LogEntry, bool)           {}
func (e *standIn) NewScheduler() Scheduler                       { return e }
func (e *standIn) Resume()                                       { e.resumed = true }
func (e *standIn) Reply(r *exchange.Reply)                       { e.reply = r }
func (e *standIn) Delete()                                       {}

func (e *standIn) Commit() {
	select {
	case e.woken <- struct{}{}:
	default:
	}
}

// serve takes one request through its hooks. An impatient client leaves rather than wait.
func (e *standIn) serve(s *Stream, c *Config, patient bool) (served bool) {
	e.resumed, e.reply = false, nil
	served = s.RequestHeaders(c, e, true) == Continue
	for !served && e.reply == nil && patient {
		<-e.woken
		s.Scheduled()
		served = e.resumed
	}
	if served && e.hooks&ResponseHook != 0 {
		s.ResponseHeaders(true)
	}
	if e.hooks&LifecycleHooks != 0 {
		s.Destroy()
	}
	return served
}

func newConfig(t *testing.T, p *Process, text string) *Config {
	c, err := p.NewConfig("plimsoll", fmt.Appendf(nil, "policy: %q", text))
	require.NoError(t, err)
	return c
}

func TestOrdinaryRequestAllocatesOnlyItsPath(t *testing.T) {
	c := newConfig(t, &Process{Log: slog.New(slog.DiscardHandler)}, "{}")
	defer c.Destroy()
	e, s := &standIn{woken: make(chan struct{}, 1)}, &Stream{}
	require.True(t, e.serve(s, c, true))
	// The race detector has a sync.Pool drop a part of what it is given.
	least := 100.0
	for range 100 {
		least = min(least, testing.AllocsPerRun(1, func() { e.serve(s, c, true) }))
	}
	assert.InDelta(t, 1, least, 0)
}

func TestWorkersLoseNoWakeAndLeaveNothingHeldWhileConfigsComeAndGo(t *testing.T) {
	p := &Process{Log: slog.New(slog.DiscardHandler)}
	limited := func(n int) string {
		return fmt.Sprintf("pools: {default: {requests: %d, linger: 0s, queue: {wait: 30m}}}", n)
	}
	first := newConfig(t, p, limited(1))
	var workers sync.WaitGroup
	for seed := range uint64(4) {
		workers.Go(func() {
			random, e, s := rand.New(rand.NewPCG(seed, 0)), &standIn{woken: make(chan struct{}, 1)}, &Stream{}
			for range 20 {
				c := newConfig(t, p, limited(1+random.IntN(2)))
				for range 200 {
					patient := random.IntN(4) > 0
					assert.True(t, e.serve(s, c, patient) || !patient)
				}
				c.Destroy()
			}
		})
	}
	workers.Wait()
	p.Wait()
	status := slices.Collect(first.limiter.Pools.Statuses())[0]
	assert.Equal(t, ledger.Amount{}, status.Used)
	assert.Zero(t, status.Queued+first.limiter.Open())
	assert.EqualValues(t, 1, status.Settings.Limit.Requests, "the policy of the one that is left")
	first.Destroy()
	p.Wait()
	assert.Empty(t, p.limiters)
}

func TestClaimsAreFoundInJSON(t *testing.T) {
	const token = `{"s": "a\u00e9", "n": 12.50, "big": 1e3, "b": true, "o": {"x": "y"}, "a.b": "whole", "list": ["a"], "nil": null}`
	for claim, want := range map[string]string{
		"s": "aé", "n": "12.5", "big": "1000", "b": "true", "o.x": "y", "a.b": "whole", "o": "", "list": "", "nil": "", "s.x": "", "none": "",
	} {
		p, err := policy.Parse("", fmt.Appendf(nil, "tenant: {claim: %q}", claim))
		require.NoError(t, err)
		var r policy.Request
		policy.CopyClaims(p, &r, jsonValue(token))
		assert.Equal(t, want, p.Classify(&r).Tenant.Name, claim)
	}
}
