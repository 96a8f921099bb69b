package rig

import "sync"

// Usage is an amount of work inside the Service.
type Usage struct {
	Requests int
	Bytes    int // of request bodies, counted as they are read
}

// A witness records what the Service holds.
type witness struct {
	mu         sync.Mutex
	held, peak Usage
	seen       int
}

// Held returns what the Service holds now.
func (w *witness) Held() Usage {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.held
}

// Peak returns the most requests, and the most bytes, that it ever held at once.
func (w *witness) Peak() Usage {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.peak
}

// Seen returns how many requests have reached it.
func (w *witness) Seen() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.seen
}

func (w *witness) add(requests, bytes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen += max(requests, 0)
	w.held = Usage{w.held.Requests + requests, w.held.Bytes + bytes}
	w.peak = Usage{max(w.peak.Requests, w.held.Requests), max(w.peak.Bytes, w.held.Bytes)}
}

// A visit is one request's part of the record. Writing to it counts body bytes.
type visit struct {
	witness *witness
	bytes   int
}

func (w *witness) enter() *visit {
	w.add(1, 0)
	return &visit{witness: w}
}

func (v *visit) Write(p []byte) (int, error) {
	v.bytes += len(p)
	v.witness.add(0, len(p))
	return len(p), nil
}

func (v *visit) leave() { v.witness.add(-1, -v.bytes) }
