package sim

import (
	"fmt"
	"math"
	"time"

	"plimsoll/internal/policy"
)

// The keys of the pools that are compared.
const (
	// Most is the limit that an operator who does not know the right one gives as a backstop.
	Most = 1000
	// Adaptive is as the manual suggests.
	Adaptive = "requests: 1000, adaptive: {}"
	// Unlimited never refuses or delays a request.
	Unlimited = "requests: 1000000, linger: 0s"
)

// Fixed is a limit with the same queue as Adaptive.
func Fixed(requests int) string {
	return fmt.Sprintf("requests: %d, queue: {order: adaptive}", requests)
}

// Policy has one pool, with these keys.
func Policy(keys string) string { return "pools: {default: {" + keys + "}}" }

// Pool is that policy's pool. It panics if the keys are wrong.
func Pool(keys string) *policy.Pool {
	p, err := policy.Parse("a simulated policy", []byte(Policy(keys)))
	if err != nil {
		panic(err)
	}
	return p.Pools[0]
}

// A Score is a run's Goodput and its Work.
type Score [2]float64

// Score sums up a run.
func (r Result) Score() Score { return Score{r.Goodput(), r.Work()} }

// BestFixed finds with hindsight, for each part of the score, the best fixed limit up to Most.
func (c *Case) BestFixed() (best Score) {
	var requests [len(best)]int
	tried := map[int]bool{}
	try := func(limit float64) {
		n := min(int(math.Round(limit)), Most)
		if tried[n] {
			return
		}
		tried[n] = true
		for i, figure := range c.Run(Pool(Fixed(n))).Score() {
			if figure > best[i] {
				requests[i], best[i] = n, figure
			}
		}
	}
	for limit := float64(c.Service.AllWorkers()); limit < 2*Most; limit *= 2 {
		try(limit)
	}
	for _, step := range []float64{1.41, 1.19, 1.09} {
		for _, n := range requests {
			try(float64(n) * step)
			try(float64(n) / step)
		}
	}
	return best
}

// Recovery compares the adaptive limit with none, on the clients that come from 10 s or five service times after
// a fault, for as long again. It is NaN unless the service has room: its load is light, and it recovers with no such limit.
func (g *Generated) Recovery() float64 {
	if !g.Light || len(g.Faults) == 0 {
		return math.NaN()
	}
	grace := max(10*time.Second, 5*g.Routes[0].Time)
	from := g.Faults[0].To + grace
	served := func(c Case, keys string) float64 {
		c.Length = min(c.Length, from+2*grace)
		return c.Start(Pool(keys)).Until(c.Length+time.Duration(c.Retries+1)*c.Deadline).SentBetween(from, from+grace).Served()
	}
	well, backstop := g.Case, fmt.Sprint("requests: ", Most)
	well.Faults = nil
	recovered := served(g.Case, backstop)
	if recovered < 0.98*served(well, backstop) {
		return math.NaN()
	}
	return served(g.Case, Adaptive) / recovered
}
