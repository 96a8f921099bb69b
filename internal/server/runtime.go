package server

import (
	"os"
	"runtime"

	"plimsoll/internal/gctuner"
)

// heapHeadroom is how many bytes the heap may grow by between collections. gRPC allocates for every stream, so
// without it a small heap would be collected very often.
const heapHeadroom = 20 << 20

// TuneRuntime sets the Go runtime up for this work, wherever the environment has
// not done so.
func TuneRuntime() {
	// A request is a few microseconds of work, which is less than it costs to wake
	// another thread for it.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	gctuner.Start(heapHeadroom)
}
