// Package moduleconf parses the settings that Envoy's configuration gives the module.
package moduleconf

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net"
	"strconv"

	"go.yaml.in/yaml/v4"
)

// Settings is the filter's filter_config. With no policy at all, the defaults apply.
type Settings struct {
	// PolicyFile is read again whenever it changes.
	PolicyFile string `json:"policy_file" yaml:"policy_file"`
	// Policy is a policy's text, for a control plane to deliver.
	Policy string `json:"policy" yaml:"policy"`
	// Admin is the admin port's HOST:PORT. Without it there is none.
	Admin string `json:"admin" yaml:"admin"`
}

// ClaimsKey names the filter state that holds jwt_authn's metadata as JSON. A module cannot read nested metadata
// itself, so a set_filter_state filter before it makes this copy.
const ClaimsKey = "plimsoll.claims"

// Parse takes YAML or JSON. Envoy passes a filter_config that is a Struct as JSON.
func Parse(text []byte) (s Settings, err error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return s, nil
	}
	// YAML cannot read the surrogate pairs in which Envoy's JSON writes some characters.
	if jsontext.Value(text).IsValid() {
		err = json.Unmarshal(text, &s, json.RejectUnknownMembers(true))
	} else {
		err = yaml.Load(text, &s, yaml.WithKnownFields())
	}
	if err != nil {
		return s, fmt.Errorf("filter_config takes policy_file or policy (as text, after a |), and admin: %w", err)
	}
	if s.PolicyFile != "" && s.Policy != "" {
		return s, errors.New("filter_config has both policy_file and policy; keep one")
	}
	if err := CheckAdmin(s.Admin); err != nil {
		return s, fmt.Errorf("filter_config.admin: %w", err)
	}
	return s, nil
}

// CheckAdmin refuses an address that could never be listened on.
func CheckAdmin(address string) error {
	_, port, _ := net.SplitHostPort(address) // a failure leaves no port
	if n, err := strconv.ParseUint(port, 10, 16); address != "" && (err != nil || n == 0) {
		return fmt.Errorf("%q is not HOST:PORT", address)
	}
	return nil
}
