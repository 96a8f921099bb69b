package main

import (
	"context"
	"fmt"
	"slices"

	"plimsoll/test/rig"
)

func cpuShedding(out table) error {
	const holders = 257
	refused := wrk{connections: 64, refused: true}.load
	return withService(func(service *rig.Service) error {
		return compareCPU(out, contest{
			service: service.Addr,
			contenders: slices.Concat([]contender{noFilter(busy)},
				bothFronts(", at once", fmt.Sprintf("pools: {default: {requests: %d, queue: {size: 0}}}", holders), refused),
				bothFronts(", by a full queue", fmt.Sprintf("pools: {default: {requests: 1, queue: {size: %d, wait: 10m}}}", holders-1), refused),
				bothFronts(", after a wait", fmt.Sprintf("pools: {default: {requests: %d, queue: {wait: 1ms}}}", holders), refused)),
			prepare: func(ctx context.Context, e *entrant) error {
				return hold(ctx, e.envoys[0], service.NewGate(rig.BeforeHeaders), holders)
			},
		})
	})
}

// cpuWaiting has every request wait, and then be served. With no filter, wrk sends as many at once as the limit lets in.
func cpuWaiting(out table) error {
	return withService(func(service *rig.Service) error {
		return compareCPU(out, contest{service: service.Addr, proxy: true, contenders: append([]contender{noFilter(wrk{connections: 32}.load)},
			bothFronts("", "pools: {default: {requests: 32, linger: 0s, queue: {wait: 10m}}}", busy)...)})
	})
}

func cpuLargeHeaders(out table) error {
	large := wrk{connections: 64, script: `for i = 1, 70 do wrk.headers["X-Baggage-" .. i] = string.rep("b", 800) end`}.load
	return compareCPU(out, contest{contenders: besideStock("", large)})
}

func cpuFourEnvoys(out table) error {
	each := wrk{connections: 16}.load
	return compareCPU(out, contest{envoys: 4, contenders: []contender{noFilter(each), stockContender(each), plimsoll("server", rig.ServerOptions{}, each)}})
}
