package rig

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"
)

// A Process is a child whose output is captured.
type Process struct {
	cmd  *exec.Cmd
	log  *os.File
	done chan struct{}
	err  error // set before done is closed
}

// forking is held from a fork until its exec, when the child drops its copies of our descriptors.
var forking sync.Mutex

// StartProcess runs a program with env added to our own environment.
func StartProcess(env []string, program string, args ...string) (*Process, error) {
	// With a file rather than a pipe, a busy log costs this process nothing.
	log, err := scratchFile()
	if err != nil {
		return nil, err
	}
	p := &Process{cmd: exec.Command(program, args...), log: log, done: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), env...)
	p.cmd.Stdout, p.cmd.Stderr = log, log
	p.cmd.SysProcAttr = childAttributes()

	started := make(chan error)
	go func() {
		// Linux kills the child when the thread that forked it ends, so keep that thread.
		runtime.LockOSThread()
		defer close(p.done)
		forking.Lock()
		err := p.cmd.Start()
		forking.Unlock()
		started <- err
		if err == nil {
			p.err = p.cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// scratchFile returns a file with no name, which therefore needs no cleaning up.
func scratchFile() (*os.File, error) {
	f, err := os.CreateTemp("", "plimsoll-")
	if err != nil {
		return nil, err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	// Envoy opens its standard output again, so every writer has to append.
	return os.OpenFile(f.Name(), os.O_RDWR|os.O_APPEND, 0)
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends sig to the process.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// Log returns what the process has written to standard output and error.
func (p *Process) Log() string {
	text, err := io.ReadAll(io.NewSectionReader(p.log, 0, math.MaxInt64))
	if err != nil {
		return "cannot read the log: " + err.Error()
	}
	return string(text)
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait returns nil if the process exits with status 0 within Patience.
func (p *Process) Wait() error {
	select {
	case <-p.done:
		return p.err
	case <-time.After(Patience):
		return errors.New("the process is still running")
	}
}

// Stop kills the process and waits for it. It is safe to call twice.
func (p *Process) Stop() {
	_ = p.cmd.Process.Kill() // fails only if it has already ended
	<-p.done
}

// AwaitReady waits for a 200 from an HTTP address of the process. On failure
// it stops the process, and the error carries its log.
func (p *Process) AwaitReady(addr, path string) error {
	return p.await(func() error {
		_, err := get(addr, path)
		return err
	})
}

func (p *Process) await(ready func() error) error {
	err := Poll(func() error {
		if p.Exited() {
			return nil
		}
		return ready()
	})
	if p.Exited() {
		err = errors.New(p.cmd.ProcessState.String())
	}
	if err != nil {
		p.Stop()
		return fmt.Errorf("%s did not start: %w\n%s", p.cmd.Path, err, p.Log())
	}
	return nil
}
