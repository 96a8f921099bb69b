// Package gctuner sets how far Go's heap may grow between collections.
package gctuner

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Start lets the heap grow between collections by about headroom bytes or by minPercent, whichever is more. So a
// small heap is collected rarely, and a large one stays close to its size. It does nothing if GOGC is set.
func Start(headroom uint64) {
	if os.Getenv("GOGC") == "" {
		(&tuner{headroom: headroom, idle: time.AfterFunc(idleTime, debug.FreeOSMemory)}).tune()
	}
}

const (
	// minPercent is the lowest GOGC to set, and the step in which it moves.
	minPercent = 50
	// minHeap is Go's minimum heap, in bytes, at a GOGC of 100. Go scales it with GOGC, so a percentage worked out
	// from a smaller heap would give more headroom than was asked for.
	minHeap = 4 << 20
)

// idleTime is how long the program must go without a collection before its headroom is returned to the system.
const idleTime = 15 * time.Second

type tuner struct {
	headroom uint64
	percent  int
	forced   uint64      // how many collections the program had forced, at the last look
	idle     *time.Timer // returns the headroom after idleTime
}

// tune sets GOGC for the heap's present size, and arranges to run again after the next collection.
func (t *tuner) tune() {
	samples := []metrics.Sample{
		{Name: "/gc/cycles/forced:gc-cycles"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"},
	}
	metrics.Read(samples)
	// Returning the headroom forces a collection. That one must not restart the timer, or an idle program would go on
	// collecting.
	if forced := samples[0].Value.Uint64(); forced == t.forced {
		t.idle.Reset(idleTime)
	} else {
		t.forced = forced
	}
	// GOGC is a percentage of the live heap, the stacks and the globals together.
	base := uint64(1)
	for _, s := range samples[1:] {
		base += s.Value.Uint64()
	}
	percent := int(100 * t.headroom / max(base, minHeap))
	// Setting GOGC stops the world, so round down to whole steps, which change less often.
	percent = max(percent/minPercent*minPercent, minPercent)
	if percent != t.percent {
		t.percent = percent
		debug.SetGCPercent(percent)
	}
	// This object is garbage at once, so the next collection runs its cleanup. It is too large for Go to batch with
	// other tiny objects, which could keep it alive.
	runtime.AddCleanup(new([32]byte), (*tuner).tune, t)
}
