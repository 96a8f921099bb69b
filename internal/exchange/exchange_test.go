package exchange

import "testing"

const hundredBytes = "pools: {default: {requests: 10, bytes: 100, min_upload_rate: 1, queue: {wait: 1m}}}"

func TestWaiterIsAdmittedOrShedOrLeaves(t *testing.T) {
	play(t, "pools: {default: {requests: 1, linger: 0s}}", `
		a get -> continue
		b get -> hold
		c get -> hold
		d get grpc-timeout=200m -> hold
		e get -> hold
		b end
		a end
		c -> continue
		after 179ms
		d -> hold
		after 1ms
		d -> refuse deadline
		after 820ms
		e -> refuse timeout
		held -> 1 0`)
}

func TestRulesExemptAndReleaseEarly(t *testing.T) {
	play(t, "rules: [{match: {path: /free}, exempt: true}, {match: {path: /early}, release: response-headers}]", `
		a get :path=/free -> detach
		b get :path=/early -> continue
		c post upgrade=websocket -> continue
		d post upgrade=websocket -> continue
		held -> 3 0
		b response 200 -> detach
		c response 101 -> detach
		d response 403 -> continue
		held -> 1 0`)
}

func TestRefusedBodyStaysCountedUntilItsEnd(t *testing.T) {
	play(t, "pools: {default: {max_body: 10}}", `
		a post content-length=11 -> refuse too_large
		b post -> watch
		b chunk 11 -> refuse too_large
		held -> 1 10
		b end
		held -> 0 0`)
}

func TestShadowModeLogsOnceAndHoldsNothingBack(t *testing.T) {
	play(t, "{mode: shadow, pools: {default: {requests: 1, max_body: 10}}}", `
		a post -> watch
		b get -> shadowed no_room
		a chunk 11 -> shadowed too_large
		a chunk 11 -> watch
		held -> 2 22`)
}

func TestGrowingBodyWaitsForItsBytes(t *testing.T) {
	play(t, hundredBytes, `
		a post content-length=60
		a chunk 60 last
		b post
		b chunk 30 -> watch
		b chunk 30 -> hold
		a response 200
		a end
		b -> watch
		held -> 1 60`)
}

func TestSilentStreamGivesItsMessagesBack(t *testing.T) {
	play(t, hundredBytes, `
		stream call
		unary call
		stream message 50
		after 5s
		stream message 30
		unary message 20
		unary chunk 0 last
		after 9999ms
		held -> 2 50
		after 1ms
		held -> 2 20`)
}

func TestOnlyAnUploadBelowTheRateIsEvicted(t *testing.T) {
	play(t, hundredBytes, `
		steady post content-length=50
		slow post content-length=50
		after 9s
		steady chunk 10
		slow chunk 3
		after 9s
		slow -> watch
		other post content-length=1 -> hold
		slow -> refuse stalled
		steady -> watch
		slow end
		other end`)
}

func TestGrowthThatCannotBePausedIsRefusedAtOnceAndTheRestMayWait(t *testing.T) {
	play(t, "{pools: {default: {bytes: 100}}, rules: [{match: {}, body: grow}]}", `
		other post content-length=80
		copied post
		copied chunk 20 -> watch
		copied chunk 1 -> refuse no_room
		held -> 2 100
		paused post
		paused chunk 10 -> hold
		copied end
		paused -> watch`)
}

func TestRedirectedRequestIsNotAbandonedWhicheverEventIsHeardFirst(t *testing.T) {
	play(t, hundredBytes, `
		a post :path=/old?a content-length=20
		a chunk 20
		after 10ms
		a end
		a2 get x-envoy-original-url=http://a.test/other
		a2 response 500
		a2 end
		a3 get x-envoy-original-url=http://a.test/old?a
		held -> 1 0
		b post :path=/old content-length=20
		b chunk 20
		after 10ms
		b2 get x-envoy-original-url=http://a.test/old
		b end
		held -> 2 0`)
}

func TestAbandonedRequestStaysUntilALaterOneIsWellAnswered(t *testing.T) {
	play(t, "pools: {default: {requests: 4, queue: {size: 0}}}", `
		x get
		y get
		earlier get
		after 1ms
		left get
		after 100ms
		left end
		x response 200
		x end
		earlier response 200
		earlier end
		held -> 2 0
		cached get
		after 1ms
		cached response 200
		cached end
		failed get
		after 100ms
		failed response 500
		failed end
		held -> 2 0
		good get
		after 100ms
		good response 200
		held -> 2 0
		good end
		held -> 1 0`)
}

func TestEnvoysTimeoutIsAnAbandonmentAndAnIdlePoolForgetsIt(t *testing.T) {
	play(t, "pools: {default: {requests: 1}}", `
		a get
		after 10ms
		a response 504
		a end
		after 4999ms
		held -> 1 0
		after 1ms
		held -> 0 0`)
}

