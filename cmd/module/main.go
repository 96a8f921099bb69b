// Command module is Plimsoll as a dynamic module for Envoy. Build it with `make module`.
// It only joins Envoy's C interface to internal/module.
package main

/*
// This is C23, under the name that GCC 12 knows too. Releases are built on Debian 12, for its old glibc.
#cgo CFLAGS: -O2 -std=gnu2x
#cgo linux LDFLAGS: -Wl,--unresolved-symbols=ignore-all
#cgo darwin LDFLAGS: -Wl,-undefined,dynamic_lookup
#include "hooks.h"
*/
import "C"

import (
	"log/slog"
	"os"
	"runtime"
	"strings"
	"sync"

	"plimsoll/internal/build"
	"plimsoll/internal/gctuner"
	"plimsoll/internal/guard"
	"plimsoll/internal/module"
)

func main() {}

// This does not compile unless C and Go agree on these numbers: any difference puts the index out of range.
var _ = [1]struct{}{}[(C.body_hook^int(module.BodyHook))|(C.response_hook^int(module.ResponseHook))|(C.lifecycle_hooks^int(module.LifecycleHooks))|
	(C.go_on^int(module.Continue))|(C.stop^int(module.Stop))|(C.replied^int(module.Replied))]

var process = &module.Process{Log: slog.New(envoyLog{}), Version: build.Version()}

var setUp = sync.OnceFunc(func() {
	slog.SetDefault(process.Log)
	gctuner.Start(heapHeadroom)
	// A worker keeps its Go processor for a while after a hook. With too few, another would wait for it.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(int(C.envoy_dynamic_module_callback_get_concurrency()) + backgroundProcessors)
	}
})

// heapHeadroom is how many bytes the heap may grow by between collections. It spends Envoy's memory to make them rare.
const heapHeadroom = 8 << 20

// backgroundProcessors are for the timers, the admin port and the garbage collector.
const backgroundProcessors = 2

var (
	configs handles[module.Config]
	streams handles[module.Stream]
)

// newConfig returns a handle, or 0 to make Envoy reject the configuration.
//
//export newConfig
func newConfig(name, text C.buffer) uintptr {
	defer guard.Recover()
	setUp()
	var config *module.Config // nil if Envoy only checks it, and will send no request
	var err error
	if C.envoy_dynamic_module_callback_is_validation_mode() {
		err = module.Validate(borrow(text))
	} else {
		config, err = process.NewConfig(string(borrow(name)), borrow(text))
	}
	if err == nil {
		return configs.add(config)
	}
	for line := range strings.Lines(err.Error()) {
		process.Log.Error(strings.TrimSpace(line))
	}
	return 0
}

//export destroyConfig
func destroyConfig(handle uintptr) {
	defer guard.Recover()
	defer configs.remove(handle)
	if config := configs.get(handle); config != nil {
		config.Destroy()
	}
}

//export awaitExit
func awaitExit() { process.Wait() }

func streamOf(f *C.filter) *module.Stream { return streams.get(uintptr(f.stream)) }

//export onRequestHeaders
func onRequestHeaders(f *C.filter, last C.bool) C.int {
	if f.stream == 0 {
		f.stream = C.uintptr_t(streams.add(new(module.Stream)))
	}
	return C.int(streamOf(f).RequestHeaders(configs.get(uintptr(f.config)), filter{f}, bool(last)))
}

//export onRequestBody
func onRequestBody(f *C.filter, last C.bool) C.int { return C.int(streamOf(f).RequestBody(bool(last))) }

//export onResponseHeaders
func onResponseHeaders(f *C.filter, last C.bool) C.int {
	return C.int(streamOf(f).ResponseHeaders(bool(last)))
}

//export onScheduled
func onScheduled(f *C.filter) { streamOf(f).Scheduled() }

//export onDestroy
func onDestroy(f *C.filter) { streamOf(f).Destroy() }

//export yieldProcessor
func yieldProcessor() { runtime.Gosched() }

//export forgetStream
func forgetStream(f *C.filter) { streams.remove(uintptr(f.stream)) }
