package server

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"plimsoll/internal/policy"
)

// Files are read rather than watched, which sees an editor, a rename, a link and a
// swap of a ConfigMap or Secret alike. A change counts once it has stood for settledPolls.
const (
	pollInterval = 250 * time.Millisecond
	settledPolls = 3
)

// reading is what some files held at one moment.
type reading struct {
	paths []string
	texts [][]byte
	err   error
}

func read(paths ...string) reading {
	r := reading{paths: paths}
	for _, path := range paths {
		text, err := policy.Read(path)
		r.texts, r.err = append(r.texts, text), errors.Join(r.err, err)
	}
	return r
}

func (r reading) same(other reading) bool {
	return slices.EqualFunc(r.texts, other.texts, bytes.Equal) && (r.err == nil) == (other.err == nil)
}

// watch calls changed when the files no longer hold this reading, and on SIGHUP.
func (r reading) watch(ctx context.Context, changed func(reading)) {
	for _, path := range r.paths {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return // a pipe can be read only once
		}
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		ticker := time.NewTicker(pollInterval)
		defer ticker.Stop()
		for last, steady := r, 0; ; {
			select {
			case <-ctx.Done():
				return
			case <-hangups:
				r = read(r.paths...)
				last = r
				changed(r)
			case <-ticker.C:
				if now := read(r.paths...); !now.same(last) {
					last, steady = now, 0
				} else if steady++; steady == settledPolls && !now.same(r) {
					r = now
					changed(r)
				}
			}
		}
	}()
}
