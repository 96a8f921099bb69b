package server

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"plimsoll/internal/policy"
	"plimsoll/internal/pools"
)

// The file is read rather than watched, which sees an editor, a rename, a link and a
// ConfigMap swap alike. A change counts once it has stood for settledPolls.
const (
	pollInterval = 250 * time.Millisecond
	settledPolls = 3
)

// policyFile keeps the policy in force in step with its file.
type policyFile struct {
	path  string // empty for the default policy
	log   *slog.Logger
	tried reading
}

type reading struct {
	text []byte
	err  error
}

func (r reading) same(other reading) bool {
	return bytes.Equal(r.text, other.text) && (r.err == nil) == (other.err == nil)
}

func (f *policyFile) read() (r reading) {
	r.text, r.err = policy.Read(f.path)
	return r
}

func (f *policyFile) load() (*policy.Policy, error) {
	if f.path == "" {
		return policy.Default(), nil
	}
	return f.parse(f.read())
}

func (f *policyFile) parse(r reading) (*policy.Policy, error) {
	if f.tried = r; r.err != nil {
		return nil, r.err
	}
	return policy.Parse(f.path, r.text)
}

func (f *policyFile) watch(ctx context.Context, set *pools.Set, hangups <-chan os.Signal) {
	// A pipe can be read only once.
	if info, err := os.Stat(f.path); f.path == "" || err == nil && !info.Mode().IsRegular() {
		return
	}
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	last, steady := f.tried, 0
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			last, steady = f.read(), 0
			f.reload(set, last)
		case <-ticker.C:
			if now := f.read(); !now.same(last) {
				last, steady = now, 0
			} else if steady++; steady == settledPolls && !now.same(f.tried) {
				f.reload(set, now)
			}
		}
	}
}

func (f *policyFile) reload(set *pools.Set, r reading) {
	p, err := f.parse(r)
	if err == nil && p.Blank {
		// Far more often a write gone wrong than a wish for the defaults.
		err = fmt.Errorf("%s is empty; write {} for the defaults", f.path)
	}
	if err != nil {
		set.FailReload(err)
		f.log.Error("policy not reloaded; the old one stays in force", "error", err)
		return
	}
	set.Reload(p)
	f.log.Info("policy reloaded", "shadow", p.Shadow)
	logPolicy(f.log, p)
}

func logPolicy(log *slog.Logger, p *policy.Policy) {
	for _, pool := range p.Pools {
		var shares []slog.Attr
		for _, s := range pool.Shares() {
			shares = append(shares, slog.String(s.Priority.String(), fmt.Sprint(s.Ceiling.Requests, "/", policy.Size(s.Ceiling.Bytes).Rounded())))
		}
		log.Info("pool", "name", pool.Name, "requests", pool.Limit.Requests, "bytes", policy.Size(pool.Limit.Bytes).String(), slog.GroupAttrs("usable", shares...))
	}
	for _, warning := range p.Warnings() {
		log.Warn(warning)
	}
}
