package server

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// rawListener hands out connections that use raw system calls, which do not tell the Go scheduler that they might
// block. These sockets never do. Telling the scheduler would wake its monitor thread after every idle moment, which
// would take a fifth of this server's CPU.
type rawListener struct{ net.Listener }

func withRawSyscalls(l net.Listener) net.Listener { return rawListener{l} }

func (l rawListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, err
	}
	return &rawConn{conn, newTransfer(syscall.SYS_READ, raw.Read), newTransfer(syscall.SYS_WRITE, raw.Write)}, nil
}

// rawConn allows one reader and one writer at a time, which is how gRPC and TLS use it.
type rawConn struct {
	net.Conn
	read, write func([]byte) (int, error)
}

func (c *rawConn) Read(p []byte) (int, error) {
	n, err := c.read(p)
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (c *rawConn) Write(p []byte) (written int, err error) {
	for n := 0; written < len(p) && err == nil; written += n {
		n, err = c.write(p[written:])
	}
	return written, err
}

// newTransfer returns a function that reads or writes once, with the given system call. whenReady is the socket's
// RawConn.Read or Write, which waits in Go's poller and tries again for as long as attempt returns false.
func newTransfer(call uintptr, whenReady func(attempt func(fd uintptr) bool) error) func([]byte) (int, error) {
	// These are shared between calls so that none allocates.
	var (
		buffer []byte
		moved  uintptr
		errno  syscall.Errno
	)
	attempt := func(fd uintptr) bool {
		for errno = syscall.EINTR; errno == syscall.EINTR; {
			moved, _, errno = syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(buffer))), uintptr(len(buffer)))
		}
		return errno != syscall.EAGAIN
	}
	return func(p []byte) (int, error) {
		buffer = p
		err := whenReady(attempt)
		buffer = nil
		switch {
		case err != nil:
			return 0, err
		case errno != 0:
			return 0, os.NewSyscallError("socket", errno)
		}
		return int(moved), nil
	}
}
