package capacity

import (
	"slices"
	"time"
)

// A Meter follows one pool's requests. It has no clock or goroutine, and is not safe for concurrent use.
type Meter struct {
	kinds kinds
	// batches are those that may still have active requests, and the last is the open one. Batches are numbered from
	// the start, and first is the number of batches[0].
	batches []batch
	first   int
	// unreported is the number of the batch after the newest that has been reported.
	unreported int

	held           Use
	active, parked int64         // requests in flight that count toward the load, and those that do not
	meanTime       time.Duration // of recent good requests that were not parked
	answers        int           // that make up meanTime
	arrivals       Arrivals
	// These are the times of the latest event, admission and good end.
	now, lastAdmission, lastAnswer time.Duration

	detector         detector
	record           recorder
	trial            Sample
	trialNext        int // the number of the next batch to consider for the trial
	justEnded        Sample
	justEndedFadedAt time.Duration
}

// Use is what a pool holds.
type Use struct {
	Requests int64 `json:"requests"`
	Bytes    int64 `json:"bytes"`
}

func (u Use) max(v Use) Use { return Use{max(u.Requests, v.Requests), max(u.Bytes, v.Bytes)} }

// A Ticket is what a Meter keeps on a request.
type Ticket struct {
	batch int
	kind  Kind
	load  int32
	place uint8
}

// An Outcome is how a request ended.
type Outcome uint8

// The outcomes.
const (
	Good Outcome = iota
	Failed
	Abandoned
)

// NewMeter has seen nothing.
func NewMeter() *Meter { return &Meter{batches: make([]batch, 1)} }

func (m *Meter) openBatch() *batch { return &m.batches[len(m.batches)-1] }

// Arrive counts a request that asks for a slot.
func (m *Meter) Arrive(lacksSlot bool) {
	b := m.openBatch()
	m.arrivals.Arrived++
	b.arrived++
	if lacksSlot {
		b.blocked++
		m.arrivals.Blocked++
	}
}

// Hold takes each change in what the pool holds.
func (m *Meter) Hold(held Use) {
	b := m.openBatch()
	m.held, b.peak = held, b.peak.max(held)
}

// Start takes an admitted request, after the Hold that includes it.
func (m *Meter) Start(r *Request, now time.Duration) Ticket {
	m.advance(now)
	load := max(m.held.Requests-m.parked, 1)
	if m.openBatch().full(float64(load), now) {
		m.closeBatch()
	}
	t := Ticket{batch: m.first + len(m.batches) - 1, load: int32(load)}
	t.kind, t.place = m.kinds.start(r, now)
	m.openBatch().start(t, now)
	m.active, m.lastAdmission = m.active+1, now
	m.arrivals.Admitted++
	return t
}

// meanTimeWindow is about how many requests make up meanTime.
const meanTimeWindow = 32

// End takes the end of a request that was admitted at since.
func (m *Meter) End(t Ticket, outcome Outcome, since, now time.Duration) {
	m.advance(now)
	m.kinds.end(t, now)
	if outcome == Good {
		m.lastAnswer = now
	}
	if t.batch < m.first { // its batch has been dropped, so it was parked
		m.parked--
		return
	}
	b, took := &m.batches[t.batch-m.first], max(now-since, time.Microsecond)
	b.end(t, since)
	m.active--
	switch {
	case outcome == Good:
		logTook := logSeconds(took)
		b.kinds[t.place].add(1, logTook)
		m.countJustEnded(t).add(1, logTook)
		m.openBatch().answers.add(1, took.Seconds())
		m.answers = min(m.answers+1, meanTimeWindow)
		m.meanTime += (took - m.meanTime) / time.Duration(m.answers)
	case took < m.meanTime/2 || outcome == Failed && m.answers == 0:
		// A quick failure, or a client that leaves long before answers usually come, says
		// nothing of the load. So it is as if the request had never come.
		b.count, b.loads = b.count-1, b.loads-float64(t.load)
	default:
		b.kinds[t.place].unanswered++
		m.countJustEnded(t).unanswered++
	}
	if b != m.openBatch() && b.nearlyDone() {
		m.report(t.batch - m.first)
	}
}

// advance adds the time and the slot time since the last event to the open batch.
func (m *Meter) advance(now time.Duration) {
	b, seconds := m.openBatch(), (now - m.now).Seconds()
	b.seconds, b.slotSeconds, m.now = b.seconds+seconds, b.slotSeconds+float64(m.active)*seconds, now
}

func (m *Meter) closeBatch() {
	m.batches = append(m.batches, batch{peak: m.held})
	if i := len(m.batches) - 2; m.batches[i].nearlyDone() {
		m.report(i)
	}
	m.park()
}

// report passes a batch to the detector and the record, unless it already has.
func (m *Meter) report(i int) {
	b := &m.batches[i]
	if b.reported {
		return
	}
	b.reported, m.unreported = true, max(m.unreported, m.first+i+1)
	if b.count == 0 {
		return
	}
	s := new(b.sample(m.now))
	m.record.add(m.detector.add(s, float64(m.active)), b, m.parked)
}

const (
	// parkAfter is how many mean times a request must last to be parked.
	parkAfter = 8
	// mostBatches bounds the memory that one unfinished request can keep in use.
	mostBatches = 128
	// shortestAdmissionGap is the least time with no admission after which active requests are parked, whatever their
	// age.
	shortestAdmissionGap = 2 * time.Second
)

// admissionsStopped reports that nobody has been admitted for a long time. Every slot may then be held by a request
// that never ends. No later request could finish ahead of those, so the usual test would never park them.
func (m *Meter) admissionsStopped() bool {
	return m.answers > 0 && m.now-m.lastAdmission > max(shortestAdmissionGap, parkAfter*m.meanTime)
}

// park drops old batches, and parks the requests in them that later ones have left far behind.
func (m *Meter) park() {
	old := 0
	for ; old < len(m.batches)-1; old++ {
		b := &m.batches[old]
		leftBehind := m.first+old < m.unreported && (m.now-b.latest > parkAfter*m.meanTime || len(m.batches)-old > mostBatches)
		if b.unfinished > 0 && !leftBehind && !m.admissionsStopped() {
			break
		}
		m.report(old)
		m.active, m.parked = m.active-b.unfinished, m.parked+b.unfinished
	}
	m.extendTrial()
	m.batches, m.first = slices.Delete(m.batches, 0, old), m.first+old
}
