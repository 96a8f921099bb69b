package admin

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/semaphore"
)

// A report is a page whose cost grows with the policy. It is made for one request at a time, and no
// faster than its throttle permits. All the requests that were waiting when it was begun get the
// same copy, so nobody is given figures from before they asked.
type report struct {
	*budget
	write func(w io.Writer, openPools map[string]bool) error

	turn   *semaphore.Weighted // held by the request whose turn it is to make a snapshot
	latest snapshot            // guarded by turn

	mu        sync.Mutex
	begun     uint64          // how many snapshots
	openPools map[string]bool // all that the waiting requests want details of
}

// A snapshot is a report as it stood at one time. It is kept compressed, since a slow reader holds on to it.
type snapshot struct {
	number  uint64
	gzipped []byte
	size    uint32
}

// A budget holds one sort of report to 2 or 3% of a processor. Costs go by size, since on a busy
// machine the clock says little of the work done.
type budget struct {
	contentType            string
	fixedCost, costPerByte time.Duration
	// making is for snapshots, and inflating is for the clients that do not take gzip.
	making, inflating throttle
}

const (
	// sendCost is for each byte of each copy that is sent.
	sendCost = 40 * time.Nanosecond
	// longestReportDelay is half of Prometheus's usual timeout.
	longestReportDelay = 5 * time.Second
)

func newBudget(contentType string, fixedCost, costPerByte time.Duration) *budget {
	return &budget{contentType, fixedCost, costPerByte, throttle{maxDelay: longestReportDelay}, throttle{maxDelay: longestReportDelay}}
}

func newReport(b *budget, write func(io.Writer, map[string]bool) error) *report {
	return &report{budget: b, write: write, turn: semaphore.NewWeighted(1), openPools: map[string]bool{}}
}

func (p *report) serve(w http.ResponseWriter, r *http.Request, openPools ...string) {
	s, err := p.freshSnapshot(r.Context(), openPools)
	var content io.Reader = bytes.NewReader(s.gzipped)
	switch {
	case err != nil:
	case strings.Contains(r.Header.Get("Accept-Encoding"), "gzip"):
		w.Header().Set("Content-Encoding", "gzip")
		p.making.charge(time.Duration(len(s.gzipped)) * sendCost)
	default:
		wait, ok := p.inflating.reserve(time.Duration(s.size) * sendCost)
		if !ok {
			http.Error(w, "too many clients want this page uncompressed; send Accept-Encoding: gzip", http.StatusTooManyRequests)
			return
		}
		if err = sleep(r.Context(), wait); err == nil {
			content, err = gzip.NewReader(content)
		}
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", p.contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	_, _ = io.Copy(w, content) // fails only if the client has gone
}

// freshSnapshot returns one that was begun after the call, making it if need be.
func (p *report) freshSnapshot(ctx context.Context, openPools []string) (snapshot, error) {
	asked := p.ask(openPools)
	if !p.turn.TryAcquire(1) {
		if err := p.turn.Acquire(ctx, 1); err != nil {
			return snapshot{}, err
		}
	}
	defer p.turn.Release(1)
	if p.latest.number > asked {
		return p.latest, nil
	}
	if err := sleep(ctx, p.making.delay()); err != nil {
		return snapshot{}, err
	}
	number, wanted := p.begin()
	gzipped, size, err := compress(func(w io.Writer) error { return p.write(w, wanted) })
	p.making.charge(p.fixedCost + time.Duration(size)*p.costPerByte)
	if err != nil {
		return snapshot{}, err
	}
	p.latest = snapshot{number, gzipped, size}
	return p.latest, nil
}

const longestPoolName = 63

// ask adds pools to those that the next snapshot will detail, and returns how many snapshots have been begun.
// It bounds their names, which stay even if the client leaves.
func (p *report) ask(openPools []string) uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, name := range openPools {
		if len(p.openPools) < mostRequests*mostOpenPools && len(name) <= longestPoolName {
			p.openPools[strings.Clone(name)] = true
		}
	}
	return p.begun
}

func (p *report) begin() (number uint64, openPools map[string]bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.begun++
	openPools, p.openPools = p.openPools, map[string]bool{}
	return p.begun, openPools
}

var compressors = sync.Pool{New: func() any {
	w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // fails only for an unknown level
	return w
}}

// compress also returns the size of what was written.
func compress(write func(io.Writer) error) (gzipped []byte, size uint32, err error) {
	var out bytes.Buffer
	w := compressors.Get().(*gzip.Writer)
	defer compressors.Put(w)
	w.Reset(&out)
	err = errors.Join(write(w), w.Close())
	// A gzip stream ends with that size, in four bytes.
	return out.Bytes(), binary.LittleEndian.Uint32(out.Bytes()[out.Len()-4:]), err
}
