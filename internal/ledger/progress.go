package ledger

import (
	"time"

	"plimsoll/internal/ledger/capacity"
)

// Progress is a step of an admitted request, as far as the caller can see it.
type Progress uint8

// The steps. A request of which none is reported is taken to be with the service
// from its admission to its release.
const (
	Uploading Progress = iota // its body is still coming
	Delivered                 // the service has all of it
	Answered                  // the service has begun a good answer
	Failed                    // the service has answered with an error
	Declined                  // the answer blames the client, and may be the proxy's own
)

// stage is how far an admitted request has got. Only one that is working can leave abandoned work.
type stage uint8

const (
	working stage = iota // the service has all of it, and has not answered
	uploading
	answering
)

// SetProgress records a step of e.
func (b *Book) SetProgress(e *Entry, step Progress, now time.Duration) {
	if e.held.Requests == 0 || e.stage == answering {
		return
	}
	switch step {
	case Uploading:
		e.stage = uploading
	case Delivered:
		e.stage, e.delivered = working, now
	case Failed:
		e.stage, e.outcome = answering, capacity.Failed
	case Answered, Declined:
		// An answer that comes before the whole body says nothing of the service's pace.
		if e.stage == working {
			if step == Answered {
				b.times.recordAnswer(e, now-e.delivered)
			}
			// This may admit waiters, so it is deferred until e is up to date.
			defer b.freeOnAnswer(e, step == Answered, now)
		}
		e.stage = answering
	}
}
