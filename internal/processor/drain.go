package processor

import (
	"sync"

	"plimsoll/internal/guard"
	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
)

// A streamSet lists the open streams, so that a drain can end them. Each knows its index, so removal is a swap.
type streamSet struct {
	mu      sync.Mutex
	streams []*stream
}

func (set *streamSet) add(s *stream) {
	set.mu.Lock()
	defer set.mu.Unlock()
	s.index = len(set.streams)
	set.streams = append(set.streams, s)
}

func (set *streamSet) remove(s *stream) {
	set.mu.Lock()
	defer set.mu.Unlock()
	last := len(set.streams) - 1
	moved := set.streams[last]
	moved.index = s.index
	set.streams[s.index] = moved
	set.streams[last] = nil
	set.streams = set.streams[:last]
}

// Open counts the exchanges that Envoy has open here.
func (p *Processor) Open() int {
	p.open.mu.Lock()
	defer p.open.mu.Unlock()
	return len(p.open.streams)
}

// EndStreams ends each open stream with OK, which lets its request carry on uncounted. Drain the pools first, so that
// no request is still waiting.
//
// A stream in the middle of a body stays until the body ends, since Envoy could otherwise send the body's start
// twice. That cannot happen if the filter was generated for watching, whose routes keep no copy.
func (p *Processor) EndStreams() {
	p.open.mu.Lock()
	defer p.open.mu.Unlock()
	for _, s := range p.open.streams {
		go s.end() // a stream that Envoy is not reading can block, and must not hold up the rest
	}
}

// Finishing counts the streams that EndStreams has left open.
func (p *Processor) Finishing() int64 { return p.finishing.Load() }

func (s *stream) end() {
	defer guard.Recover()
	s.resume() // so that a wait that the drain has just ended gets its verdict first
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.state != open:
	case s.midBody && s.authority() != policy.WatchingAuthority:
		s.exchange.Release(s.now())
		s.finishing = true
		s.Processor.finishing.Add(1)
		return
	case !s.begun: // Envoy would forward its request with no verdict
		s.fail(ledger.Draining)
	}
	s.state = closed
	s.hangUp()
}
