package exchange

import (
	"time"

	"plimsoll/internal/body"
	"plimsoll/internal/ledger"
)

// StallTime is how long an upload must stay below min_upload_rate to count as stalled. It is also how long a gRPC
// stream must be silent before its complete messages are released.
const StallTime = 10 * time.Second

// unconfirmedRecheck is how often to check a silent upload while its front end has yet to confirm that it is
// shown bodies. It is short because the upload is already overdue.
const unconfirmedRecheck = time.Second

// upload follows a watched body.
type upload struct {
	body.Meter
	need body.Need // of the last chunk

	nextCheck  time.Duration // when to check for a stall, or 0 for never
	received   int64         // bytes received since nextCheck was set
	couldStall bool          // what mayStall said at the last chunk
	stalled    bool          // as the ledger was last told
}

// needsBody reports whether there is a reason to watch the body: to weigh it, or to notice if it stalls.
func (x *Exchange) needsBody() bool {
	heavy := x.pool.Heavy(x.heldBytes)
	switch {
	case x.tunnel && !heavy:
		// Watching can hang a tunnel's handshake. A real handshake declares no large body, so a request
		// that does declare one gets no exception.
		return false
	case x.plan.Kind != body.Declared || x.plan.Size == 0:
		return x.watchToWeigh
	}
	visibility := x.front.Bodies()
	// The length is declared, so the only reason left is a stall. A heavy body always matters. A small one holds
	// little but its slot, so it matters only in a busy pool. And if we do not know yet whether this Envoy honours
	// mode overrides, we watch this body to find out.
	busy := x.reservation.Attention() == ledger.Busy
	watchForStall := x.endsStalledUploads() && (heavy || busy && !x.expectsContinue || visibility == NeedsTest)
	// Some Envoys hold a watched request's headers until its body begins, while a client that expects 100 Continue
	// sends no body until the service has those headers. So we risk that delay only in a busy pool.
	return visibility != Invisible && watchForStall && (!x.expectsContinue || busy)
}

func (x *Exchange) watch(now time.Duration) {
	x.upload = &upload{Meter: body.NewMeter(x.plan, x.reservation.Guessed())}
	// Unless we know that chunks will be shown to us, we might never see the body end. It then counts as delivered.
	if x.front.Bodies() == Confirmed {
		x.setArriving(true, now)
	}
	x.upload.couldStall = x.mayStall()
	if x.upload.couldStall {
		x.upload.scheduleCheck(now + StallTime)
	}
}

// endsStalledUploads reports whether the pool ends a stalled upload when another request needs its room.
func (x *Exchange) endsStalledUploads() bool { return x.pool.MinUploadRate > 0 && !x.pool.Shadow }

func (x *Exchange) mayStall() bool { return x.endsStalledUploads() && x.upload.Arriving() }

// FirstChunkMayWait reports whether the body's first chunk is likely to need a pause, because bytes were short at
// admission or it may be slow to decode. It is for a front end that can pause that chunk only by holding the headers
// too. It is false if the client expects 100 Continue, since no chunk would come while the headers were held.
func (x *Exchange) FirstChunkMayWait() bool {
	return x.wants.Body && !x.expectsContinue && (x.reservation.BytesShort() || x.plan.Encoding.Slow() && !x.plan.Shadow)
}

// Count takes one piece of a chunk, and a call of Body then ends the chunk. It returns how many bytes it took, which
// is all of them unless LimitWork has bounded the decoding. It must not be called during a Hold.
func (x *Exchange) Count(piece []byte) (taken int) {
	u := x.upload
	if u == nil || !x.state.admitted() {
		return len(piece)
	}
	taken = u.Count(piece)
	u.received += int64(taken)
	return taken
}

// Decoding lets a front end bound the time that it spends on one chunk. It returns nil unless the body is weighed as
// decoded.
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
	// MayDelay reports whether the request may be delayed in order to decode it. It is false in shadow mode.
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
	u.need = u.Weigh(last)
	if u.need.TooLarge && x.reservation.RevokeAsTooLarge(x.maxBodyAt(u.need.Limit)) {
		x.state = refused
		return x.refusal(ledger.ErrTooLarge)
	}
	x.reservation.RecordSize(u.need.Size)
	// Release the complete gRPC messages before asking for more, so that no stream holds them while it waits.
	if u.need.Bytes > x.heldBytes && u.need.Keep < x.heldBytes {
		x.resize(u.need.Keep, now)
	}
	v := x.resize(u.need.Bytes, now)
	if v.Until != 0 && !x.front.MayPause() {
		v = x.reservation.StopWaiting(now)
	}
	return x.onGrowth(v, now)
}

