package exchange

import (
	"time"

	"plimsoll/internal/body"
	"plimsoll/internal/ledger"
)

// StallTime is how long a body may be too slow, or a gRPC stream silent, before
// that has any effect.
const StallTime = 10 * time.Second

// upload follows a watched body.
type upload struct {
	body.Meter
	need body.Need // of the last chunk

	due      time.Duration // when to look at it again, or 0 for never
	progress int64         // what has come since due was set
	timed    bool          // it could stall, as of its last chunk
	stalled  bool          // as the ledger was last told
}

// needsBody reports whether there is a reason to watch the body.
func (x *Exchange) needsBody() bool {
	heavy := x.pool.Heavy(x.held)
	switch {
	case x.tunnel && !heavy: // watching can hang a handshake, but a real one declares no large body
		return false
	case x.plan.Kind != body.Declared || x.plan.Size == 0:
		return x.weighed
	}
	visibility := x.front.Bodies()
	// A small body holds only a slot, which matters once they are short. And while the front
	// does not know whether it is shown bodies at all, any body will tell.
	busy := x.reservation.Attention() == ledger.Busy
	mayEvict := x.evicts() && (heavy || busy && !x.asksFirst || visibility == NeedsTest)
	// Some Envoys hold a watched request back until its body begins, while a client that asks
	// first waits to be told to send it. So that one is watched only once room is getting short.
	return visibility != Invisible && mayEvict && (!x.asksFirst || busy)
}

func (x *Exchange) watch(now time.Duration) {
	x.upload = &upload{Meter: body.NewMeter(x.plan, x.reservation.Guessed())}
	// If bodies may go unseen, this one has to be taken as delivered.
	if x.front.Bodies() == Confirmed {
		x.noteArriving(true, now)
	}
	if x.upload.timed = x.mayStall(); x.upload.timed {
		x.upload.lookAgain(now + StallTime)
	}
}

func (x *Exchange) evicts() bool { return x.pool.MinUploadRate > 0 && !x.pool.Shadow }

func (x *Exchange) mayStall() bool { return x.evicts() && x.upload.Arriving() }

// FirstChunkMayWait reports that bytes were short when the request was admitted, or that the chunk may take long to decode,
// and that its client will send it unprompted. It is for a front end that can pause that chunk only along with the headers.
func (x *Exchange) FirstChunkMayWait() bool {
	return x.wants.Body && !x.asksFirst && (x.reservation.BytesShort() || x.plan.Encoding.Slow() && !x.plan.Shadow)
}

// Count takes a piece of a chunk that is too large to give to Body at once. It takes less than
// the whole only under a LimitWork. It must not be called during a Hold.
func (x *Exchange) Count(piece []byte) (taken int) {
	u := x.upload
	if u == nil || !x.state.admitted() {
		return len(piece)
	}
	taken = u.Count(piece)
	u.progress += int64(taken)
	return taken
}

// Decoding is for a front end that must not spend long over one chunk. It is nil unless the body is weighed as decoded.
func (x *Exchange) Decoding() Decoding {
	if x.upload == nil || x.plan.Encoding == body.Identity || !x.state.admitted() {
		return nil
	}
	return x.upload
}

// Decoding is the part of a [body.Meter] that bounds its work.
type Decoding interface {
	LimitWork(work int64)
	HasWorkLeft() bool
	SkipDecoding()
	// MayDelay is false in shadow mode.
	MayDelay() bool
}

func (u *upload) MayDelay() bool { return !u.Shadow }

// Body takes a chunk, or its last piece, before the service gets any of it. It must not be called during a Hold.
func (x *Exchange) Body(piece []byte, last bool, now time.Duration) Step {
	u := x.upload
	if u == nil || !x.state.admitted() {
		return x.step()
	}
	x.Count(piece)
	if u.need = u.Weigh(last); u.need.TooLarge && x.reservation.RevokeAsTooLarge(x.maxBodyAt(u.need.Limit)) {
		x.state = refused
		return x.refusal(ledger.ErrTooLarge)
	}
	x.reservation.RecordSize(u.need.Size)
	// Complete messages go back first, so that no stream waits while holding them.
	if u.need.Bytes > x.held && u.need.Keep < x.held {
		x.resize(u.need.Keep, now)
	}
	v := x.resize(u.need.Bytes, now)
	if v.Until != 0 && !x.front.MayPause() {
		v = x.reservation.StopWaiting(now)
	}
	return x.onGrowth(v, now)
}

