package main

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"plimsoll/test/rig"
)

// A shape is how a request goes over the wire.
type shape uint8

const (
	bodiless shape = iota
	declared
	undeclared
	stalled // declares a body and sends half
	webSocket
	unary
	clientStream
	chat
)

// A kind is one sort of request.
type kind struct {
	share     int // of a thousand
	pool      string
	path      string
	shape     shape
	size      int           // of the body, at most
	hold      time.Duration // in the service, at most
	oversized bool
}

const ms = time.Millisecond

// Most requests are cheap. The rest are enough to make the small pools queue and shed.
var kinds = []kind{
	{share: 770, pool: "default", path: "/"},
	{share: 30, pool: "default", path: "/", shape: declared, size: kib},
	{share: 30, path: "/exempt"},
	{share: 50, pool: "small", path: "/small", hold: 80 * ms},
	{share: 5, pool: "small", path: earlyPath, hold: 40 * ms},
	{share: 3, pool: "small", path: "/small", shape: webSocket, hold: 40 * ms},
	{share: 10, pool: "uploads", path: "/uploads", shape: declared, size: maxBody, hold: 200 * ms},
	{share: 3, pool: "uploads", path: "/uploads/scaled", shape: declared, size: 8 * kib, hold: 100 * ms},
	{share: 4, pool: "uploads", path: "/uploads", shape: undeclared, size: maxBody, hold: 100 * ms},
	{share: 5, pool: "uploads", path: "/uploads/grow", shape: undeclared, size: maxBody, hold: 100 * ms},
	{share: 1, pool: "uploads", path: "/uploads", shape: declared, size: kib, oversized: true},
	{share: 1, pool: "uploads", path: "/uploads/grow", shape: undeclared, size: kib, oversized: true},
	{share: 1, pool: "default", path: "/", shape: undeclared, size: kib, oversized: true},
	{share: 12, pool: "rpc", path: rig.Unary, shape: unary, size: 40 * kib, hold: 100 * ms},
	{share: 1, pool: "rpc", path: rig.Unary, shape: unary, size: kib, oversized: true},
	{share: 3, pool: "rpc", path: rig.Collect, shape: clientStream, size: 48 * kib, hold: 60 * ms},
	{share: 3, pool: "rpc", path: rig.Chat, shape: chat, size: 12 * kib, hold: 60 * ms},
	{share: 35, pool: "adaptive", path: "/adaptive", hold: 120 * ms},
	{share: 3, pool: "adaptive", path: "/adaptive", shape: declared, size: 4 * kib, hold: 120 * ms},
	{share: 25, pool: "shared", path: "/shared", hold: 80 * ms},
	{share: 5, pool: "shared", path: "/shared", shape: declared, size: 48 * kib, hold: 120 * ms},
}

// Only critical requests can fill a pool, so there are many.
var priorities = []string{"critical", "critical", "critical", "high", "normal", "", "low", "best-effort"}

// draw makes up a request. One that is dropped before Envoy has asked about it has no
// outcome, so in a calm stretch a client leaves only once it is known to have been seen.
func draw(r *rand.Rand, calm bool) *exchange {
	i := 0
	for n := r.IntN(1000); n >= kinds[i].share; i++ {
		n -= kinds[i].share
	}
	x := &exchange{kind: kinds[i], http2: r.IntN(4) == 0, priority: priorities[r.IntN(len(priorities))]}
	x.size, x.hold = 1+r.IntN(x.size+1)*99/100, time.Duration(r.Int64N(int64(x.hold)+1))
	if x.oversized {
		x.size += maxBody
	}
	// A few tenants are busy, and the rest never return.
	x.tenant = "t" + strconv.Itoa(r.IntN(4))
	if r.IntN(4) == 0 {
		x.tenant += strconv.Itoa(r.Int())
	}
	// Each of the four mishaps below befalls one request in odds.
	odds, soon := 20, time.Duration(1+r.IntN(100))*ms
	if x.hold == 0 {
		odds = 400
	}
	switch r.IntN(odds) {
	case 0:
		x.leaves = true
	case 1:
		x.resets = true
	case 2:
		x.deadline = soon
	case 3:
		if !calm {
			x.patience = soon
		}
	}
	return x
}

// offer sends requests at a rate until ctx ends, and waits for them.
func (c *clients) offer(ctx context.Context, r *rand.Rand, rate float64, calm bool) {
	var running sync.WaitGroup
	defer running.Wait()
	room := make(chan struct{}, 400)
	// Sending in bursts costs less, and fills the queues.
	for due, last := 0.0, time.Now(); sleep(ctx, 20*ms); {
		now := time.Now()
		due, last = min(due+rate*now.Sub(last).Seconds(), rate+1), now
		for ; due >= 1; due-- {
			room <- struct{}{}
			x := draw(r, calm)
			running.Go(func() {
				c.send(context.Background(), x)
				<-room
			})
		}
	}
}

// hang sends a request that stays in the service until it is refused or ctx ends.
func (c *clients) hang(ctx context.Context, k kind, arrived func()) {
	request, leave := context.WithCancel(context.Background())
	defer leave()
	c.send(request, &exchange{kind: k, hangs: true, http2: true, priority: "critical", arrived: func() {
		context.AfterFunc(ctx, leave)
		arrived()
	}})
}

// stall keeps one stalled upload in a pool that is short of bytes.
func (c *clients) stall(ctx context.Context) {
	for sleep(ctx, 50*ms) {
		c.hang(ctx, kind{pool: "uploads", path: "/uploads", shape: stalled, size: 16 * kib}, func() {})
	}
}

// quit has clients leave a queue, in a pool of their own whose gauge shows when they are in it.
func (c *clients) quit(ctx context.Context, admin *rig.Server) {
	await := func(ctx context.Context, waiters float64) {
		for sleep(ctx, 50*ms) {
			if n, err := admin.Metric("plimsoll_queued_requests", "pool=single"); err == nil && n == waiters {
				return
			}
		}
	}
	single := kind{path: "/single"}
	for sleep(ctx, time.Second) {
		await(ctx, 0)
		round, end := context.WithCancel(context.Background())
		held, hold := context.WithCancel(round)
		var both sync.WaitGroup
		both.Go(func() { defer end(); c.hang(round, single, hold) })
		<-held.Done()
		both.Go(func() { defer end(); c.send(round, &exchange{kind: single, http2: true}) })
		await(round, 1)
		end()
		both.Wait()
	}
}
