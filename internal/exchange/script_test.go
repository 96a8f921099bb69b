package exchange

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"plimsoll/internal/policy"
	"plimsoll/internal/pools"
)

// A script is a life cycle on a fake clock, with one event to a line:
//
//	NAME get|post|call [HEADER=VALUE ...]   its headers
//	NAME chunk SIZE [last]                  some of its body
//	NAME message SIZE [SENT]                a gRPC message, or the start of one
//	NAME response STATUS [last]
//	NAME end
//	NAME                                    nothing, to see where it stands
//	after TIME
//	held                                    the pool's slots and bytes
//
// After " -> " stands what must come of it.
type script struct {
	t       *testing.T
	gate    Gate
	clients []*client
}

// client is a Front that sees all that it asks for. One whose name begins with "copied" cannot pause a body.
type client struct {
	Exchange
	name  string
	woken atomic.Bool
	last  Step
}

func (c *client) Wake()               { c.woken.Store(true) }
func (c *client) Answers() Visibility { return Confirmed }
func (c *client) MayPause() bool      { return !strings.HasPrefix(c.name, "copied") }

func (c *client) Bodies() Visibility {
	if !c.Policy().WatchBodies {
		return Invisible
	}
	return Confirmed
}

func play(t *testing.T, policyText, lines string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		p, err := policy.Parse("policy", []byte(policyText))
		require.NoError(t, err)
		s := &script{t: t, gate: Gate{Pools: pools.New(p, nil)}}
		defer s.gate.Pools.Close()
		for line := range strings.Lines(strings.TrimSpace(lines)) {
			event, want, checked := strings.Cut(strings.TrimSpace(line), " -> ")
			if got := s.do(strings.Fields(event)); checked {
				require.Equal(t, want, got, "%s, at %v", event, s.now())
			}
		}
		for _, c := range s.clients {
			c.End(s.now())
		}
		time.Sleep(time.Minute)
		require.Equal(t, "0 0", s.do([]string{"held"}), "after every exchange has ended")
	})
}

func (s *script) now() time.Duration { return s.gate.Pools.Now() }

func (s *script) number(text string) int {
	n, err := strconv.Atoi(text)
	require.NoError(s.t, err)
	return n
}

func (s *script) do(words []string) (outcome string) {
	switch words[0] {
	case "after":
		d, err := time.ParseDuration(words[1])
		require.NoError(s.t, err)
		for end := s.now() + d; s.now() < end; s.resumeAll() {
			time.Sleep(time.Millisecond)
		}
		return ""
	case "held":
		used := slices.Collect(s.gate.Pools.Statuses())[0].Used
		return fmt.Sprint(used.Requests, used.Bytes)
	}
	c := s.client(words[0])
	if len(words) > 1 {
		s.tell(c, words[1], words[2:])
	}
	s.resumeAll()
	return describe(c.last)
}

func (s *script) client(name string) *client {
	for _, c := range s.clients {
		if c.name == name {
			return c
		}
	}
	c := &client{name: name}
	s.gate.Begin(&c.Exchange, c)
	s.clients = append(s.clients, c)
	return c
}

func (s *script) tell(c *client, event string, args []string) {
	last := len(args) > 1 && args[1] == "last"
	switch event {
	case "get", "post", "call":
		r := &policy.Request{Method: "POST", Path: "/a.B/C", HasBody: event != "get"}
		if event == "call" {
			args = append(args, "content-type=application/grpc", "te=trailers")
		}
		for _, header := range args {
			name, value, _ := strings.Cut(header, "=")
			c.Policy().CopyHeader(r, []byte(name), []byte(value))
		}
		c.last = c.Headers(r, s.now())
	case "chunk":
		c.last = c.Body(make([]byte, s.number(args[0])), last, s.now())
	case "message":
		prefix := binary.BigEndian.AppendUint32([]byte{0}, uint32(s.number(args[0])))
		c.last = c.Body(append(prefix, make([]byte, s.number(args[len(args)-1]))...), false, s.now())
	case "response":
		c.last = c.Response(Response{Status: s.number(args[0]), Last: last}, s.now())
	case "end":
		c.End(s.now())
		c.last = Step{Action: Detach}
	default:
		s.t.Fatalf("no such event: %s", event)
	}
}

func (s *script) resumeAll() {
	synctest.Wait()
	for again := true; again; {
		again = false
		for _, c := range s.clients {
			if due := c.last.WakeAt != 0 && c.last.WakeAt <= s.now(); (c.woken.Swap(false) || due) && c.last.Action != Refuse {
				c.last, again = c.Resume(s.now()), true
			}
		}
	}
}

func describe(step Step) string {
	switch {
	case step.Action == Hold:
		return "hold"
	case step.Action == Detach:
		return "detach"
	case step.Action == Refuse:
		return "refuse " + step.Refusal.Why.Reason.String()
	case step.Shadowed != nil:
		return "shadowed " + step.Shadowed.Why.Reason.String()
	case step.Wants.Body:
		return "watch"
	}
	return "continue"
}
