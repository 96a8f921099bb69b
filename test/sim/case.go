// Package sim models a service and its clients, to judge the adaptive limit and advise.
//
// A [Case] says what the service is like and what it is sent. [Case.Run] plays it against the
// real ledger on a simulated clock, and a [Live] plays it through a real proxy.
// [Generate] makes a Case from a seed.
package sim

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"plimsoll/internal/ledger"
)

// A Case is a service, its traffic, and what goes wrong.
type Case struct {
	Seed    uint64
	Length  time.Duration
	Service Service
	Routes  []Route
	Faults  []Fault
	// Deadline is how long a client waits for each try. With 0 it never gives up.
	Deadline time.Duration
	// Retries is the further tries after a timeout or an error.
	Retries int
}

// A Service is one or more like replicas, which take requests in turn.
type Service struct {
	Replicas int // 0 is taken as 1
	Workers  int // of each replica; 0 is no shortage
	// Shares makes requests share the workers, as threads do cores. Otherwise they queue for them.
	Shares bool
	// Thrash slows all work by this power of the requests held over the workers.
	Thrash float64
	// Pace, if set, multiplies a request's work as it begins, by how many the replica holds.
	Pace func(held int) float64
	// Backlog, if not 0, is the most that a replica holds past its workers. It fails the rest at once.
	Backlog int
	// Cancels drops a request when its client leaves.
	Cancels bool
}

// AllWorkers counts those of every replica.
func (s *Service) AllWorkers() int { return max(s.Replicas, 1) * s.Workers }

// A Route is one stream of like requests. Two with the same Path look alike to Plimsoll.
type Route struct {
	Path     string
	Priority ledger.Priority
	Rate     Rate
	Time     time.Duration // the mean, on an idle service
	Spread   Spread
	NoWorker bool // as for a cached answer or a long poll
	Fails    bool
	// Upload comes before the work and Stream after the answer. Each holds a slot, and no worker.
	Upload, Stream time.Duration
	Deadline       time.Duration // in place of the Case's
	// Clumps has the times at which a further request is sent.
	Clumps []time.Duration
}

// A Fault changes the service for a while.
type Fault struct {
	From, To time.Duration
	Paused   bool
	Failing  bool    // it answers with an error, at once
	Slower   float64 // multiplies every time
	Workers  int     // in place of the Service's
}

// A Rate is requests a second, at each time. Arrivals are Poisson.
type Rate func(at time.Duration) float64

// Level is a Rate that does not change.
func Level(rate float64) Rate { return func(time.Duration) float64 { return rate } }

// During is a Rate for a while, and nothing before or after.
func During(from, to time.Duration, rate float64) Rate {
	return func(at time.Duration) float64 {
		if at < from || at >= to {
			return 0
		}
		return rate
	}
}

// A Spread is how a route's times vary about their mean.
type Spread uint8

// The spreads.
const (
	Even        Spread = iota // within 3%
	Mild                      // log-normal, with a p99 of 3 times the median
	Exponential               //
	HeavyTailed               // log-normal, with a p99 of 20 times the median
	TwoHumped                 // one in ten takes 41 times as long as the rest
)

func (s Spread) String() string {
	return [...]string{"even", "mild", "exponential", "heavy-tailed", "two-humped"}[s]
}

// draw has a mean of 1.
func (s Spread) draw(random *rand.Rand) float64 {
	logNormal := func(sigma float64) float64 { return math.Exp(sigma*random.NormFloat64() - sigma*sigma/2) }
	even := 0.97 + 0.06*random.Float64()
	switch s {
	case Mild:
		return logNormal(0.5)
	case Exponential:
		return random.ExpFloat64()
	case HeavyTailed:
		return logNormal(1.3)
	case TwoHumped:
		if random.IntN(10) == 0 {
			return 8.2 * even
		}
		return 0.2 * even
	}
	return even
}

// A client has one request to make, which takes the same work on every try.
type client struct {
	route    int
	at, work time.Duration
}

// clients are the same in every run of a case, whatever stands in front of the service.
func (c *Case) clients() (all []client) {
	const step = 10 * time.Millisecond // for which a rate is taken to be level
	for i, route := range c.Routes {
		random := rand.New(rand.NewPCG(c.Seed, uint64(i)))
		add := func(at time.Duration) { all = append(all, client{i, at, scale(route.Time, route.Spread.draw(random))}) }
		for from := time.Duration(0); from < c.Length && route.Rate != nil; from += step {
			rate := route.Rate(from)
			for at := random.ExpFloat64() / rate; at < step.Seconds(); at += random.ExpFloat64() / rate {
				add(from + scale(time.Second, at))
			}
		}
		for _, at := range route.Clumps {
			add(at)
		}
	}
	slices.SortFunc(all, func(a, b client) int { return cmp.Compare(a.at, b.at) })
	return all
}

// backoff is a client's wait before its next try, after so many.
func backoff(tries int) time.Duration { return 50 * time.Millisecond << tries }

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }
