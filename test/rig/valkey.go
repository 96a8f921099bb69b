package rig

import (
	"net"
	"strings"
)

// A Valkey is a running valkey-server that stores nothing on disk.
type Valkey struct {
	*Process
	Addr string
}

// StartValkey listens at addr, or on a free port if that is empty.
func StartValkey(addr string, flags ...string) (*Valkey, error) {
	program, err := LookPath("install conda-forge's valkey-server, or your system's valkey or redis", "valkey-server", "redis-server")
	if err != nil {
		return nil, err
	}
	if err := allot(&addr); err != nil {
		return nil, err
	}
	host, port, _ := strings.Cut(addr, ":")
	p, err := StartProcess(nil, program, append([]string{"--bind", host, "--port", port, "--save", ""}, flags...)...)
	if err != nil {
		return nil, err
	}
	return &Valkey{p, addr}, Poll(func() error {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			conn.Close()
		}
		return err
	})
}

// URL is for fleet.url.
func (v *Valkey) URL() string { return "valkey://" + v.Addr }
