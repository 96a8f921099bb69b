package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"plimsoll/internal/admin"
	"plimsoll/internal/advise"
	"plimsoll/internal/policy"
)

type adviseCommand struct {
	adminFlag
	Memory policy.Size `placeholder:"SIZE" help:"The most that the pools' bytes may add up to."`
	Policy string      `placeholder:"FILE" help:"The policy to start from, in place of the server's."`
}

func (c *adviseCommand) Run(ctx context.Context) error {
	answer, err := admin.Get(ctx, c.Admin, admin.ObservedPath)
	if err != nil {
		return err
	}
	var seen advise.Observation
	if err := json.Unmarshal(answer, &seen); err != nil {
		return fmt.Errorf("%s does not seem to be Plimsoll's admin port: %w", c.Admin, err)
	}
	var current *policy.Policy
	switch {
	case c.Policy != "":
		current, err = policy.Load(c.Policy)
	case seen.Policy != nil:
		current, err = policy.Parse("the server's policy", []byte(*seen.Policy))
	default:
		err = errors.New("the server's policy names tenants or header values, so it is shown only to 127.0.0.1; " +
			"run this beside the server or through a port-forward, or pass --policy")
	}
	if err != nil {
		return err
	}
	text, err := advise.Advise(current, seen.Pools, c.Memory)
	if err == nil {
		_, err = os.Stdout.Write(text)
	}
	return err
}
