package module

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"plimsoll/internal/admin"
	"plimsoll/internal/controller"
	"plimsoll/internal/exchange"
	"plimsoll/internal/front"
	"plimsoll/internal/guard"
	"plimsoll/internal/moduleconf"
	"plimsoll/internal/policy"
)

// A limiter is the pools of one filter name, and their admin port.
type limiter struct {
	*controller.Controller
	name, version string
	log           *slog.Logger
	open          atomic.Int64
	replies       front.Replies[exchange.Refusal, exchange.Reply]
	noClaims      front.Occurrences
	// awaitShares returns once each pool that was shared at the start has a share, or has waited long enough for one.
	awaitShares func()

	// These are guarded by Process.mu.
	configs   []*Config // the oldest first
	settings  moduleconf.Settings
	stopAdmin func()
}

func startLimiter(name string, s moduleconf.Settings, p *Process) (l *limiter, err error) {
	l = &limiter{name: name, version: p.Version, log: p.Log.With("filter", name), settings: s}
	if l.Controller, err = controller.Start(sourceOf(s), controller.Options{Reloaded: l.warnOfNewRequirements}, l.log); err != nil {
		return nil, err
	}
	l.awaitShares = sync.OnceFunc(l.Pools.AwaitShares)
	l.startAdmin()
	return l, nil
}

func (l *limiter) warnOfNewRequirements(old, next *policy.Policy) {
	if old.Shadow && !next.Shadow || len(old.Reads.Claims) == 0 && len(next.Reads.Claims) > 0 {
		l.log.Warn("the policy now enforces or reads claims, and Envoy's windows and filters must suit that; run extproc check")
	}
}

// followConfigs puts in force the newest configuration that has served a request, since Envoy
// may yet reject one that has not. If none has, it takes the oldest.
func (l *limiter) followConfigs() {
	was, want := l.settings, l.configs[0].Settings
	for _, c := range slices.Backward(l.configs) {
		if c.served {
			want = c.Settings
			break
		}
	}
	l.settings = want
	if sourceOf(want) != sourceOf(was) {
		l.Follow(sourceOf(want))
	}
	if want.Admin != was.Admin {
		l.stopAdmin()
		l.startAdmin()
	}
}

// adminRetry is how often to try for an admin port that is taken.
const adminRetry = 250 * time.Millisecond

func (l *limiter) startAdmin() {
	address := l.settings.Admin
	l.stopAdmin = func() {}
	if address == "" {
		return
	}
	server := l.Admin(controller.Host{
		FrontEnd: l, Ready: func() bool { return true }, TLSFailed: func() bool { return false }, Version: l.version,
	})
	ctx, cancel := context.WithCancel(context.Background())
	l.stopAdmin = func() {
		cancel()
		server.Close()
	}
	go l.serveAdmin(ctx, server, address)
}

// serveAdmin keeps trying to listen, since after a hot restart the old Envoy has the port until it exits.
func (l *limiter) serveAdmin(ctx context.Context, server *admin.Server, address string) {
	defer guard.Recover()
	l.awaitShares()
	for warned := false; ctx.Err() == nil; time.Sleep(adminRetry) {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err == nil {
			l.log.Info("serving", "version", l.version, "admin", listener.Addr().String())
			err, warned = server.Serve(listener), false
		}
		if !warned && ctx.Err() == nil {
			l.log.Warn("the admin port cannot be had yet; requests are judged all the same", "error", err)
			warned = true
		}
	}
}

// Open implements exchange.FrontEnd.
func (l *limiter) Open() int { return int(l.open.Load()) }

var claimsNotCopied = exchange.Problem{
	Name:   "claims_not_copied",
	Advice: "The policy reads claims, and no filter copies them for the module. Add the set_filter_state filter that generate writes.",
}

// Problems implements exchange.FrontEnd.
func (l *limiter) Problems() []exchange.Problem {
	problem := claimsNotCopied
	problem.FirstSeen, problem.LastSeen = l.noClaims.Span()
	return []exchange.Problem{problem}
}

func (l *limiter) reportClaimsNotCopied() {
	if l.noClaims.Add() {
		l.log.Error("Envoy is misconfigured", "problem", claimsNotCopied.Name, "advice", claimsNotCopied.Advice)
	}
}