func TestRequestThatEndsAtOnceIsNotAbandonedUnlessItHadWaited(t *testing.T) {
	play(t, "pools: {default: {requests: 1}}", `
		unseen get
		after 9ms
		unseen end
		quick get
		quick response 504
		quick end
		held -> 0 0
		first get
		late get -> hold
		after 500ms
		first response 200
		first end
		late -> continue
		late end
		held -> 1 0`)
}

func TestOnlyAGoodAnswerIsEvidenceHoweverQuickAfterLinger(t *testing.T) {
	for answer, held := range map[string]string{"200": "1 0", "404": "2 0", "503": "2 0"} {
		play(t, "pools: {default: {requests: 3, queue: {wait: 1m}}}\npriority: {header: x-priority}", `
			live get
			left get
			waiter get x-priority=low -> hold
			after 1s
			left end
			after 6s
			quick get x-priority=critical
			quick response `+answer+`
			quick end
			held -> `+held)
	}
}

func TestClientErrorIsEvidenceIfItTookTime(t *testing.T) {
	play(t, "pools: {default: {requests: 2}}", `
		live get
		left get
		live response 200
		live end
		after 1s
		left end
		slow get
		after 500ms
		slow response 404
		slow end
		held -> 0 0`)
}

func TestProbesThinOutWhileNoAnswerComes(t *testing.T) {
	play(t, "pools: {default: {requests: 1, queue: {wait: 1m}}}", `
		a get
		after 2s
		a end
		b get -> hold
		after 100ms
		b -> continue
		b end
		c get -> hold
		after 524ms
		c -> hold
		after 1ms
		c -> continue
		held -> 1 0`)
}

func TestLargeBodyStaysForAsLongAsSuchBodiesTake(t *testing.T) {
	play(t, hundredBytes, `
		a post content-length=50
		a chunk 50
		after 400ms
		a response 200
		a end
		b post content-length=50
		b chunk 50
		after 100ms
		b end
		c post content-length=11
		c chunk 11
		after 100ms
		c response 200
		c end
		held -> 0 50
		after 300ms
		held -> 0 0
		undelivered post content-length=50
		undelivered chunk 49
		undelivered end
		held -> 0 0
		overdue post content-length=50
		overdue chunk 50
		after 1s
		overdue end
		d post content-length=11
		d chunk 11
		after 1s
		d response 200
		d end
		after 3999ms
		held -> 0 50
		after 1ms
		held -> 0 0`)
}

func TestWaiterIsShedOnceLessThanItsUsualTimeIsLeft(t *testing.T) {
	play(t, "pools: {default: {requests: 1}}", `
		a call
		a message 1
		after 300ms
		a response 200
		b call grpc-timeout=1S -> hold
		other call :path=/a.B/Other grpc-timeout=1S -> hold
		after 650ms
		b -> refuse deadline
		other -> hold`)
}

const byPriority = "{priority: {header: p}, pools: {default: {requests: 100, bytes: 1000, max_body: 300, min_upload_rate: 1, queue: {wait: 1m}}}"

func TestNewMessageIsNewWork(t *testing.T) {
	play(t, byPriority+"}", `
		a call p=best-effort
		b call p=best-effort
		a message 1
		b message 1
		a message 300 1 -> watch
		b message 300 1 -> hold
		c post p=critical content-length=300 -> watch`)
}

func TestOnlyOneGrowingBodyPassesItsThreshold(t *testing.T) {
	play(t, byPriority+", rules: [{match: {headers: {p: best-effort}}, body: grow}]}", `
		a post p=best-effort
		b post p=best-effort
		a chunk 1
		b chunk 1
		other post content-length=200
		a chunk 100 -> watch
		b chunk 100 -> hold
		c post p=critical content-length=300 -> watch
		a chunk 100 last -> watch
		a response 200
		a end
		b -> watch`)
}

func TestNobodyIsEvictedForLessImportantWorkWhileThePoolHasRoom(t *testing.T) {
	play(t, byPriority+"}", `
		a post p=critical content-length=100
		b post p=critical content-length=100
		after 11s
		c post p=best-effort content-length=1 -> hold
		a -> watch
		b -> watch`)
}

func TestNobodyIsEvictedInVain(t *testing.T) {
	play(t, hundredBytes, `
		working post content-length=60
		working chunk 60
		stalled post content-length=30
		after 11s
		large post content-length=50 -> hold
		stalled -> watch`)
}

func TestStalledUploadThatGrowsIsNotEvictedForItself(t *testing.T) {
	play(t, hundredBytes, `
		working post content-length=60
		working chunk 60
		a post
		a chunk 30
		after 11s
		a chunk 30 -> hold
		working response 200
		working end
		a -> watch`)
}

func TestDrippedSmallUploadGivesWayWhenASlotIsNeeded(t *testing.T) {
	play(t, "pools: {default: {requests: 2}}", `
		a post content-length=200 -> continue
		b post content-length=200 -> watch
		after 5s
		b chunk 20
		after 6s
		b chunk 20 -> watch
		c get -> hold
		b -> refuse stalled
		b end
		c -> continue`)
}
