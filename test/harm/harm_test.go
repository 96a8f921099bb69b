package harm

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"plimsoll/internal/envoyconf"
	"plimsoll/internal/policy"
	"plimsoll/test/rig"
)

var (
	all  = flag.Bool("all", false, "run every case")
	seed = flag.Uint64("seed", 1, "chooses the sample")
)

// An event happens to Plimsoll while every body is under way.
type event string

const (
	nothing event = "nothing"
	wait    event = "wait"
	reload  event = "reload"
	drain   event = "drain"
	kill    event = "kill"
	update  event = "listener update"
)

// eventsOn gives the module an update of its listener, which drains the old one, in place of a process's end.
func eventsOn(f rig.Front) []event {
	if f.Module {
		return []event{nothing, wait, reload, update}
	}
	return []event{nothing, wait, reload, drain, kill}
}

type trial struct {
	rig.Front
	neighbour neighbour
	watch     bool
	event     event
	rules     string   // of the policy
	edit      rig.Edit // of the Envoy with the filter
}

func (c trial) String() string {
	return fmt.Sprintf("%s/%s/watch=%t/%s", c.Front, c.neighbour.name, c.watch, c.event)
}

const slots = 32

// policy makes the large bodies heavy, and leaves room for a few guesses.
func (c trial) policy(mode string) string {
	return fmt.Sprintf("{mode: %s, watch_bodies: %t, pools: {default: {requests: %d, bytes: 4MiB, max_body: 512KiB, queue: {wait: 10m}}}, rules: [%s]}",
		mode, c.watch, slots, c.rules)
}

func TestPlimsollChangesNothing(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*seed, 0))
	for _, n := range neighbours() {
		// The sample has one trial of each group. The module watches whatever watch_bodies says.
		for _, group := range []struct{ module, watch bool }{{false, true}, {false, false}, {true, true}} {
			var trials []trial
			for _, front := range rig.Fronts() {
				for _, e := range eventsOn(front) {
					if front.Module == group.module {
						trials = append(trials, trial{Front: front, neighbour: n, watch: group.watch, event: e})
					}
				}
			}
			if !*all && len(trials) > 0 {
				trials = []trial{trials[random.IntN(len(trials))]}
			}
			for _, c := range trials {
				t.Run(c.String(), func(t *testing.T) {
					t.Parallel()
					c.compare(t)
				})
			}
		}
	}
}

func (c trial) compare(t *testing.T) {
	with := c.start(t, true)
	if failures := with.check(); slices.Contains(failures, "altered-body") {
		t.Skip("check refuses this set-up")
	}
	plain := c.start(t, false)
	want, got := plain.run(nothing), with.run(c.event)
	if c.neighbour.route == mirror { // which trails the answers
		require.NoError(t, rig.Poll(func() error {
			if a, b := len(plain.service.deliveries()), len(with.service.deliveries()); a != b || a < 2*len(shapes())-1 {
				return fmt.Errorf("%d and %d requests have arrived", a, b)
			}
			return nil
		}))
	}
	// A tunnel's client has its echo before the service has written it down.
	for _, s := range []*setUp{plain, with} {
		s.await("the WebSocket", func() bool { return len(s.service.deliveries()["WebSocket"]) > 0 })
	}
	wantDelivered, delivered := plain.service.deliveries(), with.service.deliveries()
	for _, s := range shapes() {
		assert.Equal(t, want[s.name], got[s.name], "what the client got for %s", s.name)
		assert.NotEmpty(t, wantDelivered[s.name], "plain Envoy did not deliver %s", s.name)
		for _, name := range []string{s.name, s.name + mirrored} {
			// Envoy 1.36 can drop the trailers from a mirror's copy.
			if name != s.name && c.Version < "1.37" {
				wantDelivered[name], delivered[name] = withoutTrailers(wantDelivered[name]), withoutTrailers(delivered[name])
			}
			assert.Equal(t, wantDelivered[name], delivered[name], "what the service got for %s", name)
		}
	}
	assert.Empty(t, with.altered())
}

func withoutTrailers(list []delivery) []delivery {
	for i := range list {
		list[i].Trailers = ""
	}
	return list
}

// A setUp is one Envoy in front of its own service.
type setUp struct {
	t *testing.T
	trial
	service *service
	server  *rig.Server // nil without the filter
	envoy   *rig.Envoy
	second  *rig.Link // to the neighbour, if that is a processor
}

func startServer(t *testing.T, opts rig.ServerOptions) *rig.Server {
	server, err := rig.StartServer(opts)
	rig.Check(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Stop()) })
	return server
}

