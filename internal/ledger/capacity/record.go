package capacity

import (
	"cmp"
	"math"
	"time"
)

// A Record is what a pool's requests have shown of the service since the start.
type Record struct {
	// Each of these is the most that was held at once: while requests were as quick as usual,
	// while they were answered at whatever speed, and while many were not.
	Quick    Use `json:"quick"`
	Answered Use `json:"answered"`
	Wasted   Use `json:"wasted"`
	// Slow is the same for the periods in which they were clearly slower.
	Slow Use `json:"slow"`
	// Knee is 0 unless like requests were seen to slow in step with the load. It includes
	// the requests that were parked. Throughput is answers a second, there.
	Knee       float64 `json:"knee"`
	Throughput float64 `json:"throughput"`
	// Parked is the most requests that far outlasted the rest at one time.
	Parked int64   `json:"parked"`
	Routes []Route `json:"routes"`
}

type recorder struct {
	Record
	// unqueued is the usual as it was when a knee was first seen. The detector's own may later take a lasting queue
	// for normal.
	unqueued *Sample
}

// beyondDoubt is in standard errors. One mistake stays in the record for good, so it asks for more than a limit does.
const beyondDoubt = 3

// ampleRequests is how many requests give a throughput that can be believed.
const ampleRequests = 100

func (r *recorder) add(a assessment, b *batch, parked int64) {
	// A queue makes the further loss equal to the rise in load, and a slower service makes it 0. The test is midway.
	if a.loadRise > 0 && a.furtherLoss.LowerBound(beyondDoubt) > a.loadRise/2 && a.sample.throughput() > 0 {
		r.recordKnee(a, parked)
	}
	usual := cmp.Or(r.unqueued, &a.detector.usual)
	r.Parked = max(r.Parked, parked)
	if b.Wasteful(usual) || a.sample.Wasteful(usual) {
		r.Wasted = r.Wasted.max(b.peak)
		return
	}
	r.Answered = r.Answered.max(b.peak)
	if a.detector.ceiling > 0 {
		r.Slow = r.Slow.max(b.peak)
	}
	// A batch's peak may have come after most of it had started, so its load says better what they were quick under.
	use := Use{min(int64(math.Ceil(b.Load()))+parked, b.peak.Requests), b.peak.Bytes}
	if r.Quick.max(use) != r.Quick && r.servedWell(a, usual) {
		r.Quick = r.Quick.max(use)
	}
}

func (r *recorder) servedWell(a assessment, usual *Sample) bool {
	// Far more answers than at the knee show that the service has grown since, whatever its times are now.
	if r.Knee > 0 && a.sample.count >= ampleRequests && a.sample.throughput() > clearRise*r.Throughput {
		return true
	}
	// A kind that has not been seen before is as quick as it has ever been, unless others are slow.
	loss, alike := a.sample.Loss(usual)
	return loss.Value < negligibleLoss && (alike || a.detector.ceiling == 0)
}

// recordKnee keeps the highest knee seen. It errs high, since advice that is too low would shed traffic that the
// service can serve. So it takes the higher of the two measures of loss, and adds the usual's own standard error.
func (r *recorder) recordKnee(a assessment, parked int64) {
	s, usual, knee := a.sample, &a.detector.usual, a.detector.knee()
	if usual.answers.count >= fewestInBatch && usual.throughput() > 0 {
		direct, _ := s.byThroughput(usual)
		knee = max(knee, min(s.Load()*math.Exp(-direct.Value), mostHidden*knee))
	}
	r.Knee = max(r.Knee, knee*math.Exp(usual.ownError())+float64(parked))
	r.Throughput = max(r.Throughput, s.throughput())
	if r.unqueued == nil {
		r.unqueued = new(*usual)
	}
}

// Record copies the Meter's.
func (m *Meter) Record(now time.Duration) Record {
	r := m.record.Record
	r.Routes = m.kinds.routes(now)
	return r
}
