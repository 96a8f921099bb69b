package ledger

import "container/heap"

// indexedHeap is a heap whose members remember their position, so that any of them can
// leave or move without a search.
type indexedHeap[T any] struct {
	members  []*T
	before   func(a, b *T) bool
	position func(*T) *int // counted from 1; 0 when not a member
}

func (r *indexedHeap[T]) first() *T {
	if len(r.members) == 0 {
		return nil
	}
	return r.members[0]
}

// set adds, moves or removes x, whichever it takes.
func (r *indexedHeap[T]) set(x *T, member bool) {
	switch i := *r.position(x) - 1; {
	case member && i < 0:
		heap.Push(r, x)
	case member:
		heap.Fix(r, i)
	case i >= 0:
		heap.Remove(r, i)
	}
}

func (r *indexedHeap[T]) Len() int           { return len(r.members) }
func (r *indexedHeap[T]) Less(i, j int) bool { return r.before(r.members[i], r.members[j]) }

func (r *indexedHeap[T]) Swap(i, j int) {
	m := r.members
	m[i], m[j] = m[j], m[i]
	*r.position(m[i]), *r.position(m[j]) = i+1, j+1
}

func (r *indexedHeap[T]) Push(x any) {
	r.members = append(r.members, x.(*T))
	*r.position(x.(*T)) = len(r.members)
}

func (r *indexedHeap[T]) Pop() any {
	last := len(r.members) - 1
	x := r.members[last]
	r.members[last], r.members = nil, r.members[:last]
	*r.position(x) = 0
	return x
}
