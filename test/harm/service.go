package harm

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A request steers the service with these headers.
const (
	nameHeader  = "X-Name"
	replyHeader = "X-Reply"
)

// The values of replyHeader. Without one, the service reads the whole body and sends it back.
const (
	replyEach    = "each"    // send each piece back as it comes
	replyOnce    = "once"    // read all, and send one empty message
	replyMany    = "many"    // read all, and send it back three times
	replyUpgrade = "upgrade" // accept a WebSocket, and send its bytes back
	replyHeld    = "held"    // answer once the service is released
)

// authzPrefix begins the path of a call from ext_authz, which the service allows.
const authzPrefix = "/authz"

// mirrored follows the name of a request that came by a mirror.
const mirrored = " (mirrored)"

// A firstTry is what the service does with the first attempt at each request.
type firstTry int

const (
	serve firstTry = iota
	fail
	redirect
)

// A delivery is one request as the service got it.
type delivery struct {
	Head, Body, Trailers string
}

// A service records all that reaches it.
type service struct {
	*httptest.Server
	first    firstTry
	released chan struct{}

	mu    sync.Mutex
	begun map[string]int64 // the Content-Length of each request of whose body some has come
	got   map[string][]delivery
}

func startService(t *testing.T, first firstTry) *service {
	s := &service{first: first, released: make(chan struct{}), begun: map[string]int64{}, got: map[string][]delivery{}}
	s.Server = httptest.NewUnstartedServer(s)
	s.Config.Protocols = new(http.Protocols)
	s.Config.Protocols.SetHTTP1(true)
	s.Config.Protocols.SetUnencryptedHTTP2(true)
	s.Start()
	t.Cleanup(func() { s.Config.Close() })
	return s
}

func digest(body []byte) string { return fmt.Sprintf("%d bytes, %.6x", len(body), sha256.Sum256(body)) }

// varying are the headers that differ from one run to the next.
var varying = map[string]bool{
	"X-Request-Id": true, "Date": true, "X-Envoy-Upstream-Service-Time": true, "Grpc-Timeout": true,
	"X-Envoy-Expected-Rq-Timeout-Ms": true,
}

func describe(header http.Header) string {
	var text strings.Builder
	_ = header.WriteSubset(&text, varying) // a builder never fails
	return text.String()
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name, reply := r.Header.Get(nameHeader), r.Header.Get(replyHeader)
	switch {
	case strings.HasPrefix(r.URL.Path, authzPrefix):
		return
	case reply == replyHeld:
		<-s.released
		return
	case strings.Contains(r.Host, "-shadow"):
		name += mirrored
	}
	var body bytes.Buffer
	sink := io.MultiWriter(&body, writerFunc(func([]byte) { s.locked(func() { s.begun[name] = r.ContentLength }) }))
	source, control := io.Reader(r.Body), http.NewResponseController(w)
	w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
	switch reply {
	case replyUpgrade:
		conn, buffered, err := control.Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
		source, sink = io.LimitReader(buffered, int64(len(tunnelled))), io.MultiWriter(sink, conn)
	case replyEach:
		_ = control.EnableFullDuplex() // HTTP/2 is so already
		sink = io.MultiWriter(sink, w, writerFunc(func([]byte) { _ = control.Flush() }))
	}
	if _, err := io.Copy(sink, source); err != nil {
		return // the service can tell that this one broke off
	}

	var attempts int
	s.locked(func() {
		head := fmt.Sprintln(r.Method, r.URL, r.ContentLength) + describe(r.Header)
		s.got[name] = append(s.got[name], delivery{head, digest(body.Bytes()), describe(r.Trailer)})
		attempts = len(s.got[name])
	})
	switch {
	case reply == replyUpgrade:
		return
	case reply == replyEach:
	case attempts == 1 && s.first == fail:
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	case attempts == 1 && s.first == redirect:
		http.Redirect(w, r, "http://"+host+r.URL.Path, http.StatusTemporaryRedirect)
		return
	case reply == replyOnce:
		_, _ = w.Write(frame(nil))
	case reply == replyMany:
		_, _ = w.Write(bytes.Repeat(body.Bytes(), 3))
	default:
		_, _ = w.Write(body.Bytes())
	}
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
	_ = control.Flush() // so that the framing does not depend on the size
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func (s *service) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *service) deliveries() (all map[string][]delivery) {
	s.locked(func() {
		all = maps.Clone(s.got)
		for name, list := range all {
			all[name] = slices.Clone(list)
		}
	})
	return all
}
