// Package server puts the parts together: listeners, TLS, health, reload and drain.
package server

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"plimsoll/internal/controller"
	"plimsoll/internal/policy"
	"plimsoll/internal/pools"
	"plimsoll/internal/processor"
)

// Options are serve's flags.
type Options struct {
	Policy                   string // a path, or empty for the default policy
	Listen                   string // host:port or unix:path
	Admin                    string // host:port
	MaxWait                  time.Duration
	DrainDelay, DrainTimeout time.Duration
	TLSCert, TLSKey, TLSCA   string
	Profiling                bool
	Version                  string
}

type server struct {
	log       *slog.Logger
	pools     *pools.Set
	processor *processor.Processor
	grpc      *grpc.Server
	health    *health.Server
	keys      keyring
	draining  atomic.Bool
}

// Run serves until SIGTERM or SIGINT, and then drains.
func Run(ctx context.Context, o Options, log *slog.Logger) error {
	stops := make(chan os.Signal, 2) // one starts the drain, and a second cuts it short
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	c, err := controller.Start(controller.Source{File: o.Policy}, controller.Options{
		MaxWait: o.MaxWait, Reloads: hangups(), Reloaded: func(old, next *policy.Policy) { o.warnOfNewRequirements(old, next, log) },
	}, log)
	if err != nil {
		return err
	}
	defer c.Close()
	c.Pools.AwaitShares()
	s := &server{log: log, pools: c.Pools, processor: processor.New(&c.Gate, log), health: health.NewServer()}
	s.processor.FixedTimer = o.MaxWait > 0
	options := transportOptions()
	if o.TLSCert != "" {
		creds, err := s.keys.start(ctx, o, log)
		if err != nil {
			return err
		}
		options = append(options, grpc.Creds(creds))
	}
	s.grpc = s.processor.NewServer(options...)
	s.health.SetServingStatus(extprocv3.ExternalProcessor_ServiceDesc.ServiceName, grpc_health_v1.HealthCheckResponse_SERVING)
	grpc_health_v1.RegisterHealthServer(s.grpc, s.health)

	grpcListener, err := listen(ctx, o.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer grpcListener.Close()
	adminListener, err := listen(ctx, o.Admin)
	if err != nil {
		return fmt.Errorf("--admin: %w", err)
	}
	adminServer := c.Admin(controller.Host{
		FrontEnd: s.processor, Ready: func() bool { return !s.draining.Load() }, TLSFailed: s.keys.failed.Load, Version: o.Version, Profiling: o.Profiling,
	})
	defer adminServer.Close()

	log.Info("serving", "version", o.Version, "listen", grpcListener.Addr().String(), "admin", adminListener.Addr().String())
	failed := make(chan error, 2)
	go func() { failed <- s.grpc.Serve(processor.Listener(withRawSyscalls(grpcListener))) }()
	go func() { failed <- adminServer.Serve(adminListener) }()
	select {
	case err = <-failed:
		o.DrainDelay = 0
	case stop := <-stops:
		if stop == os.Interrupt {
			o.DrainDelay = 0 // someone at a terminal, with no balancer to wait for
		}
	}

	drained := make(chan struct{})
	go func() {
		defer close(drained)
		s.drain(o.DrainDelay, o.DrainTimeout)
	}()
	select {
	case <-drained:
		return err
	case stop := <-stops:
		return fmt.Errorf("a second signal (%v) cut the drain short", stop)
	}
}

func hangups() <-chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	return signals
}
