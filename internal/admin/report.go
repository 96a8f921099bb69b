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
)

// A report is a page whose cost grows with the policy. It is made for one request at a time, and no
// faster than its allowance permits. All the requests that were waiting when it was begun get the
// same copy, so nobody is given figures from before they asked.
type report struct {
	contentType string
	price       price
	write       func(io.Writer, query) error
	allowance   allowance

	turn   chan struct{} // holds a value while a request has its turn
	latest *edition      // guarded by turn
}

// A query is all that a report's content depends on.
type query struct {
	// local is true for a caller on this host, who may be shown more.
	local bool
	// brief leaves out the details of the pools that are not in open, which has their names with commas between.
	brief bool
	open  string
}

// An edition is a report as it stood at one time. It is kept compressed, since a slow reader holds on to it.
type edition struct {
	query   query
	begun   time.Time
	gzipped []byte
}

// A price is what making a report counts against its allowance. It goes by the size, since on a busy
// machine the clock says little of the work done. Each comes to 2 or 3% of one processor.
type price struct{ fixed, perByte time.Duration }

var (
	metricsPrice = price{40 * time.Millisecond, 200 * time.Nanosecond}
	jsonPrice    = price{50 * time.Millisecond, time.Microsecond}
)

const (
	// sendPrice is for each byte of each copy that is sent.
	sendPrice = 40 * time.Nanosecond
	// longestReportDelay is half of Prometheus's usual timeout.
	longestReportDelay = 5 * time.Second
)

func newReport(contentType string, price price, write func(io.Writer, query) error) *report {
	return &report{
		contentType: contentType, price: price, write: write,
		allowance: allowance{mostOwed: longestReportDelay}, turn: make(chan struct{}, 1), latest: &edition{},
	}
}

func (p *report) serve(w http.ResponseWriter, r *http.Request, q query) {
	e, err := p.edition(r.Context(), q)
	var content io.Reader = bytes.NewReader(e.gzipped)
	switch {
	case err != nil:
	case strings.Contains(r.Header.Get("Accept-Encoding"), "gzip"):
		w.Header().Set("Content-Encoding", "gzip")
	default:
		content, err = gzip.NewReader(content)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", p.contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	sent, _ := io.Copy(w, content) // fails only if the client has gone
	p.allowance.spend(time.Duration(sent) * sendPrice)
}

// edition returns an empty one with any error.
func (p *report) edition(ctx context.Context, q query) (*edition, error) {
	asked := time.Now()
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return &edition{}, ctx.Err()
	}
	if p.latest.query == q && p.latest.begun.After(asked) {
		return p.latest, nil
	}
	if !sleep(ctx, p.allowance.spend(0)) {
		return &edition{}, ctx.Err()
	}
	begun := time.Now()
	gzipped, size, err := compress(func(w io.Writer) error { return p.write(w, q) })
	p.allowance.spend(p.price.fixed + time.Duration(size)*p.price.perByte)
	if err != nil {
		return &edition{}, err
	}
	p.latest = &edition{q, begun, gzipped}
	return p.latest, nil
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
