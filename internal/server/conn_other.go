//go:build !linux

package server

import "net"

func withRawSyscalls(l net.Listener) net.Listener { return l }
