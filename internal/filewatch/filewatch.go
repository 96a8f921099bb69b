// Package filewatch follows files that are replaced while the program runs.
package filewatch

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"plimsoll/internal/guard"
	"plimsoll/internal/policy"
)

// Files are polled, because that sees every kind of change: an edit, a rename, a new link, or
// the swap of a ConfigMap or Secret. A change counts once the contents have stayed the same
// for settledPolls, so that a half-written file is not loaded.
const (
	pollInterval = 250 * time.Millisecond
	settledPolls = 3
)

// A Reading is what some files held at one moment.
type Reading struct {
	Paths []string
	Texts [][]byte
	Err   error
}

// Read reads each file, and stops just past [policy.MaxFileSize].
func Read(paths ...string) Reading {
	r := Reading{Paths: paths}
	for _, path := range paths {
		text, err := policy.Read(path)
		r.Texts, r.Err = append(r.Texts, text), errors.Join(r.Err, err)
	}
	return r
}

func (r Reading) same(other Reading) bool {
	return slices.EqualFunc(r.Texts, other.Texts, bytes.Equal) && (r.Err == nil) == (other.Err == nil)
}

// Watch starts a goroutine that calls changed each time the files change, starting from this
// reading, and whenever forced has a value. It does nothing if a path is not a regular file.
func (r Reading) Watch(ctx context.Context, forced <-chan os.Signal, changed func(Reading)) {
	for _, path := range r.Paths {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return // a pipe can be read only once
		}
	}
	go func() {
		ticker := time.NewTicker(pollInterval)
		defer ticker.Stop()
		// r is the reading that was last reported. steady counts the polls in a row that have matched last.
		last, steady := r, 0
		for {
			select {
			case <-ctx.Done():
				return
			case <-forced:
				r = Read(r.Paths...)
				last = r
				r.notify(changed)
			case <-ticker.C:
				now := Read(r.Paths...)
				if !now.same(last) {
					last, steady = now, 0
					continue
				}
				steady++
				if steady == settledPolls && !now.same(r) {
					r = now
					r.notify(changed)
				}
			}
		}
	}()
}

// notify keeps a panic in changed from ending the watch.
func (r Reading) notify(changed func(Reading)) {
	defer guard.Recover()
	changed(r)
}
