package advise

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"time"

	"plimsoll/internal/policy"
)

const (
	// The next run of the same traffic may peak a little higher.
	peakRoom = 1.4
	// A slot is held a little longer than the service works on its request.
	kneeRoom = 1.2
	// Less traffic than this has not shown its busy hours.
	thorough = 24 * time.Hour
)

// sized is a value and the evidence for it.
type sized struct {
	value    int64
	evidence string
}

// sizing is the advice for one pool.
type sizing struct {
	requests, bytes, maxBody sized
	queueSize                *sized // nil to leave it
}

// Advise gives the current policy with its limits sized, set to enforce. If memory is
// not 0, the pools' bytes add up to no more than that.
func Advise(current *policy.Policy, seen map[string]Seen, memory policy.Size) ([]byte, error) {
	var requests uint64
	var span time.Duration
	var measured, unmeasured []*sized // the pools' bytes
	sizings := make([]sizing, len(current.Pools))
	for i, pool := range current.Pools {
		s := seen[pool.Name]
		n, _ := s.total()
		requests, span = requests+n, max(span, s.Last-s.First)
		sizings[i] = size(pool, &s)
		if s.Peak.Bytes > 0 {
			measured = append(measured, &sizings[i].bytes)
		} else {
			unmeasured = append(unmeasured, &sizings[i].bytes)
		}
	}
	if requests == 0 {
		return nil, errors.New("the server has seen no traffic, so there is nothing to advise from; is Envoy sending it any?")
	}
	if memory > 0 {
		fitMemory(int64(memory), measured, unmeasured)
	}

	doc, err := newDocument(current.Text)
	if err != nil {
		return nil, err
	}
	if current.Shadow {
		doc.set("enforce", "was in shadow", "mode")
	}
	for i, pool := range current.Pools {
		s := &sizings[i]
		if s.maxBody.value > s.bytes.value {
			s.maxBody = sized{s.bytes.value, "no body can be larger than bytes; " + s.maxBody.evidence}
		}
		doc.set(fmt.Sprint(s.requests.value), s.requests.evidence, "pools", pool.Name, "requests")
		doc.set(policy.Size(s.bytes.value).String(), s.bytes.evidence, "pools", pool.Name, "bytes")
		doc.set(policy.Size(s.maxBody.value).String(), s.maxBody.evidence, "pools", pool.Name, "max_body")
		if s.queueSize != nil {
			doc.set(fmt.Sprint(s.queueSize.value), s.queueSize.evidence, "pools", pool.Name, "queue", "size")
		}
	}

	heading := fmt.Sprintf("# Sized from %d requests over %v.\n", requests, span.Round(time.Second))
	if span < thorough {
		heading += "# That is little to go on: it has not seen a whole day, so busier hours and larger bodies may be to come.\n"
	}
	text, err := doc.text()
	if err != nil {
		return nil, err
	}
	text = append([]byte(heading), text...)
	if _, err := policy.Parse("the advised policy", text); err != nil {
		return nil, fmt.Errorf("these limits do not suit the rest of the policy:\n%w", err)
	}
	return text, nil
}

func size(pool *policy.Pool, s *Seen) sizing {
	const unseen = "no traffic was seen"
	out := sizing{requests: sized{pool.Limit.Requests, unseen}, bytes: sized{pool.Limit.Bytes, unseen}, maxBody: sized{pool.MaxBody, unseen}}
	requests, lowest := s.total()
	if requests == 0 {
		return out
	}
	// limitFor is the limit at which the lowest priority seen has this much room.
	threshold := int64(pool.Thresholds[lowest])
	limitFor := func(room int64) int64 { return room * s.Replicas * 100 / threshold }
	notes := ""
	if threshold < 100 {
		notes += fmt.Sprintf("; %v, the lowest priority seen, gets %d%%", lowest, threshold)
	}
	if s.Replicas > 1 {
		notes += fmt.Sprintf("; times %d replicas, taken to be like this one", s.Replicas)
	}

	peak := s.Peak.Requests
	room := max(int64(math.Round(peakRoom*float64(peak))), peak+1)
	evidence := fmt.Sprintf("%d at once at the most: this is demand, not capacity", peak)
	if s.Shed > 0 {
		evidence += fmt.Sprintf(", and %d that were shed are not in it", s.Shed)
	}
	// An adaptive pool finds the knee for itself, and one replica cannot see the fleet's.
	if k, found := findKnee(s.Curve[:]); found && pool.AdaptiveMin == 0 && !pool.Shared {
		waiters := room
		room = min(room, int64(math.Ceil(kneeRoom*k.concurrency)))
		evidence = fmt.Sprintf("the knee: throughput stopped rising at about %.0f at once, and %.0f a second", k.concurrency, k.throughput)
		// Only those that could be served within the wait are worth room in the queue.
		if waiters = min(waiters-room, int64(k.throughput*pool.QueueWait.Seconds())); waiters > int64(pool.QueueSize) {
			out.queueSize = &sized{waiters, fmt.Sprintf("for a burst like the %d seen at once", peak)}
		}
	}
	out.requests = sized{max(limitFor(room), pool.AdaptiveMin), evidence + notes}
	out.sizeBodies(pool, s, limitFor, notes)
	return out
}

func (out *sizing) sizeBodies(pool *policy.Pool, s *Seen, limitFor func(int64) int64, notes string) {
	if s.Peak.Bytes == 0 {
		out.bytes.evidence, out.maxBody.evidence = "no bodies were seen", "no bodies were seen"
	} else {
		out.maxBody.evidence = "the largest body weighed " + policy.Size(s.Largest).Rounded()
		evidence := policy.Size(s.Peak.Bytes).Rounded() + " at once at the most"
		if s.Largest < pool.MaxBody && s.Peak.Bytes >= pool.MaxBody {
			evidence += ", with any body of undeclared length weighing max_body"
		}
		out.bytes = sized{roundDown(limitFor(int64(math.Ceil(peakRoom * float64(s.Peak.Bytes))))), evidence + notes}
	}
	if s.Oversized > 0 {
		out.maxBody.value = max(pool.MaxBody, roundDown(s.Largest*5/4))
		out.maxBody.evidence += fmt.Sprintf(", and %d were over the old %v", s.Oversized, policy.Size(pool.MaxBody))
	}
	if s.TooLarge > 0 {
		out.maxBody.evidence += fmt.Sprintf(", not counting %d that were refused as too large", s.TooLarge)
	}
}

// roundDown keeps five bits, which loses a sixteenth at most and reads well.
func roundDown(bytes int64) int64 {
	shift := max(bits.Len64(uint64(bytes))-5, 0)
	return bytes >> shift << shift
}
