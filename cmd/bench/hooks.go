package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"plimsoll/test/rig"
)

var tenants = flag.Int("tenants", 100_000, "the tenants that each hold a request while hooks are timed")

// hookBuckets are a microsecond wide. The last takes all that is longer.
const hookBuckets = 100_000

// stopwatch goes into a copy of the module's C file. It times each switch to Go, from outside, in a file that we share.
const stopwatch = `
#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>
enum { buckets = %d };
static uint64_t *counts;
__attribute__((constructor)) static void map_counts(void) { counts = mmap(0, 8 * buckets, PROT_READ | PROT_WRITE, MAP_SHARED, open(%q, O_RDWR), 0); }
static uint64_t nanos(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec * 1000000000ull + t.tv_nsec; }
static void lap(uint64_t *began) { uint64_t us = (nanos() - *began) / 1000; __atomic_fetch_add(&counts[us < buckets ? us : buckets - 1], 1, __ATOMIC_RELAXED); }
#define TIMED(call) ({ uint64_t began __attribute__((cleanup(lap))) = nanos(); call; })
#define onRequestHeaders(...) TIMED(onRequestHeaders(__VA_ARGS__))
#define onRequestBody(...) TIMED(onRequestBody(__VA_ARGS__))
#define onResponseHeaders(...) TIMED(onResponseHeaders(__VA_ARGS__))
#define onScheduled(...) TIMED(onScheduled(__VA_ARGS__))
#define yieldProcessor() TIMED(yieldProcessor())
#define onDestroy(...) TIMED(onDestroy(__VA_ARGS__))
`

// hookTimes goes by the clock on the wall, so it includes locks, garbage collection and the kernel's scheduler.
func hookTimes(out table) error {
	dir, err := os.MkdirTemp("", "plimsoll-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "counts")
	if err := os.WriteFile(file, make([]byte, 8*hookBuckets), 0o644); err != nil {
		return err
	}
	library, err := rig.BuildAltered(dir, map[string]func([]byte) []byte{"cmd/module/hooks.c": func(source []byte) []byte {
		const include = `#include "_cgo_export.h"`
		return bytes.Replace(source, []byte(include), fmt.Appendf([]byte(include), stopwatch, hookBuckets, file), 1)
	}})
	if err != nil {
		return err
	}
	out.rowf("two workers, with the page open\thooks\tmedian µs\tp99\tp99.9\tp99.99\tcollections")
	rich := plainPolicy + richPolicy(*rules)
	for _, c := range []hookCase{
		{"0 tenants holding", rich, varied(), 0, false},
		{fmt.Sprint(*tenants, " tenants holding"), rich, varied(), *tenants, false},
		{"gzip bodies of 16 MiB", weighDecoded, newPosting("gzip", telemetry(16<<20)).load, 0, true},
		{"gzip bombs", weighDecoded, bomb().load, 0, true},
		{"gzip bombs that cannot be paused", weighDecoded + "\nmode: shadow", posting{"gzip", bomb().wire, http.StatusOK}.load, 0, true},
	} {
		if err := withService(func(service *rig.Service) error { return c.time(out, service, library, file) }); err != nil {
			return err
		}
	}
	return nil
}

type hookCase struct {
	name, policy string
	load         load
	tenants      int
	proxy        bool
}

func (c hookCase) time(out table, service *rig.Service, library, file string) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	who := plimsoll("module", rig.ServerOptions{Module: true, Library: library, Policy: c.policy}, watched(c.load))
	e, err := contest{service: service.Addr, workers: 2, proxy: c.proxy}.start(ctx, who)
	defer e.stop()
	if err != nil {
		return err
	}
	if err := holdAtService(ctx, e.envoys[0], service, c.tenants); err != nil {
		return err
	}
	const collections = "go_gc_duration_seconds_count"
	before, err1 := os.ReadFile(file)
	collectedBefore, err2 := e.plimsoll.Metric(collections)
	_, err3 := e.play(who.load, 30*time.Second)
	after, err4 := os.ReadFile(file)
	collected, err5 := e.plimsoll.Metric(collections)
	if err := errors.Join(err1, err2, err3, err4, err5); err != nil {
		return err
	}
	var upTo [hookBuckets]uint64
	var total uint64
	for i := range upTo {
		total += binary.NativeEndian.Uint64(after[8*i:]) - binary.NativeEndian.Uint64(before[8*i:])
		upTo[i] = total
	}
	if total == 0 {
		return errors.New("no hook was timed")
	}
	row, bucket := fmt.Sprintf("%s\t%d", c.name, total), 0
	for _, share := range []float64{0.5, 0.99, 0.999, 0.9999} {
		for float64(upTo[bucket]) < share*float64(total) {
			bucket++
		}
		row += fmt.Sprintf("\tunder %d", bucket+1)
	}
	out.rowf("%s\t%.0f", row, collected-collectedBefore)
	return nil
}
