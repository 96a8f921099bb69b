package server

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// TuneRuntime sets the Go runtime up for this work, wherever the environment has
// not done so.
func TuneRuntime() {
	// A request is a few microseconds of work, which is less than it costs to wake
	// another thread for it.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	if os.Getenv("GOGC") == "" {
		(&pacer{quiet: time.AfterFunc(quietTime, debug.FreeOSMemory)}).pace()
	}
}

// The heap may grow between collections by headroom or by minPercent, whichever is
// more. So a small heap is collected rarely, and a large one stays close to its size.
const (
	headroom   = 20 << 20
	minPercent = 50
	// Go never collects below 4 MiB times the percentage.
	maxPercent = 100 * headroom / (4 << 20)
)

// quietTime without a collection, and the headroom goes back to the system.
const quietTime = 15 * time.Second

type pacer struct {
	percent int
	forced  uint64 // collections that the program asked for
	quiet   *time.Timer
}

// pace runs again after each collection.
func (p *pacer) pace() {
	samples := []metrics.Sample{
		{Name: "/gc/cycles/forced:gc-cycles"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"},
	}
	metrics.Read(samples)
	if forced := samples[0].Value.Uint64(); forced == p.forced {
		p.quiet.Reset(quietTime)
	} else {
		p.forced = forced
	}
	base := uint64(1)
	for _, s := range samples[1:] {
		base += s.Value.Uint64()
	}
	// A change stops the world, so small ones are rounded away.
	if percent := min(max(int(100*headroom/base)/minPercent*minPercent, minPercent), maxPercent); percent != p.percent {
		p.percent = percent
		debug.SetGCPercent(percent)
	}
	runtime.AddCleanup(new([32]byte), (*pacer).pace, p)
}
