package admin

import "plimsoll/internal/pools"

// history has a point for each step, the oldest first.
type history struct {
	StepSeconds int `json:"step_seconds"`
	// These are requests a second.
	Admitted  []float32 `json:"admitted"`
	Shed      []float32 `json:"shed"`
	WouldShed []float32 `json:"would_shed"`

	PeakSlots []uint32  `json:"peak"`
	SlotLimit []uint32  `json:"limit"`
	PeakBytes []float32 `json:"peak_bytes"`
	ByteLimit []float32 `json:"limit_bytes"`
}

const mostPoints = 180

// condense averages the rates and keeps the peaks.
func condense(seconds []pools.Second) history {
	step := max((len(seconds)+mostPoints-1)/mostPoints, 1)
	n := len(seconds) / step
	floats, counts := func() []float32 { return make([]float32, n) }, func() []uint32 { return make([]uint32, n) }
	h := history{step, floats(), floats(), floats(), counts(), counts(), floats(), floats()}
	for second, s := range seconds[len(seconds)-n*step:] {
		i := second / step
		h.Admitted[i] += float32(s.Admitted) / float32(step)
		h.Shed[i] += float32(s.Shed) / float32(step)
		h.WouldShed[i] += float32(s.Shadowed) / float32(step)
		h.PeakSlots[i], h.SlotLimit[i] = max(h.PeakSlots[i], s.PeakSlots), s.SlotLimit
		h.PeakBytes[i], h.ByteLimit[i] = max(h.PeakBytes[i], s.PeakBytes), s.ByteLimit
	}
	return h
}
