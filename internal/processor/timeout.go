package processor

import (
	"sync"
	"time"
)

// A timeoutDetector notices that Envoy's message_timeout is shorter than our waits, on one connection.
//
// Envoy ends a stream in the same way whether its timer ran out or the client left. But its timer ends every wait
// after the same time. So the detector keeps one suspected timeout, and counts the waits that end there. Clients can
// share a timeout too, so any sign that it is theirs rules the suspect out.
type timeoutDetector struct {
	mu       sync.Mutex
	ruledOut time.Duration // Envoy's timeout is taken to be longer than this
	suspect  time.Duration
	matches  int // waits that have ended near the suspect
}

const (
	// minMatches is how many waits must end together before it is unlikely to be chance.
	minMatches = 8
	// minTimeout is below any message_timeout that someone would set.
	minTimeout = 20 * time.Millisecond
	// Timers and the network add jitter, so a time matches if it is within 4% of the suspect, or minTolerance.
	toleranceDivisor = 25
	minTolerance     = 8 * time.Millisecond
)

func (t *timeoutDetector) near(d time.Duration) bool {
	return (d - t.suspect).Abs() <= max(t.suspect/toleranceDivisor, minTolerance)
}

// interrupted takes the length of a wait that Envoy ended, and reports whether its timer seems to be the cause.
func (t *timeoutDetector) interrupted(after time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.near(after):
		t.matches++
	case after > t.suspect || t.matches <= 1:
		// This wait outlasted the suspect, or nothing else has matched it. Suspect this time instead.
		t.ruledOut = max(t.ruledOut, t.suspect)
		t.suspect, t.matches = after, 1
	}
	return t.matches >= minMatches && t.suspect >= minTimeout && t.suspect > t.ruledOut && !t.near(t.ruledOut)
}

// completed takes the length of a wait that ended in our verdict, and the age at which its stream ended later.
func (t *timeoutDetector) completed(wait, age time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Envoy's timer stops at the verdict, so a stream that still ends at the suspected time was ended by its
	// client. A wait that outlasts the suspect rules it out too.
	if !t.near(wait) && (t.near(age) || wait > t.suspect) {
		t.ruledOut = max(t.ruledOut, wait, t.suspect)
	}
}
