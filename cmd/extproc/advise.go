package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"plimsoll/internal/admin"
	"plimsoll/internal/advise"
	"plimsoll/internal/policy"
)

type adviseCommand struct {
	Admin         []string    `default:"127.0.0.1:9090" placeholder:"ADDR" help:"A replica's admin port. Give it once for each replica to size from."`
	Memory        policy.Size `placeholder:"SIZE" help:"The memory that the service has for bodies. The pools' bytes are cut to fit it."`
	MemoryPerByte float64     `default:"1" placeholder:"N" help:"How much of that memory the service uses for each byte that a body weighs."`
	Policy        string      `placeholder:"FILE" help:"The policy to start from, in place of the server's."`
}

// Validate is called by the parser.
func (c *adviseCommand) Validate() error {
	switch {
	case !(c.MemoryPerByte >= 1 && c.MemoryPerByte <= maxMemoryPerByte): // written this way to refuse NaN too
		return fmt.Errorf("--memory-per-byte must be from 1 to %d", maxMemoryPerByte)
	case c.MemoryPerByte != 1 && c.Memory == 0:
		return errors.New("--memory-per-byte needs --memory")
	}
	return nil
}

const maxMemoryPerByte = 10_000

func (c *adviseCommand) Run(ctx context.Context) error {
	replicas := make([]advise.Observation, len(c.Admin))
	for i, address := range c.Admin {
		if slices.Contains(c.Admin[:i], address) {
			return fmt.Errorf("--admin %s is given twice", address)
		}
		answer, err := admin.Get(ctx, address, admin.ObservedPath)
		if err != nil {
			return err
		}
		if err := json.Unmarshal(answer, &replicas[i]); err != nil {
			return fmt.Errorf("%s does not seem to be Plimsoll's admin port: %w", address, err)
		}
		if replicas[i].Format != advise.Format {
			return fmt.Errorf("%s is not this version of Plimsoll; run the advise that came with it", address)
		}
	}
	current, err := c.startingPolicy(replicas)
	if err != nil {
		return err
	}
	text, err := advise.Advise(current, replicas, advise.Memory{Size: c.Memory, PerByte: c.MemoryPerByte})
	if err == nil {
		_, err = os.Stdout.Write(text)
	}
	return err
}

func (c *adviseCommand) startingPolicy(replicas []advise.Observation) (*policy.Policy, error) {
	if c.Policy != "" {
		return policy.Load(c.Policy)
	}
	for i, r := range replicas {
		switch {
		case r.Policy == nil:
			return nil, errors.New("the server's policy names tenants or header values, so it is shown only to 127.0.0.1; " +
				"run this beside the server or through a port-forward, or pass --policy")
		case *r.Policy != *replicas[0].Policy:
			return nil, fmt.Errorf("%s and %s have different policies; say which to start from with --policy", c.Admin[0], c.Admin[i])
		}
	}
	return policy.Parse("the server's policy", []byte(*replicas[0].Policy))
}
