package admin

import (
	"bytes"
	"context"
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

func queryOf(r *http.Request) query {
	open, brief := r.URL.Query()["open"]
	// The rest of loopback is not local: a mesh's proxy passes strangers on from 127.0.0.6.
	local := strings.HasPrefix(r.RemoteAddr, "127.0.0.1:") || strings.HasPrefix(r.RemoteAddr, "[::1]:")
	return query{local, brief, strings.Join(open, ",")}
}

// An edition is a report as it stood at one time.
type edition struct {
	query   query
	begun   time.Time
	plain   []byte
	gzipped func() []byte
}

// A price is what making a report counts against its allowance. It goes by the size, since on a busy
// machine the clock says little of the work done. Each comes to 2 or 3% of one processor.
type price struct{ fixed, perByte time.Duration }

var (
	metricsPrice = price{40 * time.Millisecond, 200 * time.Nanosecond}
	jsonPrice    = price{50 * time.Millisecond, time.Microsecond}
)

// sendPrice is for each byte of each copy that is sent.
const sendPrice = 15 * time.Nanosecond

func newReport(contentType string, price price, write func(io.Writer, query) error) *report {
	return &report{contentType: contentType, price: price, write: write, turn: make(chan struct{}, 1), latest: &edition{}}
}

func (p *report) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e, err := p.edition(r.Context(), queryOf(r))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	content := e.plain
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		content = e.gzipped()
	}
	w.Header().Set("Content-Type", p.contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	p.allowance.spend(time.Duration(len(content)) * sendPrice)
	_, _ = w.Write(content) // fails only if the client has gone
}

func (p *report) edition(ctx context.Context, q query) (*edition, error) {
	asked := time.Now()
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if p.latest.query == q && p.latest.begun.After(asked) {
		return p.latest, nil
	}
	if !sleep(ctx, p.allowance.spend(0)) {
		return nil, ctx.Err()
	}
	begun, text := time.Now(), bytes.NewBuffer(make([]byte, 0, len(p.latest.plain)+bytes.MinRead))
	err := p.write(text, q)
	p.allowance.spend(p.price.fixed + time.Duration(text.Len())*p.price.perByte)
	if err == nil {
		p.latest = &edition{q, begun, text.Bytes(), sync.OnceValue(func() []byte { return compress(text.Bytes()) })}
	}
	return p.latest, err
}

var compressors = sync.Pool{New: func() any {
	w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // fails only for an unknown level
	return w
}}

func compress(text []byte) []byte {
	var out bytes.Buffer
	w := compressors.Get().(*gzip.Writer)
	defer compressors.Put(w)
	w.Reset(&out)
	_, _ = w.Write(text) // a Buffer does not fail
	_ = w.Close()
	return out.Bytes()
}
