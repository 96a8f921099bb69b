package capacity

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKindsDifferByWhatAnOperatorWouldCallARoute(t *testing.T) {
	kind := func(verb, path string, bytes int64) Kind {
		return kindOf(&Request{Verb: verb, Path: path, Bytes: bytes})
	}
	usual := kind("GET", "/v2/users/17/orders", 0)
	assert.Equal(t, usual, kind("GET", "/v2/users/8c41f0/orders", 0))
	assert.Equal(t, usual, kind("GET", "/v2/users/3/orders;session=a", 0))
	assert.Equal(t, usual, kind("GET", "/v2/users/a@b.test/orders", 0))
	assert.NotEqual(t, kind("POST", "/ml.v1beta1.A/Run", 0), kind("POST", "/ml.v1beta1.B/Run", 0))
	for _, other := range []Kind{
		kind("POST", "/v2/users/17/orders", 0), kind("GET", "/v3/users/17/orders", 0), kind("GET", "/v2/users/17", 0),
		kind("GET", "/v2/users/17/export", 0), kind("GET", "/v2/users/17/orders", 1<<20),
	} {
		assert.NotEqual(t, usual, other)
	}
}

func TestCommonRouteKeepsItsPlaceAmongMadeUpPaths(t *testing.T) {
	m := NewMeter()
	serve := func(path string) { m.End(m.Start(&Request{Path: path}, 0), Good, 0, 0) }
	for i := range 10_000 {
		if serve(fmt.Sprintf("/%c/%c/%c", 'a'+i%26, 'a'+i/26%26, 'a'+i/676)); i > 5000 && i%4 == 0 {
			serve("/users/42")
		}
	}
	routes := m.Record(0).Routes
	require.Len(t, routes, 1)
	assert.Equal(t, "/users/*", routes[0].Path)
	assert.Greater(t, routes[0].Requests, int64(1200))
}

// Requests end in any order and after any time, with long silences between.
func TestMeterStaysSmallAndLosesCountOfNothing(t *testing.T) {
	type flight struct {
		Ticket
		since time.Duration
	}
	for seed := range uint64(20) {
		random, m, now := rand.New(rand.NewPCG(seed, 1)), NewMeter(), time.Duration(0)
		var flights []flight
		end := func(i int) {
			m.End(flights[i].Ticket, Outcome(max(random.IntN(8)-5, 0)), flights[i].since, now)
			flights[i], flights = flights[len(flights)-1], flights[:len(flights)-1]
			m.Hold(Use{Requests: int64(len(flights))})
		}
		for step := range 20_000 {
			if step%5000 > 500 { // and at times the clock stands still
				now += time.Duration(random.ExpFloat64() * float64(time.Millisecond))
			}
			switch n := random.IntN(1000); {
			case n == 0:
				now += 10 * time.Second
			case n < 10:
				m.StartTrial(now)
			case n < 50:
				r := m.Read(now)
				require.False(t, math.IsNaN(r.Knee+r.Ceiling), "a figure is not a number")
			case len(flights) > random.IntN(1+step%3000/10):
				end(len(flights) - 1 - random.IntN(1+random.IntN(len(flights))))
			default:
				m.Arrive(n%2 == 0)
				m.Hold(Use{Requests: int64(len(flights) + 1)})
				flights = append(flights, flight{m.Start(&Request{Path: fmt.Sprintf("/%c", 'a'+random.IntN(30))}, now), now})
			}
			require.EqualValues(t, len(flights), m.active+m.parked)
			require.Less(t, len(m.batches), 300)
		}
		for len(flights) > 0 {
			end(0)
		}
		assert.Zero(t, m.active)
		assert.Zero(t, m.parked)
	}
}

func BenchmarkRequest(b *testing.B) {
	m, r, now := NewMeter(), &Request{Verb: "GET", Path: "/v2/users/17/orders"}, time.Duration(0)
	for b.Loop() {
		m.Arrive(false)
		m.Hold(Use{Requests: 1})
		t := m.Start(r, now)
		m.End(t, Good, now, now+20*time.Microsecond)
		m.Hold(Use{})
		now += 20 * time.Microsecond
	}
}
