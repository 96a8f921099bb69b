//go:build !linux

package rig

import "syscall"

// Nothing here ties a child's life to ours, so it stays within reach of Ctrl-C.
func childAttributes() *syscall.SysProcAttr { return nil }