func (c trial) start(t *testing.T, filtered bool) *setUp {
	s := &setUp{t: t, trial: c, service: startService(t, c.neighbour.first)}
	second := uint16(1)
	if strings.Contains(c.neighbour.filter, "ext_proc") {
		// In shadow mode Plimsoll is a processor that changes nothing, in any body mode.
		link, err := rig.StartLink(startServer(t, rig.ServerOptions{Policy: "mode: shadow"}).Addr)
		require.NoError(t, err)
		t.Cleanup(link.Stop)
		s.second, second = link, netip.MustParseAddrPort(link.Addr).Port()
	}
	opts := rig.EnvoyOptions{
		Version: c.Version, Workers: c.Workers, Policy: c.policy("enforce"), Service: s.service.Listener.Addr().String(), Edits: []rig.Edit{c.neighbour.edit(second)},
	}
	if c.Module { // whose routes keep their copies
		opts.Policy, opts.Discovery = strings.Replace(opts.Policy, "watch_bodies: true", "watch_bodies: false", 1), c.event == update
	}
	// After a wait, Envoy before 1.38 counts what it buffered twice against the limit on a retry's copy.
	if c.event == wait && c.Version < "1.38" && !c.watch {
		opts.Edits = append(opts.Edits, func(c *rig.Config) { c.Host().RequestBodyBufferLimit = wrapperspb.UInt64(512 << 10) })
	}
	if filtered {
		server := rig.ServerOptions{Policy: opts.Policy, Module: c.Module}
		if !c.Module {
			server.Flags = []string{"--drain-delay=0s", "--drain-timeout=100ms"}
		}
		s.server = startServer(t, server)
		if s.server.Attach(&opts); c.edit != nil {
			opts.Edits = append(opts.Edits, c.edit)
		}
	}
	var err error
	s.envoy, err = rig.StartEnvoy(opts)
	rig.Check(t, err)
	t.Cleanup(s.envoy.Stop)
	return s
}

func (s *setUp) check() (failures []string) {
	dump, err := s.envoy.Dump()
	require.NoError(s.t, err)
	p, err := policy.Load(s.server.PolicyFile)
	require.NoError(s.t, err)
	report, err := envoyconf.Check(p, strings.NewReader(dump), "plimsoll")
	require.NoError(s.t, err)
	return report.Failures()
}

func (s *setUp) await(what string, holds func() bool) {
	s.t.Helper()
	require.NoError(s.t, rig.Poll(func() error {
		if !holds() {
			return fmt.Errorf("still waiting for %s", what)
		}
		return nil
	}))
}

// run sends every shape at once, and returns what each client got.
func (s *setUp) run(e event) map[string]string {
	ctx, cancel := context.WithTimeout(s.t.Context(), rig.Patience)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer cancel()
	if e == wait {
		s.fill(ctx, &clients)
	}
	paused, resume := context.WithCancel(ctx)
	defer resume()
	if s.neighbour.slow && e != wait {
		s.second.SetCut(true)
		context.AfterFunc(paused, func() { time.AfterFunc(300*time.Millisecond, func() { s.second.SetCut(false) }) })
	}
	var answers sync.Map
	var sending sync.WaitGroup
	for _, shape := range shapes() {
		sending.Go(func() {
			answers.Store(shape.name, shape.send(client{ctx: ctx, addr: s.envoy.Addr, name: shape.name}, func() { <-paused.Done() }))
		})
	}
	if e == wait {
		resume()
		s.await("the queue", func() bool {
			n, _ := s.server.Metric("plimsoll_queued_requests")
			return int(n) == len(shapes())
		})
		close(s.service.released)
	} else {
		s.awaitFirstHalves()
		s.cause(e)
		resume()
	}
	sending.Wait()
	got := map[string]string{}
	for name, answer := range answers.Range {
		got[name.(string)] = answer.(string)
	}
	return got
}

// fill takes every slot until the service is released.
func (s *setUp) fill(ctx context.Context, clients *sync.WaitGroup) {
	for range slots {
		clients.Go(func() {
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, s.envoy.URL(), nil) // the URL is sound
			req.Header.Set(replyHeader, replyHeld)
			if resp, err := new(http.Transport).RoundTrip(req); err == nil {
				resp.Body.Close()
			}
		})
	}
	s.await("the slots to fill", func() bool {
		n, _ := s.server.Metric("plimsoll_requests_in_flight")
		return n == slots
	})
}

func (s *setUp) awaitFirstHalves() {
	s.await("the first halves", func() (all bool) {
		if s.neighbour.buffers {
			n, _ := s.envoy.Stat("http.ingress.downstream_rq_total")
			return n >= len(shapes())
		}
		s.service.locked(func() {
			all = !slices.ContainsFunc(shapes(), func(x shape) bool {
				_, begun := s.service.begun[x.name]
				return x.pauses && !begun
			})
		})
		return all
	})
}

func (s *setUp) cause(e event) {
	switch e {
	case reload:
		other := s.trial
		other.watch = !other.watch
		require.NoError(s.t, s.server.Reload(other.policy("shadow")))
	case drain:
		require.NoError(s.t, s.server.Signal(syscall.SIGTERM))
		s.await("the drain's deadline", func() bool { return s.server.Exited() || strings.Contains(s.server.Log(), "staying until") })
	case kill:
		s.server.Process.Stop()
	case update:
		require.NoError(s.t, s.envoy.Update())
	case nothing, wait:
	}
}

// altered lists the requests of which the service got a body that was never sent.
func (s *setUp) altered() (names []string) {
	got := s.service.deliveries()
	for _, shape := range shapes() {
		for _, d := range slices.Concat(got[shape.name], got[shape.name+mirrored]) {
			if !slices.ContainsFunc(shape.bodies, func(body []byte) bool { return digest(body) == d.Body }) {
				names = append(names, shape.name+": "+d.Body)
			}
		}
	}
	return names
}
