package deploy

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	metricsv3 "github.com/envoyproxy/go-control-plane/envoy/config/metrics/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"plimsoll/test/rig"
)

const (
	alertsFile    = "deploy/chart/monitoring/alerts.yaml"
	dashboardFile = "deploy/chart/monitoring/dashboard.json"
)

// values lists what a key holds, at any depth of a file of the repository.
func values(t *testing.T, path, key string) (all []string) {
	t.Helper()
	for _, o := range find(parse(t, read(t, path))[0], func(o object) bool { return o[key] != nil }) {
		all = append(all, o[key].(string))
	}
	require.NotEmpty(t, all, "%s in %s", key, path)
	return all
}

// afterOneRequest returns a stack that has served a request. It has no filter if server is nil.
func afterOneRequest(t *testing.T, server *rig.ServerOptions) *rig.Stack {
	t.Helper()
	stack, err := rig.StartStack(rig.StackOptions{Server: server})
	rig.Check(t, err)
	t.Cleanup(func() { assert.NoError(t, stack.Stop()) })
	resp, err := http.Get(stack.Envoy.URL())
	require.NoError(t, err)
	defer resp.Body.Close()
	require.Equal(t, http.StatusOK, resp.StatusCode)
	return stack
}

func scrape(t *testing.T, target interface{ Metrics() (string, error) }) string {
	t.Helper()
	page, err := target.Metrics()
	require.NoError(t, err)
	return page
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	t.Parallel()
	run(t, "", tool(t, "promtool"), "test", "rules", "testdata/alerts_test.yaml")
	for _, alert := range values(t, alertsFile, "alert") {
		tests := read(t, "test/deploy/testdata/alerts_test.yaml") + read(t, "test/deploy/monitoring_test.go")
		assert.Contains(t, tests, alert, "has no test")
		assert.Contains(t, read(t, "docs/operations.md"), alert, "has no advice")
	}
}

func TestDashboardsQueriesParse(t *testing.T) {
	t.Parallel()
	var rules []object
	for i, query := range values(t, dashboardFile, "expr") {
		rules = append(rules, object{"record": fmt.Sprint("query", i), "expr": strings.ReplaceAll(query, "$__rate_interval", "1m")})
	}
	run(t, "", tool(t, "promtool"), "check", "rules", file(t, format(t, object{"groups": []object{{"name": "dashboard", "rules": rules}}})))
}

func TestEveryMetricNamedIsExportedAndWellFormed(t *testing.T) {
	t.Parallel()
	store, err := rig.StartValkey("")
	rig.Check(t, err)
	t.Cleanup(store.Stop)
	stack := afterOneRequest(t, &rig.ServerOptions{Policy: "mode: shadow\n" + sharedPolicy(store.URL())})
	own := scrape(t, stack.Server)
	run(t, own, tool(t, "promtool"), "check", "metrics")

	// Labels of Envoy's look like metrics, and are held to the same.
	names := regexp.MustCompile(`\b(plimsoll|envoy)_\w+`)
	exported := names.FindAllString(own+scrape(t, stack.Envoy), -1)
	for _, query := range slices.Concat(values(t, alertsFile, "expr"), values(t, dashboardFile, "expr"), values(t, dashboardFile, "query")) {
		for _, name := range names.FindAllString(query, -1) {
			assert.True(t, slices.Contains(exported, name), "nothing exports %s", name)
		}
	}
}

// likeIstio has Envoy name its statistics as Istio's bootstrap does.
func likeIstio(c *rig.Config) {
	c.Manager.StatPrefix = "outbound_0.0.0.0_8080;"
	c.Bootstrap.StatsConfig = &metricsv3.StatsConfig{UseAllDefaultTags: wrapperspb.Bool(false), StatsTags: []*metricsv3.TagSpecifier{{
		TagName: "http_conn_manager_prefix", TagValue: &metricsv3.TagSpecifier_Regex{Regex: `^http\.(([_.\w]*);\.)`},
	}}}
}

