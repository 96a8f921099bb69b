package ledger

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// lingering has no thresholds, a long queue and a linger of 5 s.
func lingering(limit Amount) Settings {
	s := Fixed(limit, noThresholds)
	s.QueueSize, s.QueueWait, s.Linger = 10, time.Minute, 5*time.Second
	return s
}

func enter(b *Book, req Request, now time.Duration) *Entry {
	e := &Entry{Request: req}
	b.Admit(e, now)
	return e
}

func TestProbeNeverTakesThePoolPastItsSlots(t *testing.T) {
	b := NewBook(lingering(Amount{2, 100}), &Stats{})
	small := enter(b, Request{}, 1)
	b.Abandon(enter(b, Request{Bytes: 90}, 2), 3)
	enter(b, Request{}, time.Second) // a probe, which takes the large body's slot
	b.Abandon(small, time.Second)

	// The large body's time is up, but the tick that would free it is late.
	require.False(t, enter(b, Request{Bytes: 50}, 6*time.Second).Waiting())
	require.Equal(t, Amount{2, 50}, b.used)
}

func TestHeadThatLacksBytesDoesNotShieldStalledUploads(t *testing.T) {
	b := NewBook(lingering(Amount{2, 100}), &Stats{})
	enter(b, Request{Bytes: 90}, 0)
	stalled := enter(b, Request{Bytes: 1}, 0)
	b.SetStalled(stalled, true, 0)
	enter(b, Request{Priority: High, Bytes: 50}, 0)
	enter(b, Request{Priority: Low, Bytes: 1}, 0)
	require.Empty(t, b.Evicted, "neither body would get in")

	enter(b, Request{Priority: Low}, 0)
	require.Equal(t, []*Entry{stalled}, b.Evicted)
}

func TestStalledUploadIsSparedIfALaterOneMakesEnoughRoom(t *testing.T) {
	b := NewBook(lingering(Amount{10, 100}), &Stats{})
	small, large := enter(b, Request{Bytes: 1}, 0), enter(b, Request{Bytes: 90}, 0)
	b.SetStalled(small, true, 0)
	b.SetStalled(large, true, 0)
	enter(b, Request{Bytes: 50}, 0)
	require.Equal(t, []*Entry{large}, b.Evicted)
}

func TestRequestWithNoWakerCanWaitAndBeEvicted(t *testing.T) {
	p := NewPool(lingering(Amount{1, 100}), NewClock())
	var stalled, waiter Reservation
	p.Reserve(&stalled, Request{}, 0)
	stalled.SetStalled(true, 0)
	require.NotZero(t, p.Reserve(&waiter, Request{}, 0).Until)
	require.True(t, stalled.Poll(0).Evicted)
	stalled.Release(0)
	require.Zero(t, waiter.Poll(0))
}

func TestEvidenceThatFreesOnlyBytesLetsAWaiterIn(t *testing.T) {
	b := NewBook(lingering(Amount{10, 100}), &Stats{})
	b.Abandon(enter(b, Request{Bytes: 90}, 1), 2)
	first, second := enter(b, Request{}, 3), enter(b, Request{}, 3)
	b.SetProgress(first, Answered, time.Second)
	waiter := enter(b, Request{Bytes: 50}, time.Second)
	require.True(t, waiter.Waiting())

	b.SetProgress(second, Answered, 6*time.Second) // before a late tick
	require.False(t, waiter.Waiting())
}

func TestLowerLingerBringsTheNextProbeForward(t *testing.T) {
	s := lingering(Amount{2, 100})
	s.Linger = time.Hour
	b := NewBook(s, &Stats{})
	b.Abandon(enter(b, Request{}, 1), 1)
	b.Abandon(enter(b, Request{}, 2), 2)
	now := 40 * time.Minute
	b.Abandon(enter(b, Request{}, now), now) // a probe, with the next in ten minutes
	waiter := enter(b, Request{}, now)

	s.Linger = time.Second
	b.Configure(s, now)
	b.Tick(now + s.Linger)
	require.False(t, waiter.Waiting())
}

func TestAbandonedWorkStaysForASecondAfterADrainEndsAWait(t *testing.T) {
	b := NewBook(lingering(Amount{2, 100}), &Stats{})
	enter(b, Request{Bytes: 100}, 1)
	b.Abandon(enter(b, Request{}, 1), 2)
	enter(b, Request{Bytes: 1}, 3)
	b.Drain(false, 5*time.Second)
	b.Tick(5500 * time.Millisecond)
	require.Equal(t, Amount{1, 0}, b.abandoned.total)
}

func TestTurnToShadowModeJudgesWaitersByTheNewCap(t *testing.T) {
	s := lingering(Amount{10, 100})
	s.TenantCap = Amount{1, 10}
	b := NewBook(s, &Stats{})
	enter(b, Request{}, 0)
	waiter := enter(b, Request{}, 0)
	s.TenantCap, s.Shadow = Amount{}, true
	b.Configure(s, 0)
	require.False(t, waiter.Waiting())
	require.Nil(t, waiter.Shadowed)
}

func TestSparedBodyDoesNotTakeTheTurnToFinish(t *testing.T) {
	s := Fixed(Amount{100, 100}, DefaultThresholds)
	s.Shadow = true
	b := NewBook(s, &Stats{})
	body := enter(b, Request{Priority: Low, Bytes: 1}, 0)
	enter(b, Request{Bytes: 50}, 0)
	spared := enter(b, Request{Priority: Low, Bytes: 1}, 0)
	require.NotNil(t, spared.Shadowed)
	b.Resize(spared, 2, 0)
	b.Resize(body, 2, 0)
	require.Nil(t, body.Shadowed)
}

func TestNoGuessWhileABodyThatWasCappedWaitsForBytes(t *testing.T) {
	s := lingering(Amount{10, 100})
	s.Overtake, s.TenantCap = true, s.Limit.Percent(50)
	b := NewBook(s, &Stats{})
	a := Tenant{Name: "a"}
	first := enter(b, Request{Tenant: a, Bytes: 50}, 0)
	enter(b, Request{Bytes: 10}, 0)
	larger := enter(b, Request{Bytes: 99}, 0)
	head := enter(b, Request{Tenant: a, Bytes: 95}, 0)
	b.Cancel(larger, 0)
	b.Release(first, 0)
	require.True(t, head.Waiting())
	require.Equal(t, Amount{1, 0}, enter(b, Request{Guess: 10}, 0).held)
}

func TestWaiterThatIsShedAsASlotComesFreeIsBlamedOnSlots(t *testing.T) {
	s := Fixed(Amount{1, 100}, Thresholds{100, 100, 100, 100, 100})
	s.QueueSize, s.QueueWait = 10, time.Minute
	b := NewBook(s, &Stats{})
	first, waiting := &Entry{}, &Entry{Bytes: 1}
	b.Admit(first, 0)
	b.Admit(waiting, 0)
	b.queue.levels[Critical].standing = true
	b.Release(first, 2*time.Minute)
	require.Len(t, b.Sheds, 1)
	assert.Equal(t, ShedError{Overloaded, Requests}, b.Sheds[0].ShedError)
	assert.Equal(t, PoolLimit, b.Sheds[0].Bound)
}
