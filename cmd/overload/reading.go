package main

import (
	"slices"

	"plimsoll/test/rig"
)

const mebibyte = 1 << 20

// A reading is what became of the requests that ended in a window.
type reading struct {
	window
	outcomes []rig.Outcome
	peak     rig.Usage // since the service started, warm-up included
	limit    float64
}

// goodput is answers a second that came within the deadline.
func (r reading) goodput() (rate float64) {
	for _, o := range r.outcomes {
		rate += float64(o.Served) / r.length.Seconds()
	}
	return rate
}

// carried is the MiB a second in the bodies of those requests.
func (r reading) carried() (rate float64) {
	for _, o := range r.outcomes {
		rate += float64(o.Served*o.Body) / mebibyte / r.length.Seconds()
	}
	return rate
}

func (r reading) peakMiB() float64 { return float64(r.peak.Bytes) / mebibyte }

func (r reading) class(name string) rig.Outcome {
	return r.outcomes[slices.IndexFunc(r.outcomes, func(o rig.Outcome) bool { return o.Name == name })]
}

// served is in percent.
func (r reading) served(class string) float64 {
	o := r.class(class)
	return 100 * float64(o.Served) / float64(max(o.Sent, 1))
}

// latency is a percentile over the served, in milliseconds.
func (r reading) latency(class string, percentile float64) float64 {
	return 1000 * r.class(class).Percentile(percentile).Seconds()
}
