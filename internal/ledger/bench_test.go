package ledger

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"
)

func BenchmarkSemaphore(b *testing.B) {
	s, ctx := semaphore.NewWeighted(512), b.Context()
	for b.Loop() {
		if err := s.Acquire(ctx, 1); err != nil {
			b.Fatal(err)
		}
		s.Release(1)
	}
}

// The waiters are short of bytes, so that requests without a body go past them.
func BenchmarkAdmit(b *testing.B) {
	for _, waiters := range []int{0, 10, 10_000} {
		b.Run(fmt.Sprint("waiters=", waiters), func(b *testing.B) {
			p, ctx := NewPool(queued(Amount{512, 1}, waiters+1, time.Hour), NewClock()), b.Context()
			for i := range waiters + 1 {
				p.book.Admit(&Entry{Priority: Priorities[i%NumPriorities], Bytes: 1}, 0)
			}
			for b.Loop() {
				r, err := p.Admit(ctx, Request{Priority: Normal})
				if err != nil {
					b.Fatal(err)
				}
				r.Done()
			}
		})
	}
}

// Each release admits the first waiter, and a newcomer takes the last place.
func BenchmarkTurnover(b *testing.B) {
	for _, waiters := range []int{10, 10_000} {
		b.Run(fmt.Sprint("waiters=", waiters), func(b *testing.B) {
			book, holder := NewBook(queued(Amount{1, 1}, waiters, time.Hour), &Stats{}), &Entry{}
			book.Admit(holder, 0)
			for range waiters {
				book.Admit(&Entry{}, 0)
			}
			for b.Loop() {
				book.Release(holder, 0)
				holder, book.Decided = book.Decided[0], book.Decided[:0]
				book.Admit(&Entry{}, 0)
			}
		})
	}
}
