package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"plimsoll/internal/admin"
	"plimsoll/internal/policy"
	"plimsoll/internal/server"
)

type policyFlag struct {
	Policy string `placeholder:"FILE" help:"The policy file. Without one, the defaults apply."`
}

type adminFlag struct {
	Admin string `default:"127.0.0.1:9090" help:"The address of the probes and metrics."`
}

type serveCommand struct {
	policyFlag
	Listen string `default:"127.0.0.1:9002" help:"Where Envoy connects: HOST:PORT or unix:PATH."`
	adminFlag
}

func (c *serveCommand) Run(ctx context.Context) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the process
	defer stop()
	server.TuneRuntime()
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	return server.Run(ctx, server.Options{Policy: c.Policy, Listen: c.Listen, Admin: c.Admin, Version: version()}, log)
}

type validateCommand struct {
	File string `arg:"" help:"The policy file."`
}

func (c *validateCommand) Run() error {
	p, err := policy.Load(c.File)
	if err != nil {
		return err
	}
	return p.Describe(os.Stdout)
}

type healthcheckCommand struct{ adminFlag }

func (c *healthcheckCommand) Run(ctx context.Context) error {
	answer, err := admin.Get(ctx, c.Admin, "/readyz")
	fmt.Printf("%s", answer)
	return err
}

type versionCommand struct{}

func (versionCommand) Run() error {
	_, err := fmt.Println("extproc", version())
	return err
}

// release is set by the linker.
var release string

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(release, info.Main.Version)
	}
	return release
}
