package server

import (
	"log/slog"
	"slices"
	"strings"

	"plimsoll/internal/policy"
)

// warnOfNewRequirements logs what a reloaded policy needs of Envoy's configuration that the old one did not.
func (o Options) warnOfNewRequirements(old, p *policy.Policy, log *slog.Logger) {
	if wait := p.LongestWait(); wait > old.LongestWait() && o.MaxWait == 0 {
		log.Warn("the policy waits longer than it did, and Envoy's message_timeout must be longer still; run extproc check", "wait", wait)
	}
	if old.Shadow && !p.Shadow || p.WatchBodies && !old.WatchBodies {
		log.Warn("the policy now enforces or watches bodies, and Envoy's windows and routes must suit that; run extproc check")
	}
	before := old.Reads.Names()
	added := slices.DeleteFunc(p.Reads.Names(), func(name string) bool { return slices.Contains(before, name) })
	if len(added) > 0 {
		log.Warn("the policy reads more than it did, and Envoy must forward it; run extproc check", "reads", strings.Join(added, ", "))
	}
}
