package sim

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// These tell the live service what a request is. Plimsoll reads neither.
const routeHeader, workHeader = "X-Route", "X-Work"

// A Live plays a Case in real time, with its service on a loopback port. It leaves out uploads.
type Live struct {
	*Case
	// Addr is the service's.
	Addr string

	server  *http.Server
	calls   chan func() // to run on the service's clock
	service *service
}

// Listen starts the service. Its clock starts with Play.
func (c *Case) Listen() (*Live, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &Live{Case: c, Addr: listener.Addr().String(), calls: make(chan func())}
	l.server = &http.Server{Handler: http.HandlerFunc(l.serve)}
	go func() { _ = l.server.Serve(listener) }() // returns when closed
	return l, nil
}

// Close drops every connection.
func (l *Live) Close() { _ = l.server.Close() }

// Play sends the clients through a proxy that is in front of the service. It calls limit
// now and then, to note the limit on slots.
func (l *Live) Play(proxy string, limit func() int64) Result {
	ctx, stop := context.WithTimeout(context.Background(), l.Length)
	defer stop()
	start := time.Now()
	var running sync.WaitGroup
	running.Go(func() { l.runService(ctx, start) })

	result := Result{to: l.Length}
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second / 2) {
			result.limits = append(result.limits, limitAt{time.Since(start), limit()})
		}
	})
	var mu sync.Mutex
	sender := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: Most}}
	defer sender.CloseIdleConnections()
	for _, c := range l.clients() {
		time.Sleep(time.Until(start.Add(c.at)))
		running.Go(func() {
			o := l.send(ctx, sender, proxy, c)
			for tries := 0; o != served && tries < l.Retries; tries++ {
				time.Sleep(backoff(tries))
				o = l.send(ctx, sender, proxy, c)
			}
			mu.Lock()
			defer mu.Unlock()
			if ended := time.Since(start); ended < l.Length {
				result.fates = append(result.fates, fate{c, ended, o})
			}
		})
	}
	running.Wait()
	return result
}

// send makes one try. A stream is served once it begins, and is then read to its end.
func (l *Live) send(ctx context.Context, sender *http.Client, proxy string, c client) outcome {
	route := &l.Routes[c.route]
	ctx, leave := context.WithCancel(ctx)
	deadline := time.AfterFunc(cmp.Or(route.Deadline, l.Deadline, l.Length), leave)
	defer deadline.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+proxy+route.Path, nil)
	if err != nil {
		return failed
	}
	request.Header.Set(routeHeader, strconv.Itoa(c.route))
	request.Header.Set(workHeader, c.work.String())
	response, err := sender.Do(request)
	if err != nil {
		return late
	}
	go func() {
		defer leave()
		defer response.Body.Close()
		_, _ = io.Copy(io.Discard, response.Body) // the outcome is already known
	}()
	switch {
	case response.StatusCode == http.StatusOK:
		return served
	case response.Header.Get("X-Plimsoll-Reason") != "":
		return shed
	}
	return failed
}

func (l *Live) runService(ctx context.Context, start time.Time) {
	var c clock
	l.service = newService(l.Case, &c)
	for {
		next := l.Length
		if len(c.events) > 0 {
			next = c.events[0].at
		}
		call := func() {}
		select {
		case call = <-l.calls:
		case <-time.After(next - time.Since(start)):
		case <-ctx.Done():
			return
		}
		c.runUntil(time.Since(start), func() {})
		call()
	}
}

func (l *Live) serve(w http.ResponseWriter, r *http.Request) {
	index, _ := strconv.Atoi(r.Header.Get(routeHeader)) // only Play sends to this port
	work, _ := time.ParseDuration(r.Header.Get(workHeader))
	route, answers := &l.Routes[index], make(chan bool, 1)
	var j *job
	select {
	case l.calls <- func() { j = l.service.take(route, work, func(ok bool) { answers <- ok }) }:
	case <-r.Context().Done():
		return
	}
	select {
	case ok := <-answers:
		if !ok {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
	case <-r.Context().Done():
		select {
		case l.calls <- func() { j.abandon() }:
		case <-time.After(time.Second): // the run is over
		}
		return
	}
	if fmt.Fprintln(w, "ok"); route.Stream > 0 && http.NewResponseController(w).Flush() == nil {
		select {
		case <-time.After(route.Stream):
		case <-r.Context().Done():
		}
	}
}
