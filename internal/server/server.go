// Package server puts the parts together: listeners, health and shutdown.
package server

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"plimsoll/internal/admin"
	"plimsoll/internal/metrics"
	"plimsoll/internal/pools"
	"plimsoll/internal/processor"
)

// Options are serve's flags.
type Options struct {
	Policy  string // a path, or empty for the default policy
	Listen  string // host:port or unix:path
	Admin   string // host:port
	Version string
}

const stopTimeout = 25 * time.Second

// Run serves until ctx ends, and then lets the requests in flight finish.
func Run(ctx context.Context, o Options, log *slog.Logger) error {
	// A hangup would otherwise end the process.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	file := &policyFile{path: o.Policy, log: log}
	p, err := file.load()
	if err != nil {
		return err
	}
	grpcListener, err := listen(ctx, o.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer grpcListener.Close()
	adminListener, err := listen(ctx, o.Admin)
	if err != nil {
		return fmt.Errorf("--admin: %w", err)
	}

	set := pools.New(p)
	defer set.Close()
	proc := processor.New(set, log)
	grpcServer := proc.NewServer(transportOptions()...)
	defer grpcServer.Stop()
	grpcHealth := health.NewServer()
	grpcHealth.SetServingStatus(extprocv3.ExternalProcessor_ServiceDesc.ServiceName, grpc_health_v1.HealthCheckResponse_SERVING)
	grpc_health_v1.RegisterHealthServer(grpcServer, grpcHealth)
	adminServer := admin.NewServer(admin.Sources{
		Ready:   func() bool { return ctx.Err() == nil },
		Metrics: metrics.Handler(set, proc, o.Version),
	})
	defer adminServer.Close()

	logPolicy(log, p)
	log.Info("serving", "version", o.Version, "listen", grpcListener.Addr().String(), "admin", adminListener.Addr().String())
	go file.watch(ctx, set, hangups)
	failed := make(chan error, 2)
	go func() { failed <- grpcServer.Serve(processor.Listener(quiet(grpcListener))) }()
	go func() { failed <- adminServer.Serve(adminListener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	log.Info("stopping")
	grpcHealth.Shutdown()
	set.Drain()
	defer time.AfterFunc(stopTimeout, grpcServer.Stop).Stop()
	grpcServer.GracefulStop()
	return err
}
