package main

import (
	"sync"
	"sync/atomic"
)

// handles gives Go values numbers, from 1 up, that C can keep. It is cheaper than cgo.Handle: get is an index into a
// slice, with no lock, and each handle takes one word.
type handles[T any] struct {
	values atomic.Pointer[[]*T]

	mu   sync.Mutex
	free []uintptr
}

func (h *handles[T]) add(value *T) (handle uintptr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if last := len(h.free) - 1; last >= 0 {
		handle, h.free = h.free[last], h.free[:last]
		(*h.values.Load())[handle-1] = value
		return handle
	}
	var values []*T
	if old := h.values.Load(); old != nil {
		values = *old
	}
	values = append(values, value)
	h.values.Store(&values)
	return uintptr(len(values))
}

func (h *handles[T]) get(handle uintptr) *T { return (*h.values.Load())[handle-1] }

func (h *handles[T]) remove(handle uintptr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	(*h.values.Load())[handle-1], h.free = nil, append(h.free, handle)
}
