// Package metrics shows the pools and the front end to Prometheus. It reads them
// when scraped, so a request pays nothing for it.
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"plimsoll/internal/exchange"
)

// Sources is what the metrics are read from.
type Sources struct {
	Gate      *exchange.Gate
	FrontEnd  exchange.FrontEnd
	TLSFailed func() bool
	Version   string
}

// Handler serves the metrics.
func Handler(from Sources) http.Handler {
	set := from.Gate.Pools
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
			s := sink(out)
			s.gauge(buildInfo, 1, from.Version)
			s.gauge(openStreams, float64(from.FrontEnd.Open()))
			s.counter(exempt, from.Gate.Exempt())
			s.flag(shadowMode, set.View().Policy.Shadow)
			reloads := set.Reloads()
			s.counter(policyReloads, reloads.Done, "ok")
			s.counter(policyReloads, reloads.Failed, "error")
			s.flag(reloadFailed, reloads.Err != nil)
			s.flag(tlsReloadFailed, from.TLSFailed())
			for _, problem := range from.FrontEnd.Problems() {
				s.flag(misconfigured, problem.Active, problem.Name)
			}
			for _, status := range set.Statuses() {
				s.pool(&status)
			}
		}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

var (
	buildInfo       = describe("build_info", "Always 1, labelled with the version.", "version")
	openStreams     = describe("open_streams", "Streams that Envoy has open to this server.")
	exempt          = describe("exempt_total", "Requests that a rule exempted.")
	shadowMode      = describe("shadow_mode", "1 if every pool is in shadow mode, when nothing is refused or delayed.")
	policyReloads   = describe("policy_reloads_total", "Reloads of the policy, by result.", "result")
	misconfigured   = describe("misconfigured", "1 while Envoy's behaviour shows a wrong set-up.", "problem")
	tlsReloadFailed = describe("tls_reload_failed", "1 while the TLS files are bad and older ones are in force.")
	reloadFailed    = describe("policy_reload_failed", "1 while the policy file is bad and an older policy is in force.")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("plimsoll_"+name, help, labels, nil)
}

type sink chan<- prometheus.Metric

func (s sink) gauge(d *prometheus.Desc, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
}

func (s sink) flag(d *prometheus.Desc, set bool, labels ...string) {
	if set {
		s.gauge(d, 1, labels...)
	} else {
		s.gauge(d, 0, labels...)
	}
}

func (s sink) counter(d *prometheus.Desc, value uint64, labels ...string) {
	s <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(value), labels...)
}