// Real Envoys give the series, which then go on rising as they began.
func TestEachStateOfARealEnvoyFiresItsOwnAlert(t *testing.T) {
	t.Parallel()
	failClosed := func(c *rig.Config) { c.Filter.FailureModeAllow = false }
	impatient := func(c *rig.Config) { c.Filter.MessageTimeout = durationpb.New(100 * time.Millisecond) }
	someRoutes := func(c *rig.Config) {
		c.Route("http").Match = &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Path{Path: "/"}}
	}
	counter := regexp.MustCompile(`(?m)^(envoy_http_\w+)\{(.*)\} (\d+)$`)
	var series, firing []object
	for state, c := range map[string]struct {
		bare   bool
		signal os.Signal
		edits  []rig.Edit
		alert  string
	}{
		"sound":           {},
		"half are 404":    {edits: []rig.Edit{someRoutes}},
		"bare":            {bare: true, alert: "PlimsollBypassed"},
		"dead and open":   {signal: os.Kill, alert: "PlimsollFailingOpen"},
		"dead and closed": {signal: os.Kill, edits: []rig.Edit{failClosed}, alert: "PlimsollFailingClosed"},
		"hung and closed": {signal: syscall.SIGSTOP, edits: []rig.Edit{failClosed, impatient}, alert: "PlimsollFailingClosed"},
	} {
		for style, edits := range map[string][]rig.Edit{"plain": c.edits, "Istio": append([]rig.Edit{likeIstio}, c.edits...)} {
			options := rig.StackOptions{Server: &rig.ServerOptions{}, Envoy: rig.EnvoyOptions{Edits: edits}}
			if c.bare {
				options.Server = nil
			}
			stack, err := rig.StartStack(options)
			rig.Check(t, err)
			if c.signal != nil {
				require.NoError(t, stack.Server.Signal(c.signal))
			}
			for _, path := range []string{"/", "/other", "/", "/other"} {
				resp, err := http.Get(stack.Envoy.URL() + path)
				require.NoError(t, err)
				resp.Body.Close()
			}
			instance := state + ", " + style
			for _, m := range counter.FindAllStringSubmatch(scrape(t, stack.Envoy), -1) {
				series = append(series, object{"series": fmt.Sprintf(`%s{job="envoy",instance=%q,%s}`, m[1], instance, m[2]), "values": "0+" + m[3] + "x80"})
			}
			require.NoError(t, stack.Stop())
			if c.alert != "" {
				firing = append(firing, object{"labels": fmt.Sprintf(`{alertname=%q, alertstate="firing", instance=%q}`, c.alert, instance), "value": 1})
			}
		}
	}
	alerts, err := filepath.Abs(filepath.Join(root, alertsFile))
	require.NoError(t, err)
	run(t, "", tool(t, "promtool"), "test", "rules", file(t, format(t, object{
		"rule_files": []string{alerts},
		"tests": []object{{"interval": "15s", "input_series": series, "promql_expr_test": []object{{
			"expr": "count by (alertname, alertstate, instance) (ALERTS)", "eval_time": "20m", "exp_samples": firing,
		}}}},
	})))
}

func TestChartOffersMonitoringOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	assert.NotRegexp(t, "(?i)prometheus|PodMonitor|grafana", istio.chart(t, "{}"))

	annotated := resource(t, istio.chart(t, "{}", "monitoring.scrape=annotations,podAnnotations.a=b"), "Deployment")
	assert.Equal(t, object{"a": "b", "prometheus.io/scrape": "true", "prometheus.io/port": "9090"}, at(annotated, "spec", "template", "metadata", "annotations"))

	manifests := istio.chart(t, "{}", "monitoring.scrape=podMonitor,monitoring.dashboard=true,monitoring.labels.release=kube")
	monitor := resource(t, manifests, "PodMonitor")
	assert.Equal(t, "kube", at(monitor, "metadata", "labels", "release"))
	assert.Equal(t, at(annotated, "spec", "selector"), at(monitor, "spec", "selector"))
	assert.Contains(t, at(podSpec(t, manifests), "containers", 0, "ports"), object{"name": at(monitor, "spec", "podMetricsEndpoints", 0, "port"), "containerPort": 9090})

	var dashboards []any
	for _, o := range parse(t, manifests) {
		if at(o, "metadata", "labels", "grafana_dashboard") == "1" {
			dashboards = append(dashboards, at(o, "data", "plimsoll.json"))
		}
	}
	assert.Equal(t, []any{read(t, dashboardFile)}, dashboards)
}

func TestChartsAlertsWatchOnlyItsOwnEnvoys(t *testing.T) {
	t.Parallel()
	for matchers, manifests := range map[string]string{
		`namespace="shop"`:                 istio.chart(t, "{}", "monitoring.alerts=true"),
		`namespace="envoy-gateway-system"`: envoyGateway.chart(t, "{}", "monitoring.alerts=true"),
		`pod=~"edge-.*"`:                   istio.chart(t, "{}", `monitoring.alerts=true,monitoring.envoyMatchers=pod=~"edge-.*"`),
	} {
		spec := resource(t, manifests, "PrometheusRule")["spec"]
		assert.Equal(t, parse(t, strings.ReplaceAll(read(t, alertsFile), `job!=""`, matchers))[0], spec)
		run(t, "", tool(t, "promtool"), "check", "rules", file(t, format(t, spec)))
	}
}
