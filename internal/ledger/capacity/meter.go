package capacity

import (
	"slices"
	"time"
)

// A Meter follows one pool's requests. It has no clock or goroutine, and is not safe for concurrent use.
type Meter struct {
	kinds kinds
	// batches may still have requests at work. The last is the open one. They are numbered from first.
	batches []batch
	first   int
	// unread is the number of the batch after the newest that has been read.
	unread int

	held           Use
	atWork, parked int64
	meanTime       time.Duration // of recent good requests that were not parked
	answers        int           // that make up meanTime
	arrivals       Arrivals
	// These are the times of the latest event, admission and good end.
	now, lastAdmission, lastAnswer time.Duration

	watch     watch
	record    recorder
	trial     Sample
	trialNext int // the number of the next batch for it
	lately    Sample
	latelyAt  time.Duration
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

func (m *Meter) open() *batch { return &m.batches[len(m.batches)-1] }

// Arrive counts a request that asks for a slot.
func (m *Meter) Arrive(lacksSlot bool) {
	b := m.open()
	m.arrivals.Arrived++
	if b.arrived++; lacksSlot {
		b.pressed++
		m.arrivals.Blocked++
	}
}

// Hold takes each change in what the pool holds.
func (m *Meter) Hold(held Use) {
	b := m.open()
	m.held, b.peak = held, b.peak.max(held)
}

// Start takes an admitted request, after the Hold that includes it.
func (m *Meter) Start(r *Request, now time.Duration) Ticket {
	m.advance(now)
	load := max(m.held.Requests-m.parked, 1)
	if m.open().full(float64(load), now) {
		m.closeBatch()
	}
	t := Ticket{batch: m.first + len(m.batches) - 1, load: int32(load)}
	t.kind, t.place = m.kinds.start(r, now)
	m.open().start(t, now)
	m.atWork, m.lastAdmission = m.atWork+1, now
	m.arrivals.Admitted++
	return t
}

// meanOf is about how many requests make up meanTime.
const meanOf = 32

// End takes the end of a request that was admitted at since.
func (m *Meter) End(t Ticket, outcome Outcome, since, now time.Duration) {
	m.advance(now)
	m.kinds.end(t, now)
	if outcome == Good {
		m.lastAnswer = now
	}
	if t.batch < m.first {
		m.parked--
		return
	}
	b, took := &m.batches[t.batch-m.first], max(now-since, time.Microsecond)
	b.end(t, since)
	m.atWork--
	switch {
	case outcome == Good:
		logTook := logSeconds(took)
		b.kinds[t.place].add(1, logTook)
		m.ended(t).add(1, logTook)
		m.open().answers.add(1, took.Seconds())
		m.answers = min(m.answers+1, meanOf)
		m.meanTime += (took - m.meanTime) / time.Duration(m.answers)
	case took < m.meanTime/2 || outcome == Failed && m.answers == 0:
		// A quick failure, or a client that leaves long before answers usually come, says
		// nothing of the load. So it is as if the request had never come.
		b.count, b.loads = b.count-1, b.loads-float64(t.load)
	default:
		b.kinds[t.place].unanswered++
		m.ended(t).unanswered++
	}
	if b != m.open() && b.nearlyDone() {
		m.read(t.batch - m.first)
	}
}

func (m *Meter) advance(now time.Duration) {
	b, seconds := m.open(), (now - m.now).Seconds()
	b.seconds, b.slotSeconds, m.now = b.seconds+seconds, b.slotSeconds+float64(m.atWork)*seconds, now
}

func (m *Meter) closeBatch() {
	m.batches = append(m.batches, batch{peak: m.held})
	if i := len(m.batches) - 2; m.batches[i].nearlyDone() {
		m.read(i)
	}
	m.park()
}

// read passes a batch on, once.
func (m *Meter) read(i int) {
	b := &m.batches[i]
	if b.read {
		return
	}
	b.read, m.unread = true, max(m.unread, m.first+i+1)
	if b.count == 0 {
		return
	}
	s := new(b.sample(m.now))
	m.record.add(m.watch.add(s, float64(m.atWork)), b, m.parked)
}

const (
	// parkAfter is in mean times.
	parkAfter = 8
	// mostBatches bounds the memory that one unfinished request can keep in use.
	mostBatches = 128
	// shortestJam is how long nobody must have been admitted, for those at work to be parked whatever their age.
	shortestJam = 2 * time.Second
)

// jammed is for when every slot may be held by a request that never ends. Nothing could then overtake them.
func (m *Meter) jammed() bool {
	return m.answers > 0 && m.now-m.lastAdmission > max(shortestJam, parkAfter*m.meanTime)
}

// park drops old batches, and parks the requests in them that later ones have left far behind.
func (m *Meter) park() {
	old := 0
	for ; old < len(m.batches)-1; old++ {
		b := &m.batches[old]
		leftBehind := m.first+old < m.unread && (m.now-b.latest > parkAfter*m.meanTime || len(m.batches)-old > mostBatches)
		if b.unfinished > 0 && !leftBehind && !m.jammed() {
			break
		}
		m.read(old)
		m.atWork, m.parked = m.atWork-b.unfinished, m.parked+b.unfinished
	}
	m.extendTrial()
	m.batches, m.first = slices.Delete(m.batches, 0, old), m.first+old
}
