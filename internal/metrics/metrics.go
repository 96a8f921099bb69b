// Package metrics shows the pools and the front end to Prometheus. It reads them
// when scraped, so a request pays nothing for it.
package metrics

import (
	"errors"
	"io"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"plimsoll/internal/exchange"
)

// Sources is what the metrics are read from.
type Sources struct {
	Gate      *exchange.Gate
	FrontEnd  exchange.FrontEnd
	TLSFailed func() bool
	Version   string
}

// ContentType is the media type of a Writer's output.
var ContentType = string(expfmt.NewFormat(expfmt.TypeTextPlain))

// Writer returns a function that writes the metrics as they stand.
func Writer(from Sources) func(io.Writer) error {
	process := prometheus.NewRegistry()
	process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "plimsoll_build_info", Help: "Always 1, labelled with the version.", ConstLabels: prometheus.Labels{"version": from.Version},
		}, func() float64 { return 1 }))
	return func(w io.Writer) error {
		families, err := process.Gather()
		for _, family := range families {
			if err == nil {
				_, err = expfmt.MetricFamilyToText(w, family)
			}
		}
		return errors.Join(err, from.gather().writeTo(w))
	}
}

func (from Sources) gather() sink {
	s, set := sink{}, from.Gate.Pools
	s.gauge(openStreams, float64(from.FrontEnd.Open()))
	s.counter(exempt, from.Gate.Exempt())
	s.flag(shadowMode, set.View().Policy.Shadow)
	reloads := set.Reloads()
	s.counter(policyReloads, reloads.Done, "ok")
	s.counter(policyReloads, reloads.Failed, "error")
	s.flag(reloadFailed, reloads.Err != nil)
	s.flag(tlsReloadFailed, from.TLSFailed())
	for _, problem := range from.FrontEnd.Problems() {
		s.flag(misconfigured, problem.Active(), problem.Name)
	}
	for status := range set.Statuses() {
		s.pool(status)
	}
	return s
}

var (
	openStreams     = describe("open_streams", "Streams that Envoy has open to this server.")
	exempt          = describe("exempt_total", "Requests that a rule exempted.")
	shadowMode      = describe("shadow_mode", "1 if every pool is in shadow mode, when nothing is refused or delayed.")
	policyReloads   = describe("policy_reloads_total", "Reloads of the policy, by result.", "result")
	misconfigured   = describe("misconfigured", "1 while Envoy's behaviour shows a wrong set-up.", "problem")
	tlsReloadFailed = describe("tls_reload_failed", "1 while the TLS files are bad and older ones are in force.")
	reloadFailed    = describe("policy_reload_failed", "1 while the policy file is bad and an older policy is in force.")
)
