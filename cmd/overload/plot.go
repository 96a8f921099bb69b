package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
)

// A plot is one figure of the sweep against offered load.
type plot struct {
	file, title string
	ticks       []float64
	scale       func(float64) float64
	value       func(reading) float64
}

func drawPlots(r results) error {
	return errors.Join(
		plot{
			file: "goodput.svg", title: "Goodput: answers a second within the 1 s deadline",
			ticks: []float64{0, 200, 400, 600, 800}, scale: func(v float64) float64 { return v },
			value: reading.goodput,
		}.draw(r),
		plot{
			file: "critical-latency.svg", title: "Critical requests: p95 of those served, in ms",
			ticks: []float64{20, 50, 100, 200, 500, 1000}, scale: math.Log,
			value: func(at reading) float64 { return at.latency(critical, 95) },
		}.draw(r))
}

// Mid-tones, which show on white and on black. Dashes and markers differ too.
const ink = "#7d8590"

var styles = map[string]struct{ label, colour, dashes, marker string }{
	"no-limit":             {"No limit", ink, "2 4", "M-5-2h3v-3h4v3h3v4h-3v3h-4v-3h-3z"},
	"breaker":              {"Envoy breaker", "#c98500", "8 4", "M0-6l6 10h-12z"},
	"two-breakers":         {"Envoy, two breakers", "#1a9e77", "12 3 2 3", "M0 6l6-10h-12z"},
	"adaptive-concurrency": {"Envoy adaptive", "#b565d8", "4 4", "M0-6l6 6-6 6-6-6z"},
	haproxyName:            {"HAProxy", "#e5534b", "16 5", "M-5-5h10v10h-10z"},
	plimsollName:           {"Plimsoll's server", "#2f81f7", "none", "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0z"},
	moduleName:             {"Plimsoll's module", "#1aa3b8", "none", "M0 6l6-6-6-6-6 6z"},
}

// The edges of the plotted area, and where the legend starts.
const left, right, top, bottom, legend = 56.0, 520.0, 48.0, 320.0, 548.0

type canvas struct{ strings.Builder }

func (c *canvas) text(x, y float64, anchor, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, anchor, ink, text)
}

func (c *canvas) line(points, colour, dashes string, width float64) {
	fmt.Fprintf(c, `<polyline points="%s" fill="none" stroke="%s" stroke-dasharray="%s" stroke-width="%g"/>`+"\n", points, colour, dashes, width)
}

func (c *canvas) marker(x, y float64, shape, colour string, filled bool) {
	fill := "none"
	if filled {
		fill = colour
	}
	fmt.Fprintf(c, `<path transform="translate(%.1f %.1f)" d="%s" fill="%s" stroke="%s" stroke-width="1.5"/>`+"\n", x, y, shape, fill, colour)
}

func xy(x, y float64) string { return fmt.Sprintf("%.1f,%.1f ", x, y) }

// along places v between the first and last of ticks, from 0 to 1.
func along(v float64, ticks []float64, scale func(float64) float64) float64 {
	return (scale(v) - scale(ticks[0])) / (scale(ticks[len(ticks)-1]) - scale(ticks[0]))
}

func (p plot) draw(r results) error {
	x := func(load float64) float64 { return left + (right-left)*along(load, sweepLoads, math.Log) }
	y := func(v float64) float64 { return bottom - (bottom-top)*along(v, p.ticks, p.scale) }
	var c canvas
	fmt.Fprintf(&c, `<svg xmlns="http://www.w3.org/2000/svg" width="760" height="376" viewBox="0 0 760 376" font-family="sans-serif" font-size="14">`+"\n<title>%s</title>\n", p.title)
	c.text(left, 24, "start", p.title)
	for _, tick := range p.ticks {
		c.line(xy(left, y(tick))+xy(right, y(tick)), ink, "none", 0.3)
		c.text(left-12, y(tick)+5, "end", fmt.Sprint(tick))
	}
	for _, load := range sweepLoads {
		c.text(x(load), bottom+24, "middle", fmt.Sprint(load, "×"))
	}
	c.text((left+right)/2, bottom+46, "middle", "Offered load, in multiples of capacity")
	for i, who := range sweep.lineUp() {
		style, points := styles[who.name], ""
		for j, at := range r[who.name] {
			// Nothing served has no latency, and no place on a logarithmic scale.
			if v := p.value(at); !math.IsInf(y(v), 0) {
				points += xy(x(sweepLoads[j]), y(v))
				c.marker(x(sweepLoads[j]), y(v), style.marker, style.colour, at.served(critical) >= 99)
			}
		}
		c.line(points, style.colour, style.dashes, 2)
		row := top + 26*float64(len(r)-1-i)
		c.line(xy(legend, row)+xy(legend+48, row), style.colour, style.dashes, 2)
		c.marker(legend+24, row, style.marker, style.colour, true)
		c.text(legend+56, row+5, "start", style.label)
	}
	c.text(legend, bottom-18, "start", "Hollow: under 99% of")
	c.text(legend, bottom, "start", "critical requests served")
	c.WriteString("</svg>\n")
	return os.WriteFile(filepath.Join(*images, p.file), []byte(c.String()), 0o644)
}
