package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

// onPage runs test with the status page open. The page is the same for both front ends, and a browser is costly.
func onPage(t *testing.T, server rig.ServerOptions, test func(*testing.T, *stack, *tab), edits ...rig.Edit) {
	onStacks(t, rig.LatestFronts()[:1], server, func(t *testing.T, s *stack) {
		page := openTab(t, "http://"+s.Server.Admin+"/")
		page.awaitText("policy loaded")
		test(t, s, page)
	}, edits)
}

func (b *tab) text() string { return b.evaluate("document.body.innerText") }

// awaitTrue waits for a JavaScript condition.
func (b *tab) awaitTrue(condition string) {
	b.t.Helper()
	await(b.t, condition, "true", func() string { return b.evaluate("String(" + condition + ")") })
}

// awaitRedraw waits until the page has fetched its data twice more.
func (b *tab) awaitRedraw() {
	b.t.Helper()
	const fetches = `performance.getEntriesByType("resource").length`
	b.awaitTrue(fetches + " >= 2 + " + b.evaluate("String("+fetches+")"))
}

func (b *tab) onPhone() {
	require.NoError(b.t, chromedp.Do(b.ctx, chromedp.EmulateViewport(360, 740)))
}

// barTones gives the colours of the bars for slots and for bytes.
const barTones = `[...document.querySelectorAll(".body .bar")].map((bar) => bar.classList[2]).join()`

func TestPageKeepsWhatHappenedWhenTheModeChanges(t *testing.T) {
	const keys = "requests: 1, queue: {size: 0}"
	shadow := pool(keys, "mode: shadow")
	onPage(t, shadow, func(t *testing.T, s *stack, page *tab) {
		defer s.finish(s.hold(1, request{}))
		second := s.hold(1, request{path: "/first"})
		page.awaitText(`Shadow mode, short of room in default(?s:.*)Over its limit`)
		s.finish(second)
		page.awaitText(`would have held one back \d+ s ago`)
		assert.NotRegexp(t, `(?i)\bshed\b|shedding|refusal|\trefused`, page.text())

		s.reload(pool(keys))
		s.requireShed(s.do(request{path: "/second"}), "queue_full")
		page.awaitText(`last refusal \d+ s ago`)
		for _, next := range []rig.ServerOptions{shadow, pool(keys)} {
			s.reload(next)
			page.awaitRedraw()
			assert.Regexp(t, `(?s)/second\trefused.*/first\tlet in by shadow mode`, page.text())
			// Each series has one point above the axis.
			for _, look := range []string{"bad", "warn"} {
				page.awaitTrue(`document.querySelector("path.series.` + look + `").getAttribute("d").match(/,(?!100)/g).length === 1`)
			}
		}
	})
}

func TestPageNamesTheHeaviestTenantAndTheKeyThatRefused(t *testing.T) {
	server := pool("requests: 40, tenant_max: 10, max_body: 1KiB, queue: {size: 0}", "tenant: {header: x-tenant}")
	onPage(t, server, func(t *testing.T, s *stack, page *tab) {
		defer s.finish(s.hold(4, request{}))
		defer s.finish(s.hold(1, request{headers: headers{"X-Tenant": "small"}}))
		page.awaitText(`Tenant \(name hashed\).*\n\(no tenant\)\t4\t.*\n[0-9a-f]{8}\t1\t`)

		s.requireShed(s.do(request{}), "queue_full")
		page.awaitText(`tenant_max: 10% of requests: 40`)
		await(t, "the state", true, func() bool {
			s.requireShed(s.do(request{}), "queue_full")
			for range 4 { // these must not hide it
				s.do(request{body: payload(2 * kib)})
			}
			page.awaitRedraw()
			return strings.Contains(page.text(), "up to normal, at tenant_max")
		})
		assert.Equal(t, "calm,calm", page.evaluate(barTones))
		for path, undeclared := range map[string]bool{"/declared": false, "/undeclared": true} {
			r := request{path: path, headers: headers{"X-Tenant": "small"}, body: payload(2 * kib), undeclared: undeclared}
			require.Equal(t, http.StatusRequestEntityTooLarge, s.do(r).status)
			page.awaitText(path + `\t.*too_large.*\tmax_body: 1KiB\t\t`)
		}
	}, rig.Forward("x-tenant"))
}

