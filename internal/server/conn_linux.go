package server

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// quietListener hands out connections that read and write without telling the Go
// scheduler. Their sockets never block, so it has no need to know, and telling it
// wakes its monitor thread after every idle moment, at a fifth of this server's CPU.
type quietListener struct{ net.Listener }

func quiet(l net.Listener) net.Listener { return quietListener{l} }

func (l quietListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, err
	}
	return &quietConn{conn, newTransfer(syscall.SYS_READ, raw.Read), newTransfer(syscall.SYS_WRITE, raw.Write)}, nil
}

// quietConn allows one reader and one writer at a time, which is how gRPC and TLS use it.
type quietConn struct {
	net.Conn
	read, write func([]byte) (int, error)
}

func (c *quietConn) Read(p []byte) (int, error) {
	n, err := c.read(p)
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (c *quietConn) Write(p []byte) (written int, err error) {
	for n := 0; written < len(p) && err == nil; written += n {
		n, err = c.write(p[written:])
	}
	return written, err
}

// newTransfer makes one system call's worth of reading or writing. whenReady repeats
// the attempt each time that the socket may be ready.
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
