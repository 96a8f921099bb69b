package main

import (
	"context"
	"fmt"
	"syscall"
	"time"
)

// A fault harms a process, and returns once it is back.
type fault struct {
	name string
	do   func() error
}

// plan chooses a stretch's faults. Every other stretch has none. So that a slow leak can show, the server is
// restarted only in the first half of the run, and an Envoy with the module only in the first quarter.
func (s *soak) plan(stretch int) []fault {
	switch {
	case *module && stretch%2 == 0 && time.Since(s.began) < *length/4:
		return []fault{{"Envoy frozen", s.freezeEnvoy}, {"Envoy killed", s.restartEnvoy}}
	case *module:
	case stretch%4 == 0 && time.Since(s.began) < *length/2:
		return []fault{{"server SIGTERM", s.drainServer}, {"server SIGKILL", s.restartServer}}
	case stretch%4 == 2:
		return []fault{{"Envoy frozen", s.freezeEnvoy}, {"Envoy killed", s.restartEnvoy}}
	}
	return nil
}

// disturb spreads the faults over a stretch, and reloads the policy between them.
func (s *soak) disturb(ctx context.Context, span time.Duration, faults []fault) error {
	began, gap := time.Now(), span/time.Duration(len(faults)+2)
	jitter := gap / 2
	if *module {
		jitter = 0
	}
	for done := 0; sleep(ctx, time.Second+time.Duration(s.faults.Int64N(int64(jitter)+1))) || done < len(faults); {
		f := fault{"reload", s.reload}
		if *module && s.faults.IntN(4) > 0 {
			f = fault{"listener update", func() error { return s.envoy.Update() }}
		}
		if done < len(faults) && (ctx.Err() != nil || time.Since(began) > gap*time.Duration(done+1)) {
			f = faults[done]
			done++
		}
		if err := f.do(); err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
		s.done[f.name]++
	}
	return nil
}

func (s *soak) reload() error {
	next := newPolicyVersion(s.valkey.URL(), func() int { return 1 + s.faults.IntN(3) })
	err := s.server.Reload(next.text)
	s.policies[len(s.policies)-1].until = time.Now()
	s.policies = append(s.policies, next)
	return err
}

func (s *soak) drainServer() error {
	if err := s.server.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	if err := s.server.Wait(); err != nil {
		return fmt.Errorf("%w\n%s", err, s.server.Log())
	}
	return s.replaceServer()
}

func (s *soak) restartServer() error {
	if s.server.Exited() {
		return fmt.Errorf("the server had died:\n%s", s.server.Log())
	}
	return s.replaceServer()
}

func (s *soak) replaceServer() error {
	if err := s.server.Stop(); err != nil {
		return err
	}
	s.restarts = append(s.restarts, time.Now())
	s.first, s.last = reading{}, reading{envoyRequests: s.last.envoyRequests}
	return s.startServer(s.server.Addr, s.server.Admin)
}

func (s *soak) freezeEnvoy() error {
	if err := s.envoy.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	time.Sleep(time.Duration(300+s.faults.IntN(1700)) * time.Millisecond)
	return s.envoy.Signal(syscall.SIGCONT)
}

func (s *soak) restartEnvoy() error {
	s.envoy.Stop()
	s.kills = append(s.kills, time.Now())
	if *module {
		s.restarts, s.first, s.last = s.kills, reading{}, reading{}
	}
	return s.startEnvoy(s.envoy.Addr, s.envoy.Admin)
}