func TestPageColoursOnlyTheResourceThatIsShort(t *testing.T) {
	const thresholds = "thresholds: {critical: 100, high: 95, normal: 90, low: 86}"
	onPage(t, byPriority("requests: 100, bytes: 1MiB, queue: {size: 0}, "+thresholds), func(t *testing.T, s *stack, page *tab) {
		page.awaitText(`best-effort 10 low 86 normal 90 high 95 critical 100`)
		// Both resources are now past the threshold of best-effort, of which there is none.
		defer s.finish(s.hold(10, request{body: payload(60 * kib)}))
		page.awaitText(`Slots: 10 of 100`)
		assert.Equal(t, "calm,calm", page.evaluate(barTones))
		assert.Contains(t, page.text(), "Enforcing, within limits")

		await(t, "the bars", "calm,bad", func() string {
			s.requireShed(s.dial("POST", "/", fmt.Sprint("Content-Length: ", 600*kib)).head(), "queue_full")
			return page.evaluate(barTones)
		})
		page.awaitText(`\tbytes: 1MiB\t600 KiB of 1 MiB`)
		page.awaitText(`Bytes peak 600 KiB limit 1 MiB`)
	})
}

func TestPageOnAPhoneTellsLongPathsApartAndSurvivesARedraw(t *testing.T) {
	onPage(t, oneSlot, func(t *testing.T, s *stack, page *tab) {
		page.onPhone()
		defer s.finish(s.hold(1, request{}))
		beginning := "/" + strings.Repeat("ab/", 200)
		for _, end := range []string{"one", "two"} {
			s.requireShed(s.dial("GET", beginning+end).head(), "queue_full")
			page.awaitText(`/ab/ab.*….*/ab/` + end + `\t`)
		}
		const paths = `[...document.querySelectorAll("td:nth-child(2)")]`
		page.awaitTrue(paths + `.every((td) => td.scrollWidth <= td.clientWidth && td.getBoundingClientRect().right <= innerWidth)`)
		page.awaitTrue(`document.documentElement.scrollWidth <= innerWidth`)
		page.awaitTrue(`[...document.body.querySelectorAll("*")].every((e) => parseFloat(getComputedStyle(e).fontSize) >= 12)`)

		page.evaluate(`window.box = document.querySelector(".scroll"); box.scrollLeft = 50; ""`)
		page.awaitRedraw()
		page.awaitTrue(`box.isConnected && box.scrollLeft === 50`)

		selected := page.evaluate(`getSelection().selectAllChildren(` + paths + `[0]); String(getSelection())`)
		require.Contains(t, selected, "two")
		s.requireShed(s.do(request{path: "/newer"}), "queue_full")
		page.awaitRedraw()
		assert.Equal(t, selected, page.evaluate(`String(getSelection())`))
		page.evaluate(`getSelection().empty(); ""`)
		page.awaitText("/newer")
	})
}

// manyPools has pools p0 and up with these keys, each for the path of its name.
func manyPools(n int, keys string, otherLines ...string) rig.ServerOptions {
	pools, rules := "pools:", "rules:"
	for i := range n {
		pools += fmt.Sprintf("\n  p%d: {%s}", i, keys)
		rules += fmt.Sprintf("\n- {match: {path: /p%d}, pool: p%[1]d}", i)
	}
	return policy(append(otherLines, pools, rules)...)
}

func TestPagePutsTheWorstPoolFirstAndMarksARemovedOne(t *testing.T) {
	onPage(t, manyPools(30, "requests: 1, queue: {size: 0}", "priority: {header: x-priority}"), func(_ *testing.T, s *stack, page *tab) {
		for _, path := range []string{"/p0", "/p1", "/p29"} {
			defer s.finish(s.hold(1, request{path: path}))
		}
		s.requireShed(s.do(request{path: "/p0"}), "queue_full")
		page.evaluate(`window.focused = document.querySelector("main > :last-child summary"); focused.focus(); ""`)
		defer s.flood(rig.Class{Path: "/p1", Rate: 10})()
		defer s.flood(rig.Class{Path: "/p29", Rate: 10, Headers: headers{"X-Priority": "critical"}})()
		// The keyboard goes by the document's order.
		page.awaitTrue(`[...document.querySelectorAll(".name")].slice(0, 3).map((e) => e.textContent).join() === "p29,p1,p0"`)
		page.awaitTrue(`document.activeElement === focused`)

		s.reload(pool(""))
		page.awaitText(`p29 removed, draining`)
	})
}

func TestPageSumsUpManyErrorsInOneNoticeEach(t *testing.T) {
	nobody, err := rig.FreeAddr()
	require.NoError(t, err)
	onPage(t, manyPools(29, "shared: true", `fleet: {url: "valkey://`+nobody+`"}`), func(t *testing.T, s *stack, page *tab) {
		require.NoError(t, s.Server.ReplacePolicy(manyPools(80, "requests: many").Policy))
		page.awaitText(`No store for \d+ s, in 29 pools`)
		page.awaitText(`79 more`)
		page.awaitTrue(`document.querySelectorAll(".notice").length === 2 && document.querySelector("main").offsetTop < innerHeight / 2`)
		assert.Contains(t, page.evaluate("document.title"), "without the fleet's store since")
	})
}

