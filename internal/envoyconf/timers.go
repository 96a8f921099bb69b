package envoyconf

import (
	"fmt"
	"time"

	"plimsoll/internal/policy"
)

// defaultStreamIdleTimeout is Envoy's.
const defaultStreamIdleTimeout = 5 * time.Minute

// judgeTimers looks for Envoy's timers that run while a request waits. A route's timeout is
// not one, since it starts only after admission. A route's timer replaces the manager's, and 0 turns it off.
func (inst *instance) judgeTimers(p *policy.Policy, r route, report *Report) {
	wait := p.LongestWait()
	judge := func(place, name string, limit time.Duration) {
		if limit > 0 && limit <= wait {
			report.add(place, Finding{shortTimeout, fmt.Sprintf("%s is %v, and a request may wait for %v", name, limit, wait),
				"Envoy ends the wait with its own error, which gives no reason or delay", "raise it to at least " + seconds(MessageTimeout(p))})
		}
	}
	judge(inst.place, "request_timeout", inst.manager.get("request_timeout").duration(0))
	if idle := r.action().get("idle_timeout"); idle.exists() {
		judge(r.place, "a route's idle_timeout", idle.duration(0))
	} else if idle := inst.manager.get("stream_idle_timeout"); idle.exists() || inst.chain != nil { // a control plane has its own default
		judge(inst.place, "stream_idle_timeout", idle.duration(defaultStreamIdleTimeout))
	}
	durations := r.action().get("max_stream_duration")
	if longest := durations.get("max_stream_duration"); longest.exists() {
		judge(r.place, "a route's max_stream_duration", longest.duration(0))
	} else {
		judge(inst.place, "max_stream_duration", inst.manager.get("common_http_protocol_options", "max_stream_duration").duration(0))
	}
	judge(r.place, "a route's grpc_timeout_header_max", durations.get("grpc_timeout_header_max").duration(0))
}
