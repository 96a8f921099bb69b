//go:build !linux

package server

import "net"

func quiet(l net.Listener) net.Listener { return l }
