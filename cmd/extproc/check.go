package main

import (
	"fmt"
	"os"

	"plimsoll/internal/envoyconf"
	"plimsoll/internal/policy"
)

type checkCommand struct {
	policyFlag
	Filter string `placeholder:"NAME" help:"Which ext_proc filter is Plimsoll's, if there are several."`
	Config string `arg:"" help:"An Envoy bootstrap or config_dump, an EnvoyFilter or an EnvoyExtensionPolicy; - for standard input."`
}

func (c *checkCommand) Run() error {
	p, err := policy.Load(c.Policy)
	if err != nil {
		return err
	}
	name, config := "standard input", os.Stdin
	if c.Config != "-" {
		if config, err = os.Open(c.Config); err != nil {
			return err
		}
		defer config.Close()
		name = c.Config
	}
	report, err := envoyconf.Check(p, config, c.Filter)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	fmt.Print(report)
	if len(report.Failures()) > 0 {
		return fmt.Errorf("%s: this configuration would defeat the policy", name)
	}
	return nil
}
