package rig

import (
	"context"
	"net"
	"slices"
	"strings"

	"github.com/valkey-io/valkey-go"
)

// A Valkey is a running valkey-server that saves no snapshots.
type Valkey struct {
	*Process
	Addr string
}

// StartValkey listens at addr, or on a free port if that is empty. The first of args may be a configuration file.
func StartValkey(addr string, args ...string) (*Valkey, error) {
	program, err := LookPath("install conda-forge's valkey-server, or your system's valkey or redis", "valkey-server", "redis-server")
	if err != nil {
		return nil, err
	}
	if err := allot(&addr); err != nil {
		return nil, err
	}
	host, port, _ := strings.Cut(addr, ":")
	files := 0
	if len(args) > 0 && !strings.HasPrefix(args[0], "--") {
		files = 1
	}
	p, err := StartProcess(nil, program, slices.Concat(args[:files], []string{"--bind", host, "--port", port, "--save", ""}, args[files:])...)
	if err != nil {
		return nil, err
	}
	if err := p.await(func() error {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			conn.Close()
		}
		return err
	}); err != nil {
		return nil, err
	}
	return &Valkey{p, addr}, nil
}

// URL is for fleet.url.
func (v *Valkey) URL() string { return "valkey://" + v.Addr }

// Do runs one command, on a server that has no password.
func (v *Valkey) Do(command ...string) (any, error) {
	client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{v.Addr}, ForceSingleClient: true, DisableCache: true})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return client.Do(ctx, client.B().Arbitrary(command...).Build()).ToAny()
}
