// Package ledger decides which requests a pool may hold.
//
// A pool limits two resources, slots and bytes. A request takes one slot and its
// weight in bytes in one step. It fits when, for each resource that it needs, the
// use before it is below its priority's ceiling and the use with it is within the
// limit. A ceiling is the priority's threshold, as an amount instead of a percentage.
//
// A request that does not fit waits. Waiters are ordered by priority, then by how little
// of the pool their tenant holds, then by arrival. One is admitted when it fits and
// nobody ahead of it is short of a resource that it needs. So small bodies cannot
// starve a large one, and a large one does not hold up a request without a body.
//
// A request in flight that holds bytes and needs more is a top-up, and goes ahead of
// the whole queue. Ceilings apply to it too, but one top-up of each priority at a time
// may exceed its ceiling in order to finish.
//
// A request that ends with no answer keeps its room for as long as the service may
// still be working on it. See [Book.Abandon].
//
// [Book] is the model: events and a time go in and decisions come out, with no
// lock, clock or goroutine. [Pool] adds a lock and [Stats], and its calls do not block.
// [Pool.Admit] is for a caller that would rather wait.
package ledger
