package server

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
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
		paceCollector(0)
	}
}

// The heap may grow between collections by headroom or by minPercent, whichever is
// more. So a small heap is collected rarely, and a large one stays close to its size.
const (
	headroom   = 12 << 20
	minPercent = 50
	// Go never collects below 4 MiB times the percentage.
	maxPercent = 100 * headroom / (4 << 20)
)

// paceCollector runs again after each collection.
func paceCollector(current int) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(samples)
	base := uint64(1)
	for _, s := range samples {
		base += s.Value.Uint64()
	}
	// A change stops the world, so small ones are rounded away.
	percent := min(max(int(100*headroom/base)/minPercent*minPercent, minPercent), maxPercent)
	if percent != current {
		debug.SetGCPercent(percent)
	}
	runtime.AddCleanup(new([32]byte), paceCollector, percent)
}
