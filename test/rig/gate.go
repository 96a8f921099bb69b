package rig

import (
	"strconv"
	"sync"
	"sync/atomic"
)

// A Stage is a point in an exchange, after the request's body has been read.
type Stage int

// The stages at which a Gate can stand.
const (
	BeforeHeaders Stage = iota
	MidBody
)

// A Gate holds requests in the Service until it is opened, even if their clients leave.
type Gate struct {
	Name string // the value for GateHeader

	stage   Stage
	arrived atomic.Int64
	open    chan struct{}
	once    sync.Once
}

// NewGate returns a closed gate.
func (s *Service) NewGate(stage Stage) *Gate {
	g := &Gate{Name: strconv.FormatInt(s.gateCount.Add(1), 10), stage: stage, open: make(chan struct{})}
	s.gates.Store(g.Name, g)
	return g
}

// Arrived returns how many requests have reached the gate.
func (g *Gate) Arrived() int { return int(g.arrived.Load()) }

// Open lets all requests through from now on.
func (g *Gate) Open() { g.once.Do(func() { close(g.open) }) }

// gate returns the named gate if it stands at the stage, or else nil.
func (s *Service) gate(name string, stage Stage) *Gate {
	found, _ := s.gates.Load(name)
	if g, ok := found.(*Gate); ok && g.stage == stage {
		return g
	}
	return nil
}

func (s *Service) pass(g *Gate) {
	g.arrived.Add(1)
	select {
	case <-g.open:
	case <-s.stopped:
	}
}
