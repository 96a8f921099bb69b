// Package server puts the parts together: listeners, health and shutdown.
package server

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"plimsoll/internal/admin"
	"plimsoll/internal/metrics"
	"plimsoll/internal/policy"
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
	p, err := policy.Load(o.Policy)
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
	failed := make(chan error, 2)
	go func() { failed <- grpcServer.Serve(quiet(grpcListener)) }()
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

func logPolicy(log *slog.Logger, p *policy.Policy) {
	for _, pool := range p.Pools {
		var shares []slog.Attr
		for _, s := range pool.Shares() {
			shares = append(shares, slog.String(s.Priority.String(), fmt.Sprint(s.Ceiling.Requests, "/", policy.Size(s.Ceiling.Bytes).Rounded())))
		}
		log.Info("pool", "name", pool.Name, "requests", pool.Limit.Requests, "bytes", policy.Size(pool.Limit.Bytes).String(), slog.GroupAttrs("usable", shares...))
	}
	for _, warning := range p.Warnings() {
		log.Warn(warning)
	}
}