func (x *Exchange) resize(bytes int64, now time.Duration) ledger.Verdict {
	if bytes == x.heldBytes {
		return ledger.Verdict{}
	}
	x.heldBytes = bytes
	return x.reservation.Resize(bytes, now)
}

// onGrowth acts on the ledger's verdict on a chunk: pause, refuse or let it through.
func (x *Exchange) onGrowth(v ledger.Verdict, now time.Duration) Step {
	u, waited := x.upload, x.state == paused
	if waited {
		x.state = x.afterPause
	}
	x.waitEnds = v.Until
	switch {
	case v.Until != 0:
		x.state, x.afterPause = paused, x.state
		return x.step()
	case v.Err != nil:
		x.state = refused
		return x.refusal(v.Err)
	}
	x.setArriving(u.Arriving(), now)
	couldStallBefore, newMessage := u.couldStall, u.need.Keep < u.need.Bytes
	u.couldStall = x.mayStall()
	fastEnough := u.received >= x.pool.MinUploadRate*int64(StallTime/time.Second)
	// The stall timer restarts once enough has come. It also restarts after a pause, which was not the
	// client's fault, and for each new gRPC message.
	if !couldStallBefore || !u.couldStall || waited || newMessage || fastEnough {
		x.setStalled(false, now)
		u.scheduleCheck(now + StallTime)
		if u.Ended() {
			u.nextCheck = 0
		}
	} else if u.stalled {
		// The ledger clears its mark when a reservation grows, but this upload is still too slow.
		x.reservation.SetStalled(true, now)
	}
	return x.step()
}

// setArriving moves between uploading and delivered. The ledger needs to know which, since a request whose client
// leaves half-way through its body gives the service no work to finish.
func (x *Exchange) setArriving(arriving bool, now time.Duration) {
	if x.state == answered || arriving && x.state == uploading {
		return
	}
	progress := ledger.Delivered
	x.state = delivered
	if arriving {
		x.state, progress = uploading, ledger.Uploading
	}
	if x.answerPending {
		x.reservation.SetProgress(progress, now)
	}
}

func (x *Exchange) setStalled(stalled bool, now time.Duration) {
	if x.upload.stalled != stalled {
		x.upload.stalled = stalled
		x.reservation.SetStalled(stalled, now)
	}
}

func (u *upload) scheduleCheck(at time.Duration) { u.nextCheck, u.received = at, 0 }

// checkUpload refuses a stalled upload that the ledger has evicted. Otherwise, if the stall timer has run out, it
// releases a gRPC stream's complete messages, and marks an unfinished upload as stalled.
func (x *Exchange) checkUpload(now time.Duration) Step {
	u := x.upload
	// An upload that has recovered since its eviction is no longer stalled, and carries on.
	if u.stalled {
		if v := x.reservation.Poll(now); v.Evicted {
			return x.revoke(ledger.ShedError{Reason: ledger.Stalled, Resource: v.EvictedFor})
		}
	}
	if u.nextCheck == 0 || now < u.nextCheck {
		return x.step()
	}
	x.resize(u.ReleaseIdle(), now)
	switch {
	case !x.mayStall():
		u.nextCheck = 0
	case x.front.Bodies() == Confirmed:
		x.setStalled(true, now)
		u.scheduleCheck(now + StallTime)
	default: // the client may be sending a body that Envoy does not show us
		u.scheduleCheck(now + unconfirmedRecheck)
	}
	return x.step()
}

// exceededLimit is the limit on size to tell a client whose body was too large. It allows for a reload that has
// lowered the pool's bytes since the request came.
func (x *Exchange) exceededLimit() int64 {
	limit := x.plan.Cap
	if x.upload != nil && x.upload.need.TooLarge {
		limit = x.upload.need.Limit
	}
	if x.plan.ByRule() {
		return limit
	}
	return min(limit, x.plan.Scale.Within(x.ledger().MaxBytes()))
}

// maxBodyAt returns the max_body setting that a limit on size comes from, or 0 if it comes from the pool's bytes.
func (x *Exchange) maxBodyAt(limit int64) int64 {
	switch {
	case x.plan.ByRule():
		return limit
	case limit <= x.pool.MaxBody && x.pool.MaxBody <= x.plan.Room:
		return x.pool.MaxBody
	}
	return 0
}
