package envoyconf

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"

	"plimsoll/internal/policy"
)

// Check judges the configuration in r against p. filter chooses among several ext_proc
// filters or modules, and may be empty if there is one. An error means that nothing was judged.
func Check(p *policy.Policy, r io.Reader, filter string) (*Report, error) {
	root, err := read(r)
	if err != nil {
		return nil, err
	}
	c := findContents(root)
	instances, err := c.instances()
	switch {
	case err != nil:
		return nil, err
	case len(instances) == 0 && len(c.unjudged) > 0:
		return nil, fmt.Errorf("%s; %s", c.unjudged[0], checkTheDump)
	case !c.recognised && len(c.otherKinds) > 0:
		return nil, fmt.Errorf("%s, only %s; if one of those configures Envoy, %s", nothingFound, firstFew(slices.Sorted(maps.Keys(c.otherKinds))), checkTheDump)
	case !c.recognised:
		return nil, errors.New(nothingFound)
	}
	report := &Report{Places: map[Finding][]string{}}
	report.Filter, err = chooseFilter(instances, filter)
	if err != nil {
		return nil, err
	}
	instances = slices.DeleteFunc(instances, func(inst *instance) bool { return inst.name != report.Filter })
	for _, inst := range instances {
		inst.release = c.release
		report.Instances = append(report.Instances, inst.place)
		if err := inst.judge(p, report); err != nil {
			return nil, fmt.Errorf("%s: %w", inst.place, err)
		}
	}
	judgeSharing(instances, report)
	if err := c.judgeBypasses(instances, report); err != nil {
		return nil, err
	}
	for _, cause := range c.unjudged {
		report.add("the whole configuration", Finding{unseen, cause, "what it does to the filter was not judged", checkTheDump})
	}
	if len(report.Instances) == 0 {
		report.add("the whole configuration", noFilterFinding(filter, c.dynamic))
	}
	report.finish()
	return report, nil
}

const (
	nothingFound = "found no Envoy bootstrap, config_dump, EnvoyFilter or EnvoyExtensionPolicy"
	uncounted    = "requests reach the service uncounted"
)

func noFilterFinding(filter string, dynamic bool) Finding {
	f := Finding{noFilter, "there is no ext_proc filter or module", uncounted, "add the one that `extproc generate` prints"}
	if filter != "" {
		f.Cause += " named " + filter
	}
	if dynamic {
		f.Fix = "listeners come from a control plane, so check the admin port's /config_dump; if this is that, " + f.Fix
	}
	return f
}

// chooseFilter returns the name of the filter to judge. Envoy Gateway and composite filters make
// up names with slashes in them, so wanted may be a whole name or a part between slashes.
func chooseFilter(instances []*instance, wanted string) (string, error) {
	names := map[string]bool{}
	for _, inst := range instances {
		if wanted == "" || strings.Contains("/"+inst.name+"/", "/"+wanted+"/") {
			names[inst.name] = true
		}
	}
	switch sorted := slices.Sorted(maps.Keys(names)); {
	case names[wanted] && wanted != "" || len(names) == 0:
		return wanted, nil
	case len(names) == 1:
		return sorted[0], nil
	default:
		return "", fmt.Errorf("there are several ext_proc filters or modules; choose Plimsoll's with --filter: %s", strings.Join(sorted, ", "))
	}
}

// An instance is one use of a filter that may be Plimsoll's, with as much of the configuration around it as the file shows.
type instance struct {
	httpFilter
	place string // where it is, in words for the user
	// filter decodes an ext_proc filter's settings. It is not called for the module.
	filter func(*decoder) (*filterv3.ExternalProcessor, error)
	// istio is true if Istio will read the settings, rather than Envoy.
	istio bool
	// chain is nil for an Istio or Envoy Gateway resource, since the control plane builds the chains.
	chain *chain
	// manager is the connection manager, or as much of it as can be seen.
	manager tree
	// before and after are the other HTTP filters, where they can be seen.
	before, after []httpFilter
	// everyHost is what an EnvoyFilter merges into each virtual host.
	everyHost tree
	release   release
	// judgePlacement judges how the filter is attached, which differs between a listener, an EnvoyFilter and an EnvoyExtensionPolicy.
	judgePlacement func(*policy.Policy) findings
	clusters       map[string]tree
	// allClusters is true if no cluster can come from elsewhere.
	allClusters bool
	routes      func() []route
}

func filterDecoder(settings tree) func(*decoder) (*filterv3.ExternalProcessor, error) {
	return func(d *decoder) (*filterv3.ExternalProcessor, error) {
		f := &filterv3.ExternalProcessor{}
		return f, d.decode(settings, f)
	}
}

func (inst *instance) judge(p *policy.Policy, report *Report) (err error) {
	var f *filterv3.ExternalProcessor // nil for the module
	if inst.typeName == moduleType {
		p = inst.modulePolicy(p)
	} else {
		d := &decoder{lenient: !inst.istio}
		if f, err = inst.filter(d); err != nil {
			return err
		}
		report.add(inst.place, inst.judgeUnknown(d.unknown)...)
	}
	report.add(inst.place, inst.bypasses...)
	report.add(inst.place, inst.judgePlacement(p)...)
	report.add(inst.place, inst.judgeNeighbours(p, f)...)
	report.add(inst.place, inst.judgeWindows(p)...)
	return inst.judgeRoutes(p, f, report)
}

func (inst *instance) judgeUnknown(paths []string) (found findings) {
	for _, path := range paths {
		if inst.istio {
			found.add(misspelt, fmt.Sprintf("the filter has no %q", path), "Istio drops it in silence, and the default applies", "correct the spelling")
		} else {
			found.add(unseen, fmt.Sprintf("the filter's %q is not known here", path), "it was not judged",
				"correct the spelling, unless it is from a newer Envoy")
		}
	}
	return found
}

// judgeSettings judges the filter's settings, which may include a route's overrides. For the module, f is nil.
func (inst *instance) judgeSettings(p *policy.Policy, f *filterv3.ExternalProcessor) findings {
	if f == nil {
		return inst.judgeModule(p)
	}
	j := &judge{p: p, f: f, gateway: strings.HasPrefix(inst.name, gatewayPrefix)}
	j.verdicts()
	j.modes()
	j.replies()
	j.messageTimeout()
	j.headers()
	j.attributesAndMetadata()
	return append(j.findings, inst.judgeCluster(p, f)...)
}
