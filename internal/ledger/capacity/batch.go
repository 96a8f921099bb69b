package capacity

import (
	"math"
	"time"
)

// A batch is some requests that were admitted one after another, and so met about the same load.
type batch struct {
	Sample
	opened, latest   time.Duration // the starts of its first and last requests
	peak             Use
	arrived, blocked int  // the requests that came while it was open, and those of them that found no slot
	reported         bool // to the detector and the record

	started, active  [mostKinds]int32 // by place in the table of kinds
	unfinished       int64            // the sum of active
	unfinishedStarts time.Duration    // the sum of their starts
}

const (
	// fewestInBatch is the fewest requests from which anything is concluded.
	fewestInBatch = 10
	// shortestBatch keeps a very busy pool from spending its time on batches.
	shortestBatch = 2 * time.Millisecond
	// batchRise is the rise in load that ends a batch early.
	batchRise = 1.2
	// stragglers is the share of a batch that need not have finished for it to be reported.
	stragglers = 0.2
)

// full is true once the batch has half as many requests as the load, or the load has clearly risen since it opened.
func (b *batch) full(load float64, now time.Duration) bool {
	return b.count >= fewestInBatch && now-b.opened >= shortestBatch && (2*b.count >= load || load > batchRise*b.Load())
}

func (b *batch) start(t Ticket, now time.Duration) {
	if b.count == 0 {
		b.opened = now
	}
	b.count, b.loads, b.latest = b.count+1, b.loads+float64(t.load), now
	b.unfinished, b.unfinishedStarts = b.unfinished+1, b.unfinishedStarts+now
	b.kinds[t.place].kind = t.kind
	b.started[t.place]++
	b.active[t.place]++
}

func (b *batch) end(t Ticket, since time.Duration) {
	b.unfinished, b.unfinishedStarts = b.unfinished-1, b.unfinishedStarts-since
	b.active[t.place]--
}

func (b *batch) nearlyDone() bool { return float64(b.unfinished) <= stragglers*b.count }

// ifEnded is the sample that the batch would give if its active requests ended at that time. They are taken to end
// well, unless none of their kind in the batch has so far and some have failed.
func (b *batch) ifEnded(at time.Duration) Sample {
	s := b.Sample
	if b.unfinished == 0 {
		return s
	}
	age := logSeconds(at - b.unfinishedStarts/time.Duration(b.unfinished))
	for place, n := range b.active {
		switch k := &s.kinds[place]; {
		case k.count > 0:
			k.add(float64(n), max(age, k.mean())) // one that has only just begun is no sign of a quick service
		case k.unanswered > 0:
			k.unanswered += float64(n)
		default:
			k.add(float64(n), age)
		}
	}
	return s
}

// sample is the batch's Sample as of now. It leaves out the times of a kind that is mostly still active, since
// little is known of them yet.
func (b *batch) sample(now time.Duration) Sample {
	s := b.ifEnded(now)
	for place, n := range b.active {
		if 2*n > b.started[place] {
			s.kinds[place] = kindTimes{}
		}
	}
	return s
}

func logSeconds(d time.Duration) float64 { return math.Log(max(d, time.Microsecond).Seconds()) }
