package capacity

import (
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
	// unqueued is the usual, as of the first knee. The watch's own may later take a lasting queue for normal.
	unqueued *Sample
}

// beyondDoubt is in standard errors. One mistake stays in the record for good, so it asks for more than a limit does.
const beyondDoubt = 3

func (r *recorder) add(f finding, b *batch, parked int64) {
	if f.rise > 0 && f.again.Least(beyondDoubt) > f.rise/2 && f.sample.answers.count >= 1 {
		r.noteKnee(f, parked)
	}
	usual, peak := &f.watch.usual, b.peak
	if r.unqueued != nil {
		usual = r.unqueued
	}
	if r.Parked = max(r.Parked, parked); b.Wasteful(usual) || f.sample.Wasteful(usual) {
		r.Wasted = r.Wasted.max(peak)
		return
	}
	// A batch's peak may have come after most of it had started, so it is not what they were quick under.
	met := Use{min(int64(math.Ceil(b.Load()))+parked, peak.Requests), peak.Bytes}
	if r.Answered = r.Answered.max(peak); r.Quick.max(met) == r.Quick {
		return
	}
	// A kind that has not been seen before is as quick as it has ever been, unless others are slow.
	if loss, alike := f.sample.Loss(usual); loss.Value < asQuick && (alike || f.watch.ceiling == 0) {
		r.Quick = r.Quick.max(met)
	}
}

// noteKnee keeps the highest. It takes the higher of the two measures too, and allows for how little may be known of the usual.
func (r *recorder) noteKnee(f finding, parked int64) {
	s, usual, knee := f.sample, &f.watch.usual, f.watch.knee()
	if usual.answers.count >= fewestInBatch {
		direct, _ := s.byThroughput(usual)
		knee = max(knee, min(s.Load()*math.Exp(-direct.Value), mostHidden*knee))
	}
	unsure, _ := usual.likeForLike(usual)
	r.Knee = max(r.Knee, knee*math.Exp(unsure.Error)+float64(parked))
	r.Throughput = max(r.Throughput, s.Load()*s.answers.count/s.slotSeconds)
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
