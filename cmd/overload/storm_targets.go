package main

var stormTargets = []target{
	{stormPause.name, func(ours, _ []reading) []verdict {
		return []verdict{atLeast("served from 5 s after, %", ours[0].served(clients), 99), withinTwiceTheSlots(ours[0])}
	}},
	{stormFlood.name, func(ours, _ []reading) []verdict {
		return []verdict{atLeast("goodput, % of capacity", 100*ours[0].goodput()/stormCapacity, 90), withinTwiceTheSlots(ours[0])}
	}},
	{stormSlow.name, func(ours, _ []reading) []verdict {
		return []verdict{withinTwiceTheSlots(ours[0]), backToNormal(ours[0], clients)}
	}},
	{stormBurst.name, func(ours, _ []reading) []verdict {
		return []verdict{atLeast("served", float64(ours[0].class(clients).Served), stormBurstSize)}
	}},
	{stormBodies.name, func(ours, _ []reading) []verdict {
		return []verdict{atMost("peak held, MiB", ours[0].peakMiB(), 1.5*budgetMiB)}
	}},
	{stormCritical.name, func(ours, _ []reading) []verdict {
		return []verdict{
			atMost("critical p99, ms", ours[0].latency(critical, 99), 2.5*float64(stormTime.Milliseconds())),
			// The p99 is that of the served, so shedding the rest would flatter it.
			atLeast("critical served, %", ours[0].served(critical), 99),
		}
	}},
	{stormCancels.name, func(ours, _ []reading) []verdict {
		return []verdict{atLeast("others served, %", ours[0].served(clients), 99)}
	}},
	{stormPolls.name, func(ours, _ []reading) []verdict {
		refused := 0
		for _, o := range ours[0].outcomes {
			refused += o.Shed + o.Failed
		}
		return []verdict{atMost("shed or failed", float64(refused), 0)}
	}},
	{stormLeaver.name, func(ours, _ []reading) []verdict {
		during, recovered := ours[0], ours[1]
		return []verdict{
			atLeast("patient clients served in its last 5 s", float64(during.class(normal).Served), 1),
			backToNormal(recovered, normal),
		}
	}},
}

func withinTwiceTheSlots(r reading) verdict {
	return atMost("peak held", float64(r.peak.Requests), 2*slots)
}

func backToNormal(r reading, class string) verdict {
	return atLeast("served 10 s after recovery, %", r.served(class), 99)
}
