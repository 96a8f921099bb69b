package metrics

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"

	"plimsoll/internal/ledger"
)

// A description is what all the series of one metric share.
type description struct {
	name, help string
	labels     []string // in the order that callers give their values
	// sorted has the indexes of labels, in the alphabetical order in which they are written.
	sorted []int
}

func describe(name, help string, labels ...string) *description {
	d := &description{name: "plimsoll_" + name, help: help, labels: labels}
	for _, label := range slices.Sorted(slices.Values(labels)) {
		d.sorted = append(d.sorted, slices.Index(labels, label))
	}
	return d
}

// A sink gathers one scrape, as the text of each metric. It writes the format by hand because a large
// policy has a quarter of a million series, and Prometheus's own library would allocate a dozen objects for each.
type sink map[*description]*bytes.Buffer

// add writes one series. Only a histogram's series have a suffix, and only its buckets have a bound.
func (s sink) add(d *description, kind, suffix, bound string, value float64, labels []string) {
	out := s[d]
	if out == nil {
		out = new(bytes.Buffer)
		s[d] = out
		fmt.Fprintf(out, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", d.name, d.help, kind)
	}
	text := append(append(out.AvailableBuffer(), d.name...), suffix...)
	separator := byte('{')
	label := func(name, value string) {
		// Values are the policy's names and our own words, so none needs an escape.
		text = append(append(text, separator), name...)
		text = append(append(append(text, `="`...), value...), '"')
		separator = ','
	}
	for _, i := range d.sorted {
		label(d.labels[i], labels[i])
	}
	if bound != "" {
		label("le", bound)
	}
	if separator == ',' {
		text = append(text, '}')
	}
	out.Write(append(strconv.AppendFloat(append(text, ' '), value, 'g', -1, 64), '\n'))
}

func (s sink) gauge(d *description, value float64, labels ...string) {
	s.add(d, "gauge", "", "", value, labels)
}

func (s sink) flag(d *description, set bool, labels ...string) {
	if set {
		s.gauge(d, 1, labels...)
	} else {
		s.gauge(d, 0, labels...)
	}
}

func (s sink) counter(d *description, value uint64, labels ...string) {
	s.add(d, "counter", "", "", float64(value), labels)
}

// histogram divides the values by unit.
func (s sink) histogram(d *description, h *ledger.Histogram, bounds *ledger.Bounds, unit float64, labels ...string) {
	var total uint64
	for i, n := range h.Buckets {
		bound := math.Inf(1)
		total += n
		if i < len(bounds) {
			bound = float64(bounds[i]) / unit
		}
		s.add(d, "histogram", "_bucket", strconv.FormatFloat(bound, 'g', -1, 64), float64(total), labels)
	}
	s.add(d, "histogram", "_sum", "", h.Sum/unit, labels)
	s.add(d, "histogram", "_count", "", float64(total), labels)
}

func (s sink) writeTo(w io.Writer) error {
	for _, d := range slices.SortedFunc(maps.Keys(s), func(a, b *description) int { return cmp.Compare(a.name, b.name) }) {
		if _, err := s[d].WriteTo(w); err != nil {
			return err
		}
	}
	return nil
}
