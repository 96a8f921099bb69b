package sim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"plimsoll/internal/ledger"
)

// Generated is a Case made from a seed.
type Generated struct {
	Case
	// Light is true if the load stays within what the service can do when it is well.
	Light bool
	// Traits says in words what was drawn.
	Traits []string
}

func (g *Generated) String() string {
	return fmt.Sprintf("seed %d: %s", g.Seed, strings.Join(g.Traits, "; "))
}

type generator struct {
	Generated
	*rand.Rand
	workers int           // of all the replicas
	time    time.Duration // of the main route
	shares  []float64     // each route's part of the traffic
}

// mostCapacity, in requests a second, keeps a case quick to simulate.
const mostCapacity = 1000

// Generate draws a service, its routes, its load, its clients and a fault, each apart from the others.
func Generate(seed uint64) *Generated {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, math.MaxUint64))}
	g.Seed = seed
	g.drawService()
	g.drawRoutes()
	g.drawLoad()
	g.drawClients()
	g.drawFault()
	return &g.Generated
}

func (g *generator) trait(format string, args ...any) {
	g.Traits = append(g.Traits, fmt.Sprintf(format, args...))
}

// between is as likely to be near one end as the other, on a logarithmic scale.
func (g *generator) between(low, high float64) float64 { return low * math.Pow(high/low, g.Float64()) }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *generator) drawService() {
	for g.time == 0 || float64(g.workers)/g.time.Seconds() > mostCapacity {
		g.workers, g.time = int(g.between(4, 200)), scale(time.Millisecond, g.between(5, 2000)).Round(time.Millisecond)
	}
	g.Length = max(time.Minute, 200*g.time)
	s := &g.Service
	if s.Replicas = 1; g.workers >= 8 && g.oneIn(4) {
		s.Replicas = 2 + g.IntN(min(g.workers/4, 8)-1)
	}
	s.Workers = g.workers / s.Replicas
	g.workers = s.Workers * s.Replicas
	g.trait("%d × %d workers at %v", s.Replicas, s.Workers, g.time)
	switch g.IntN(10) {
	case 0, 1:
		s.Shares = true
		g.trait("shares them")
	case 2, 3:
		s.Shares, s.Thrash = g.oneIn(2), g.between(0.1, 0.6)
		g.trait("thrashes by a power of %.1f", s.Thrash)
	case 4:
		s.Backlog = int(float64(s.Workers) * g.between(0.5, 20))
		g.trait("fails past a backlog of %d", s.Backlog)
	}
	if s.Cancels = g.oneIn(4); s.Cancels {
		g.trait("cancels")
	}
}

func (g *generator) drawRoutes() {
	add := func(name string, share float64, route Route) {
		route.Priority, route.Spread, route.Path = ledger.Normal, Spread(g.IntN(int(TwoHumped)+1)), "/"+name
		// Some routes differ only in what Plimsoll cannot see, such as a query.
		if len(g.Routes) > 0 && g.oneIn(4) {
			route.Path, name = g.Routes[0].Path, name+" on the same path"
		}
		g.Routes, g.shares = append(g.Routes, route), append(g.shares, share)
		g.trait("%s: share %.2g, %v %v", name, share, route.Spread, (route.Time + route.Stream).Round(time.Millisecond))
	}
	add("pages", 1, Route{Time: g.time})
	if g.oneIn(2) {
		add("search", g.between(0.1, 1), Route{Time: scale(g.time, g.between(0.3, 4))})
	}
	if g.oneIn(4) {
		times := g.between(10, 100)
		add("reports", g.between(0.1, 0.6)/times, Route{Time: scale(g.time, times), Deadline: scale(g.time, 10*times)})
	}
	if g.oneIn(5) {
		add("cached", g.between(0.1, 1), Route{Time: time.Millisecond, NoWorker: true})
	}
	if g.oneIn(6) {
		times := g.between(20, 200)
		add("polls", g.between(0.2, 2)/times, Route{Time: scale(g.time, times), NoWorker: true, Deadline: time.Hour})
	}
	if g.oneIn(5) {
		times := g.between(20, 500)
		add("streams", g.between(0.2, 2)/times, Route{Time: g.time, Stream: scale(g.time, times)})
	}
	if g.oneIn(8) {
		add("errors", g.between(0.05, 1), Route{Fails: true})
	}
}

// drawLoad gives the routes their rates. A load of 1 keeps all the workers busy.
func (g *generator) drawLoad() {
	low, high := g.between(0.3, 0.9), g.between(1.1, 4)
	period := scale(g.Length, g.between(0.03, 0.3))
	shapes := []struct {
		name string
		load Rate
	}{
		{"light", Level(low)},
		{"overloaded", Level(high)},
		{"a ramp up", func(at time.Duration) float64 { return low + (high-low)*at.Seconds()/g.Length.Seconds() }},
		{"a spell of overload", func(at time.Duration) float64 { return low + During(g.Length/4, g.Length*3/4, high-low)(at) }},
		{"bursts", func(at time.Duration) float64 { return low + During(period*3/4, period, high-low)(at%period) }},
	}
	i := g.IntN(len(shapes))
	shape := shapes[i]
	g.Light = i == 0
	g.trait("%s, of loads %.1f and %.1f", shape.name, low, high)

	work := 0.0 // for each request to the main route
	for i, route := range g.Routes {
		if !route.NoWorker {
			work += g.shares[i] * route.Time.Seconds()
		}
	}
	for i := range g.Routes {
		joins := time.Duration(0)
		if i > 0 && g.oneIn(3) {
			joins = scale(g.Length, g.between(0.2, 0.7))
			g.trait("route %d joins at %v", i, joins.Round(time.Second))
		}
		share := During(joins, g.Length, g.shares[i]*float64(g.workers)/work)
		g.Routes[i].Rate = func(at time.Duration) float64 { return share(at) * shape.load(at) }
	}
}

func (g *generator) drawClients() {
	if g.oneIn(5) {
		g.Deadline = max(30*time.Second, 100*g.time)
	} else {
		slowest := slices.MaxFunc(g.Routes, func(a, b Route) int { return int(a.usualTime() - b.usualTime()) })
		g.Deadline = max(250*time.Millisecond, scale(slowest.usualTime(), g.between(3, 50))).Round(10 * time.Millisecond)
	}
	if g.oneIn(3) {
		g.Retries = 1 + g.IntN(2)
	}
	g.trait("clients wait %v and retry %d times", g.Deadline, g.Retries)
}

// usualTime is 0 for a route whose clients have a deadline of their own.
func (r Route) usualTime() time.Duration {
	if r.Deadline > 0 {
		return 0
	}
	return r.Time
}

func (g *generator) drawFault() {
	from := scale(g.Length, 0.1+0.5*g.Float64()).Round(time.Second)
	fault, name := Fault{From: from, To: from + scale(g.Length, g.between(0.1, 0.3))}, ""
	switch g.IntN(6) {
	case 0:
		fault.Paused, fault.To, name = true, from+scale(time.Second, g.between(0.5, 8)), "pauses"
	case 1:
		fault.Slower = g.between(2, 5)
		name = fmt.Sprintf("is %.1f times slower", fault.Slower)
	case 2:
		fault.Workers = max(int(float64(g.Service.Workers)*g.between(0.25, 0.7)), 1)
		name = fmt.Sprintf("has %d workers", fault.Workers)
	case 3:
		fault.Failing, name = true, "fails"
	default:
		return
	}
	g.Faults = []Fault{fault}
	g.trait("%s from %v to %v", name, fault.From, fault.To.Round(100*time.Millisecond))
}
