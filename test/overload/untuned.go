package main

import (
	"math"
	"math/rand/v2"
	"time"

	"plimsoll/test/rig"
)

// untuned is services that the adaptive limit was not tuned to.
func untuned() []scenario {
	const ms = time.Millisecond
	return []scenario{
		unseen("2 ms", 4, 2*ms, constant(2*ms)),
		unseen("2 s", 50, 2*time.Second, constant(2*time.Second)),
		unseen("4 workers", 4, serviceTime, constant(serviceTime)),
		unseen("400 workers", 400, 200*ms, constant(200*ms)),
		unseen("heavy tail", workers, serviceTime, func(rig.Usage) time.Duration {
			const sigma = 1.2 // of a log-normal, whose p99 is then 16 times its median
			return scaled(math.Exp(sigma*rand.NormFloat64() - sigma*sigma/2))
		}),
		unseen("two humps", workers, serviceTime, func(rig.Usage) time.Duration {
			if rand.IntN(10) == 0 {
				return 155 * ms
			}
			return 5 * ms
		}),
		// Each request past the workers slows all of them, up to eightfold.
		unseen("thrashing", workers, serviceTime, func(held rig.Usage) time.Duration {
			return scaled(min(1+float64(max(held.Requests-workers, 0))/64, 8))
		}),
	}
}

func scaled(factor float64) time.Duration { return time.Duration(factor * float64(serviceTime)) }

// unseen offers twice the capacity from a cold start. HAProxy, told the number of
// workers, shows how much of that capacity this hardware can deliver.
func unseen(name string, workers int, mean time.Duration, pace func(rig.Usage) time.Duration) scenario {
	rate := float64(workers) / mean.Seconds()
	return scenario{
		name:    "untuned: " + name,
		workers: workers, pace: pace, deadline: max(time.Second, 5*mean), capacity: rate,
		contenders: []contender{plimsoll(adaptivePool), haproxy(haproxyName, oneQueue(workers+2, max(burstWait, mean/2), byPriority))},
		play: func(a *arena) ([]reading, error) {
			return a.offer([]rig.Class{priority(critical, rate/10), priority(normal, 1.9*rate)},
				window{from: max(6*time.Second, 15*mean), length: max(*length, 5*mean)})
		},
	}
}