func TestPageHeadlineShowsAWrongSetUpAndAStoppedServer(t *testing.T) {
	observing := func(c *rig.Config) { c.Filter.ObservabilityMode = true }
	onPage(t, oneSlot, func(t *testing.T, s *stack, page *tab) {
		const since = ` since \d+:\d\d:\d\d`
		stop := s.flood(rig.Class{Rate: 10})
		page.awaitText(`Misconfigured` + since)
		assert.Regexp(t, `Misconfigured`+since, page.evaluate("document.title"))

		stop()
		page.awaitText(`last seen misconfigured \d\d s ago(?s:.*)observability_mode. Last seen \d\d s ago`)
		assert.Equal(t, "Plimsoll 0", page.evaluate(`document.title + " " + document.querySelectorAll(".notice.bad, .state.bad").length`))

		page.evaluate(`getSelection().selectAllChildren(document.getElementById("facts")); ""`)
		require.NoError(t, s.Server.Signal(os.Kill))
		page.awaitText(`Not answering` + since)
		assert.Regexp(t, `Not answering`+since, page.evaluate("document.title"))
		assert.NotContains(t, page.text(), "Enforcing")

		again := oneSlot
		again.Admin = s.Server.Admin
		restarted, err := rig.StartServer(again)
		require.NoError(t, err)
		defer restarted.Stop() //nolint:errcheck // only the race detector makes it fail
		page.awaitText(`Enforcing, within limits`)
		assert.Equal(t, "0", page.evaluate(`String(document.querySelectorAll(".notice").length)`))
	}, observing)
}

func TestPageKeepsBodiesThatAreTooLargeApartFromAShortage(t *testing.T) {
	const keys = "requests: 1, max_body: 1KiB, queue: {wait: 1m}"
	onPage(t, pool(keys), func(t *testing.T, s *stack, page *tab) {
		held := s.hold(1, request{})
		waiting := s.dial("GET", "/")
		page.awaitText(`queueing in default(?s:.*)Queueing`)
		assert.Equal(t, "warn,calm", page.evaluate(barTones))
		s.finish(held)
		waiting.head()

		defer s.flood(rig.Class{Rate: 20, Body: 2 * kib})()
		page.awaitText(`Enforcing, with bodies too large for default(?s:.*)Refusing [\d.]+/s as too large`)
		s.reload(pool(keys, "mode: shadow"))
		page.awaitText(`Shadow mode, with bodies too large for default(?s:.*)Would refuse [\d.]+/s as too large`)
	})
}

func TestPageOpensOnlyTheWorstPoolAndHoldsStillWhenAsked(t *testing.T) {
	onPage(t, manyPools(3, "requests: 1, queue: {size: 0}", "priority: {header: x-priority}"), func(t *testing.T, s *stack, page *tab) {
		const open = `[...document.querySelectorAll("details[open] .name")].map((e) => e.textContent).join()`
		for name, priority := range map[string]string{"p0": "low", "p1": "critical"} {
			held := s.hold(1, request{path: "/" + name, headers: headers{"X-Priority": "critical"}})
			stop := s.flood(rig.Class{Path: "/" + name, Rate: 10, Headers: headers{"X-Priority": priority}})
			page.awaitTrue(open + ` === "` + name + `"`)
			stop()
			s.finish(held)
		}
		page.awaitText(`within limits`)

		selected := page.evaluate(`getSelection().selectAllChildren(document.querySelector("summary .state")); String(getSelection())`)
		require.Contains(t, selected, "s ago")
		page.awaitRedraw()
		assert.Equal(t, selected, page.evaluate(`String(getSelection())`))

		const card = `document.querySelector("main details:not([open])")`
		page.evaluate(`document.getElementById("pause").click(); window.card = ` + card + `; ""`)
		// Once one card has been filled in, no fetch from before the pause is still to be drawn.
		page.evaluate(`card.firstChild.click(); ""`)
		page.awaitTrue(`card.innerText.includes("Slots: 0 of 1")`)
		defer s.finish(s.hold(1, request{path: "/p2"}))
		page.evaluate(`window.card = ` + card + `; card.firstChild.click(); ""`)
		page.awaitTrue(`card.innerText.includes("Slots: ")`)
		assert.NotContains(t, page.text(), "1 of 1 slots")
	})
}
