package server

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

const (
	// Without pings, an Envoy that vanished would keep its reservations. It is pinged after pingInterval of
	// silence, and its streams end if it has not answered within pingTimeout.
	pingInterval = 10 * time.Second
	pingTimeout  = 10 * time.Second

	// These are HTTP/2 windows, in bytes. Fixing them stops gRPC from probing the bandwidth. The stream's is the
	// most of a body that gRPC holds unread.
	streamWindow = 128 << 10
	connWindow   = 16 << 20

	// streamWorkers is how many goroutines gRPC reuses for streams. Each keeps its grown stack for the next
	// stream. When all are busy, a stream gets a new goroutine.
	streamWorkers = 128
)

func transportOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingInterval, Timeout: pingTimeout}),
		// By default gRPC hangs up on a client that pings often, which would release all of that Envoy's reservations.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Nanosecond, PermitWithoutStream: true}),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connWindow),
		grpc.NumStreamWorkers(streamWorkers),
	}
}

func listen(ctx context.Context, address string) (net.Listener, error) {
	var config net.ListenConfig
	path, isSocket := strings.CutPrefix(address, "unix:")
	if !isSocket {
		return config.Listen(ctx, "tcp", address)
	}
	if isStaleSocket(ctx, path) {
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	l, err := config.Listen(ctx, "unix", path)
	if err != nil || strings.HasPrefix(path, "@") { // an abstract socket has no file
		return l, err
	}
	// Envoy usually runs as another user, so let anyone connect. The directory's permissions control access.
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// isStaleSocket recognises what a killed server leaves behind.
func isStaleSocket(ctx context.Context, path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
