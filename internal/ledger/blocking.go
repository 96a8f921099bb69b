package ledger

import (
	"context"
	"sync/atomic"
	"time"
)

// Admit is Reserve for a caller that can block. The error is a ShedError or, if ctx ended
// first, context.Canceled. A failed call holds nothing.
func (p *Pool) Admit(ctx context.Context, req Request) (*Reservation, error) {
	b := &blocked{}
	req.Waker = b
	if err := b.await(ctx, p.Reserve(&b.Reservation, req, p.clock.Now())); err != nil {
		// A grant can cross a cancellation. Nobody will use it, so it goes back.
		b.Done()
		return nil, err
	}
	return &b.Reservation, nil
}

// Done is Release, at the present time.
func (r *Reservation) Done() { r.Release(r.pool.clock.Now()) }

// blocked is a reservation whose caller waits in await.
type blocked struct {
	Reservation
	woken atomic.Pointer[chan struct{}]
}

func (b *blocked) Wake() {
	if woken := b.woken.Swap(nil); woken != nil {
		close(*woken)
	}
}

func (b *blocked) await(ctx context.Context, v Verdict) error {
	for clock := b.pool.clock; v.Until != 0; {
		woken := make(chan struct{})
		// The wait may have ended before there was a channel to say so.
		b.woken.Store(&woken)
		if b.Poll(clock.Now()).Until != 0 {
			select {
			case <-woken:
			case <-time.After(v.Until - clock.Now()):
			case <-ctx.Done():
				return context.Canceled
			}
		}
		v = b.Poll(clock.Now())
	}
	return v.Err
}
