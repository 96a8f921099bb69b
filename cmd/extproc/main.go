// Command extproc is Plimsoll, an admission controller for Envoy.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/alecthomas/kong"
)

type cli struct {
	Serve       serveCommand       `cmd:"" help:"Decide each request that Envoy asks about."`
	Validate    validateCommand    `cmd:"" help:"Print a policy's errors, or its effective limits."`
	Explain     explainCommand     `cmd:"" help:"Say what a policy makes of a request, given as to curl."`
	Generate    generateCommand    `cmd:"" help:"Print configuration that suits a policy."`
	Advise      adviseCommand      `cmd:"" help:"Print a policy whose limits suit the traffic that a running server has seen."`
	Check       checkCommand       `cmd:"" help:"Say what in a configuration would defeat a policy."`
	Healthcheck healthcheckCommand `cmd:"" help:"Succeed if a running server is ready."`
	Version     versionCommand     `cmd:"" help:"Print the version."`
}

const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	parser := kong.Must(&cli{},
		kong.Name("extproc"),
		kong.Description("Plimsoll, an admission controller for Envoy."),
		kong.DefaultEnvars("PLIMSOLL"),
		kong.BindTo(context.Background(), (*context.Context)(nil)),
	)
	command, err := parser.Parse(os.Args[1:])
	if err != nil {
		fmt.Fprintf(os.Stderr, "extproc: %v\nRun \"extproc --help\" for usage.\n", err)
		os.Exit(exitUsage)
	}
	if err := command.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(exitFailure)
	}
}
