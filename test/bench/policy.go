package main

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"time"

	"plimsoll/test/rig"
)

var rules = flag.Int("rules", 200, "the rules in the rich policy")

const plainPolicy = "pools: {default: {requests: 1000000}}\n"

// richPolicy has rules of every kind.
func richPolicy() string {
	var b strings.Builder
	b.WriteString(plainPolicy + "priority: {header: x-priority}\ntenant: {header: x-tenant, weights: {tenant-7: 2}}\nrules:\n")
	for i := range *rules {
		fmt.Fprintf(&b, "- {priority: low, match: {"+[]string{
			"path: /catalogue/item%d",
			"prefix: /catalogue/group%d",
			"prefix: /catalogue/group%d, method: [GET, HEAD]",
			"regex: '/api/v[0-9]+/thing%d/[^/]+'",
			"host: shop%d.example",
			"headers: {x-client: app%d}",
		}[i%6]+"}}\n", i)
	}
	return b.String()
}

// varied sends for each tenant in turn, to paths that match a rule and paths that do not.
func varied() load {
	return wrk{connections: 64, script: fmt.Sprintf(`
local made, n = {}, 0
function init()
  local paths = {"/catalogue/item%%d", "/catalogue/group%%d/kettles?colour=red", "/api/v2/thing%%d/42", "/elsewhere/%%d"}
  for i = 1, %d do
    wrk.headers["X-Tenant"] = "tenant-" .. i
    made[i] = wrk.format("GET", string.format(paths[i %% 4 + 1], i * 7 %% (%d + 1)))
  end
end
function request()
  n = n %% #made + 1
  return made[n]
end`, *held, *rules)}.load
}

func cpuRichPolicy(holding bool) func(table) error {
	return func(out table) error {
		return withService(func(service *rig.Service) error {
			c := contest{
				service:    service.Addr,
				edits:      []rig.Edit{everyHeader},
				contenders: []contender{plimsoll("plain", plainPolicy, varied()), plimsoll("rich", richPolicy(), varied())},
			}
			if holding {
				c.prepare = func(ctx context.Context, envoy *rig.Envoy) error {
					return hold(ctx, envoy, service.NewGate(rig.BeforeHeaders))
				}
			}
			return compareCPU(out, c)
		})
	}
}

func withService(use func(*rig.Service) error) error {
	service, err := rig.StartService(rig.ServiceOptions{})
	if err != nil {
		return err
	}
	defer service.Stop()
	return use(service)
}

func tenants(out table) error {
	stack, err := rig.StartStack(rig.StackOptions{
		Service: rig.ServiceOptions{Workers: 16, ServiceTime: 20 * time.Millisecond},
		Server:  &rig.ServerOptions{Policy: "tenant: {header: x-tenant}\npools: {default: {requests: 18}}"},
		Envoy:   rig.EnvoyOptions{Edits: []rig.Edit{everyHeader}},
	})
	if err != nil {
		return err
	}
	defer stack.Stop() //nolint:errcheck // only the race detector makes it fail
	outcomes, err := rig.Load{Addr: stack.Envoy.Addr, Duration: 10 * time.Second, Deadline: time.Second, Classes: []rig.Class{
		{Name: "noisy", Rate: 3000, Headers: map[string]string{"X-Tenant": "noisy"}},
		{Name: "quiet", Rate: 150, Headers: map[string]string{"X-Tenant": "quiet"}},
	}}.Run(context.Background())
	for _, o := range outcomes {
		out.rowf("%s\t%d served a second\t%.1f%%\tp99 %v", o.Name, o.Served/10, 100*float64(o.Served)/float64(o.Sent), o.Percentile(99).Round(time.Millisecond))
	}
	return err
}