func (x *Exchange) resize(bytes int64, now time.Duration) ledger.Verdict {
	if bytes == x.held {
		return ledger.Verdict{}
	}
	x.held = bytes
	return x.reservation.Resize(bytes, now)
}

func (x *Exchange) onGrowth(v ledger.Verdict, now time.Duration) Step {
	u, waited := x.upload, x.state == paused
	if waited {
		x.state = x.resumes
	}
	switch x.until = v.Until; {
	case v.Until != 0:
		x.state, x.resumes = paused, x.state
		return x.step()
	case v.Err != nil:
		x.state = refused
		return x.refusal(v.Err)
	}
	x.noteArriving(u.Arriving(), now)
	wasTimed, newMessage := u.timed, u.need.Keep < u.need.Bytes
	u.timed = x.mayStall()
	// A wait here was not the client's doing, and a new message starts a new count.
	if !wasTimed || !u.timed || waited || newMessage || u.progress >= x.pool.MinUploadRate*int64(StallTime/time.Second) {
		x.setStalled(false, now)
		if u.lookAgain(now + StallTime); u.Ended() {
			u.due = 0
		}
	} else if u.stalled {
		x.reservation.SetStalled(true, now) // growth clears the mark, but this is only a drip
	}
	return x.step()
}

func (x *Exchange) noteArriving(arriving bool, now time.Duration) {
	if x.state == answered || arriving && x.state == uploading {
		return
	}
	progress := ledger.Delivered
	if x.state = delivered; arriving {
		x.state, progress = uploading, ledger.Uploading
	}
	if x.timesAnswer {
		x.reservation.SetProgress(progress, now)
	}
}

func (x *Exchange) setStalled(stalled bool, now time.Duration) {
	if x.upload.stalled != stalled {
		x.upload.stalled = stalled
		x.reservation.SetStalled(stalled, now)
	}
}

func (u *upload) lookAgain(at time.Duration) { u.due, u.progress = at, 0 }

// lookAtUpload deals with an eviction, or with too little of the body having come for too long.
func (x *Exchange) lookAtUpload(now time.Duration) Step {
	u := x.upload
	// If the body has come to life since its eviction, the ledger has been told.
	if u.stalled {
		if v := x.reservation.Poll(now); v.Evicted {
			return x.revoke(ledger.ShedError{Reason: ledger.Stalled, Resource: v.EvictedFor})
		}
	}
	if u.due == 0 || now < u.due {
		return x.step()
	}
	x.resize(u.ReleaseIdle(), now)
	switch {
	case !x.mayStall():
		u.due = 0
	case x.front.Bodies() == Confirmed:
		x.setStalled(true, now)
		u.lookAgain(now + StallTime)
	default: // the silence may only mean that the front is shown no bodies
		u.lookAgain(now + time.Second)
	}
	return x.step()
}

// passedLimit is the size that a body was refused for passing. A reload may have lowered it.
func (x *Exchange) passedLimit() int64 {
	limit := x.plan.Cap
	if x.upload != nil && x.upload.need.TooLarge {
		limit = x.upload.need.Limit
	}
	if x.plan.ByRule() {
		return limit
	}
	return min(limit, x.plan.Scale.Within(x.ledger().MaxBytes()))
}

// maxBodyAt gives the max_body behind a limit on size, or 0 if the limit comes from the pool's bytes.
func (x *Exchange) maxBodyAt(limit int64) int64 {
	switch {
	case x.plan.ByRule():
		return limit
	case limit <= x.pool.MaxBody && x.pool.MaxBody <= x.plan.Room:
		return x.pool.MaxBody
	}
	return 0
}
