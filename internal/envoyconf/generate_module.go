package envoyconf

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"plimsoll/internal/moduleconf"
	"plimsoll/internal/policy"
)

// Module is where Envoy finds the module and its policy.
type Module struct {
	Library string
	// PolicyFile is for Envoy, and empty for the default policy. A control plane delivers the policy's text instead.
	PolicyFile string
}

// podAdminPort is the module's admin port in a pod. It is an unusual number, since a sidecar shares its ports with the service.
const podAdminPort = "19090"

// moduleSettings writes the module's filter_config. The key is policy or policy_file, and is left out if value is empty.
func moduleSettings(admin, key, value string) (string, error) {
	if err := moduleconf.CheckAdmin(admin); err != nil {
		return "", fmt.Errorf("--admin: %w", err)
	}
	settings := "admin: " + quote(admin) + "\n"
	if value != "" {
		text := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
		if strings.ContainsAny(value, "\u0085\u2028\u2029") { // line breaks to some parsers, and not to others
			text.Style = yaml.DoubleQuotedStyle
		}
		settings += string(must(yaml.Dump(map[string]*yaml.Node{key: text}, yaml.WithIndent(2), yaml.WithLineWidth(-1))))
	}
	return settings, nil
}

// inlineSettings is moduleSettings for Istio and Envoy Gateway, whose resource carries the policy's text.
func (o Options) inlineSettings(p *policy.Policy, defaultAdmin string) (string, error) {
	text, _, _ := transform.String(unicode.BOMOverride(transform.Nop), p.Text) // it has been parsed, so it decodes
	settings, err := moduleSettings(cmp.Or(o.Admin, defaultAdmin), "policy", strings.ReplaceAll(text, "\r\n", "\n"))
	if !path.IsAbs(o.Module.Library) {
		err = errors.Join(err, errors.New("--module: give the library's whole path in the proxy's container, such as /opt/plimsoll/libplimsoll.so"))
	}
	return settings, err
}

// moduleFilters gives the module's filter, after any that it needs.
func (o Options) moduleFilters(p *policy.Policy, settings string) (filters []string) {
	if len(p.Reads.Claims) > 0 {
		filters = append(filters, render("module-claims", templateValues{"claims_key": moduleconf.ClaimsKey, "claims_format": claimsFormat}))
	}
	return append(filters, render("module", templateValues{"name": quote(o.name()), "library": quote(o.Module.Library), "module_settings": settings}))
}
