package main

import (
	"flag"
	"fmt"
	"slices"
	"strings"

	"plimsoll/test/rig"
)

var rules = flag.Int("rules", 2000, "the rules in the rich policy")

const plainPolicy = "pools: {default: {requests: 1000000}}\n"

// richPolicy has rules of every kind, and no pools.
func richPolicy(rules int) string {
	var b strings.Builder
	b.WriteString("priority: {header: x-priority}\ntenant: {header: x-tenant, weights: {tenant-7: 2}}\nrules:\n")
	for i := range rules {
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

func cpuRichPolicy(out table) error {
	return compareCPU(out, contest{contenders: slices.Concat([]contender{noFilter(varied())}, bothFronts(", no rules", plainPolicy, varied()),
		bothFronts(fmt.Sprintf(", %d rules", *rules/10), plainPolicy+richPolicy(*rules/10), varied()),
		bothFronts(fmt.Sprintf(", %d rules", *rules), plainPolicy+richPolicy(*rules), varied()))})
}

func withService(use func(*rig.Service) error) error {
	service, err := rig.StartService(rig.ServiceOptions{})
	if err != nil {
		return err
	}
	defer service.Stop()
	return use(service)
}
