package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/errgroup"

	"plimsoll/internal/body"
	"plimsoll/test/rig"
)

// Bodies have no declared length here, so both policies watch them.
const (
	weighSent    = "rules: [{body: grow}]"
	weighDecoded = "pools: {default: {weigh: decoded}}"
)

// telemetry is text that compresses about tenfold.
func telemetry(size int) []byte {
	random := rand.New(rand.NewPCG(3, 4))
	var text []byte
	for len(text) < size {
		text = fmt.Appendf(text, `{"level":"info","path":"/v1/items/%d","status":200,"ms":%d}`+"\n", random.IntN(5000), random.IntN(300))
	}
	return text[:size]
}

// A posting is one compressed body, and the status that it should get.
type posting struct {
	codec  string
	wire   []byte
	status int
}

func newPosting(codec string, plain []byte) posting {
	wire, _ := rig.Codecs[codec].Encode(bytes.NewReader(plain)) // nothing in memory fails
	return posting{codec, wire, http.StatusOK}
}

// bomb is 1 MiB that decodes to 1 GiB.
func bomb() posting {
	part := newPosting("gzip", make([]byte, gibibyte/16))
	return posting{part.codec, bytes.Repeat(part.wire, 16), http.StatusRequestEntityTooLarge}
}

// load keeps eight going. It is by HTTP/2, on which a refusal cannot be lost to a reset.
func (p posting) load(_ *entrant, envoy *rig.Envoy, d time.Duration) (turn, error) {
	// A client resets each stream that is refused part-way, and Envoy closes a connection that has had too many resets.
	transport := http.Transport{Protocols: new(http.Protocols), DisableKeepAlives: p.status != http.StatusOK}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	var posts atomic.Int64
	var senders errgroup.Group
	start := time.Now()
	for range 8 {
		senders.Go(func() (err error) {
			for ; err == nil && time.Since(start) < d; posts.Add(1) {
				err = p.post(&transport, envoy.URL())
			}
			return err
		})
	}
	err := senders.Wait()
	return turn{requests: float64(posts.Load()), seconds: time.Since(start).Seconds()}, err
}

func (p posting) post(transport *http.Transport, url string) error {
	req, err := http.NewRequest(http.MethodPost, url, bytes.NewReader(p.wire))
	if err != nil {
		return err
	}
	req.ContentLength = -1
	req.Header.Set("Content-Encoding", p.codec)
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err = io.Copy(io.Discard, resp.Body); resp.StatusCode != p.status {
		return fmt.Errorf("a %s body got %s", p.codec, resp.Status)
	}
	return err
}

func cpuDecoded(out table) error {
	out.rowf("µs CPU a request\tno filter\tserver, watched\tserver, decoded\tmodule, watched\tmodule, decoded")
	return withService(func(service *rig.Service) error {
		for _, codec := range []string{"snappy", "zstd", "gzip"} {
			for _, size := range []int{4 << 10, 2 << 20} {
				p := newPosting(codec, telemetry(size))
				sent, decoded := bothFronts("", weighSent, p.load), bothFronts("", weighDecoded, p.load)
				turns, err := contest{service: service.Addr, proxy: true, contenders: []contender{noFilter(p.load), sent[0], decoded[0], sent[1], decoded[1]}}.run()
				if err != nil {
					return err
				}
				row := fmt.Sprintf("%s, %d KiB from %d bytes", codec, size>>10, len(p.wire))
				for _, t := range turns {
					row += fmt.Sprintf("\t%.0f", median(func(r int) float64 { return t[r].cpu }))
				}
				out.rowf("%s", row)
			}
		}
		return nil
	})
}

// gzipSpeed runs in this process, in chunks of the size that Envoy reads.
func gzipSpeed(out table) error {
	out.rowf("\tthe library, MB/s\tcounted\tof the library's")
	for _, size := range []int{4 << 10, 64 << 10, 4 << 20} {
		wire, reader := newPosting("gzip", telemetry(size)).wire, new(gzip.Reader)
		var failure error
		speed := func(once func()) float64 {
			times, start := 64<<20/size, time.Now()
			for range times {
				once()
			}
			return float64(times*size) / time.Since(start).Seconds() / 1e6
		}
		var library []float64
		counted := eachRound(func(int) float64 {
			library = append(library, speed(func() {
				err := reader.Reset(bytes.NewReader(wire))
				if err == nil {
					_, err = reader.WriteTo(io.Discard)
				}
				failure = errors.Join(failure, err)
			}))
			return speed(func() {
				m := body.NewMeter(body.Plan{Kind: body.Growing, Cap: gibibyte, Room: gibibyte, Scale: body.Unscaled, Encoding: body.Gzip}, false)
				for chunk := range slices.Chunk(wire, 16<<10) {
					m.Count(chunk)
				}
				if weight := m.Weigh(true).Bytes; weight != int64(size) {
					failure = fmt.Errorf("%d bytes were counted as %d", size, weight)
				}
			})
		})
		if failure != nil {
			return failure
		}
		share := median(func(r int) float64 { return 100 * counted[r] / library[r] })
		out.rowf("%d KiB\t%.0f\t%.0f\t%.0f%%", size>>10, median(func(r int) float64 { return library[r] }), median(func(r int) float64 { return counted[r] }), share)
		out.atLeast(fmt.Sprintf("the speed of counting %d KiB of gzip, %% of the library's", size>>10), share, 80)
	}
	return nil
}

// bombMemory reads the peak twice, to show that it does not grow with the number of bombs.
func bombMemory(out table) error {
	out.rowf("eight at a time\tMiB idle\tpeak after 1 s\tafter 10 s more\tbombs")
	return withService(func(service *rig.Service) error {
		for _, who := range bothFronts("", weighDecoded, bomb().load) {
			if err := bombOne(out, service, who); err != nil {
				return err
			}
		}
		return nil
	})
}

func bombOne(out table, service *rig.Service, who contender) error {
	e, err := contest{service: service.Addr, proxy: true}.start(context.Background(), who)
	defer e.stop()
	if err != nil {
		return err
	}
	row, bombs := who.name, 0.0
	for _, d := range []time.Duration{0, time.Second, 10 * time.Second} {
		t, err := e.play(who.load, d)
		peak, failure := e.peakMemory()
		if err := errors.Join(err, failure); err != nil {
			return err
		}
		row, bombs = row+fmt.Sprintf("\t%d", peak>>20), bombs+t.requests
	}
	out.rowf("%s\t%.0f", row, bombs)
	return nil
}
