package e2e

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

// A tab is a page in headless Chromium, with a record of what it did.
type tab struct {
	t       *testing.T
	ctx     context.Context
	cancel  context.CancelFunc
	readers sync.WaitGroup

	console, requests []string // to be read after close
}

func openTab(t *testing.T, url string) *tab {
	program, err := rig.LookPath("install Chromium or Chrome", "chromium", "chromium-browser", "google-chrome")
	rig.Check(t, err)
	ctx, quit := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.StartTimeout(rig.Patience),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // it will not start as root otherwise
		// These keep the browser's own traffic off the network.
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(quit)
	b := &tab{t: t}
	b.ctx, b.cancel = chromedp.NewContext(ctx)
	t.Cleanup(b.close)
	require.NoError(t, chromedp.Do(b.ctx))

	console, requests := chromedp.Console(b.ctx), chromedp.Events(b.ctx, network.RequestWillBeSent)
	b.readers.Go(func() {
		for message, err := range console {
			if err == nil {
				b.console = append(b.console, fmt.Sprint(message))
			}
		}
	})
	b.readers.Go(func() {
		for event, err := range requests {
			if err == nil {
				b.requests = append(b.requests, event.Request.URL)
			}
		}
	})
	require.NoError(t, chromedp.Do(b.ctx, chromedp.Navigate(url)))
	return b
}

func (b *tab) close() {
	b.cancel()
	b.readers.Wait()
}

func (b *tab) evaluate(script string) string {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](script))
	require.NoError(b.t, err)
	return result
}

func (b *tab) awaitText(pattern string) {
	b.t.Helper()
	want := regexp.MustCompile(pattern)
	require.NoError(b.t, rig.Poll(func() error {
		if text := b.evaluate("document.body.innerText"); !want.MatchString(text) {
			return fmt.Errorf("no %s in:\n%s", want, text)
		}
		return nil
	}))
}

// flood sends requests until the function that it returns is called, or the test ends.
func (s *stack) flood(class rig.Class) (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var load sync.WaitGroup
	load.Go(func() {
		_, err := rig.Load{Addr: s.Envoy.Addr, Duration: 3 * rig.Patience, Deadline: rig.Patience, Classes: []rig.Class{class}}.Run(ctx)
		assert.ErrorIs(s.t, err, context.Canceled)
	})
	stop = func() {
		cancel()
		load.Wait()
	}
	s.t.Cleanup(stop)
	return stop
}

func TestPageFollowsAnOverloadAndShowsMarkupAsText(t *testing.T) {
	const tenant, path = `"><img src=/tenant onerror=alert(1)>`, `/<img/src=path/onerror=alert(2)>`
	server := pool("requests: 5, queue: {size: 0}", "priority: {header: x-priority}", "tenant: {header: x-tenant, reveal: true}")
	onLatestEnvoy(t, server, func(t *testing.T, s *stack) {
		origin := "http://" + s.Server.Admin + "/"
		page := openTab(t, origin)
		page.awaitText("Idle")

		held := s.hold(3, request{headers: headers{"X-Tenant": tenant}})
		stop := s.flood(rig.Class{Rate: 30})
		defer stop()
		page.awaitText(`Shedding [\d.]+/s`)
		page.awaitText(`Slots: 3 of 5`)
		page.awaitText(regexp.QuoteMeta(tenant))
		s.requireShed(s.dial("GET", path, "X-Priority: low", "X-Tenant: "+tenant).head(), "queue_full")
		page.awaitText(regexp.QuoteMeta(path))
		assert.Empty(t, page.evaluate(`[...document.querySelectorAll("img, [onerror]")].map((e) => e.outerHTML).join()`))

		stop()
		s.finish(held)
		page.awaitText(`Slots: 0 of 5`)

		page.close()
		assert.Empty(t, page.console)
		assert.Contains(t, page.requests, origin+"status.json?open=default")
		for _, url := range page.requests {
			assert.True(t, strings.HasPrefix(url, origin) || strings.HasPrefix(url, "data:"), "a request for %s", url)
		}
	}, rig.Forward("x-tenant"))
}
