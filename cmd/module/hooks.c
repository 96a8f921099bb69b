// The hooks that Envoy calls. A switch between C and Go costs more than the work of most hooks. So they enter Go
// only if it has subscribed to them, and headers and chunks are gathered here so that Go fetches a list in one call.
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "_cgo_export.h"

const char *envoy_dynamic_module_on_program_init(void) { return "v0.1.0"; }

static void *await_exit(void *unused) {
	awaitExit();
	return NULL;
}

// By the time that destructors run, Envoy has taken away this thread's signal stack, and Go code that ran on it could
// abort. So Go is called on a new thread.
__attribute__((destructor)) static void on_exit_of_envoy(void) {
	pthread_t thread;
	if (pthread_create(&thread, NULL, await_exit, NULL) == 0) pthread_join(thread, NULL);
}

uintptr_t envoy_dynamic_module_on_http_filter_config_new(void *envoy, buffer name, buffer text) { return newConfig(name, text); }

void envoy_dynamic_module_on_http_filter_config_destroy(uintptr_t config) { destroyConfig(config); }

// checked aborts if an allocation has failed, as Envoy itself would.
static void *checked(void *memory) {
	if (!memory) abort();
	return memory;
}

// Each worker keeps up to this many finished filters for reuse, each with its Go Stream.
enum { max_idle = 256 };
static __thread struct {
	filter *idle;
	int idle_count;
	void *scratch;
	size_t scratch_size;
	int64_t yielded_ms;
} worker;

// Go's runtime thinks that a thread is stuck once it has kept its processor for 10 ms, as a busy worker does. Its
// monitor thread then takes the processor away and polls rapidly for a while, which would be a sixth of the module's
// whole cost. So a worker yields its processor in half that time.
enum { yield_every_ms = 5 };

static void yield_in_time(void) {
#ifdef CLOCK_MONOTONIC_COARSE
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	int64_t ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
	if (ms - worker.yielded_ms >= yield_every_ms) {
		worker.yielded_ms = ms;
		yieldProcessor();
	}
#endif
}

filter *envoy_dynamic_module_on_http_filter_new(uintptr_t config, void *envoy) {
	filter *f = worker.idle;
	if (f) {
		worker.idle = f->next;
		worker.idle_count--;
	} else {
		f = checked(calloc(1, sizeof *f));
	}
	*f = (filter){.envoy = envoy, .config = config, .stream = f->stream};
	return f;
}

void envoy_dynamic_module_on_http_filter_destroy(filter *f) {
	if (f->hooks & lifecycle_hooks) onDestroy(f);
	yield_in_time();
	if (worker.idle_count == max_idle) {
		if (f->stream) forgetStream(f);
		free(f);
		return;
	}
	f->next = worker.idle;
	worker.idle = f;
	worker.idle_count++;
}

// The statuses that Envoy takes from a hook, besides go_on. The last two are for bodies.
enum { stop_iteration = 1, stop_and_watermark = 2, stop_and_drop = 3 };

// A reply can destroy the filter before Go returns, so none of these hooks touches f after calling Go.
int envoy_dynamic_module_on_http_filter_request_headers(void *envoy, filter *f, bool last) {
	return onRequestHeaders(f, last) == go_on ? go_on : stop_iteration;
}

int envoy_dynamic_module_on_http_filter_request_body(void *envoy, filter *f, bool last) {
	f->responded = false;
	int status = f->hooks & body_hook ? onRequestBody(f, last) : go_on;
	return status == go_on ? go_on : status == stop ? stop_and_watermark : stop_and_drop;
}

int envoy_dynamic_module_on_http_filter_request_trailers(void *envoy, filter *f) {
	f->responded = false;
	return f->hooks & body_hook && onRequestBody(f, true) != go_on ? stop_iteration : go_on;
}

int envoy_dynamic_module_on_http_filter_response_headers(void *envoy, filter *f, bool last) {
	f->responded = true;
	return f->hooks & response_hook && onResponseHeaders(f, last) != go_on ? stop_iteration : go_on;
}

int envoy_dynamic_module_on_http_filter_response_body(void *envoy, filter *f, bool last) {
	f->responded = true;
	return go_on;
}

int envoy_dynamic_module_on_http_filter_response_trailers(void *envoy, filter *f) {
	f->responded = true;
	return go_on;
}

void envoy_dynamic_module_on_http_filter_scheduled(void *envoy, filter *f, uint64_t event) {
	if (f->hooks & lifecycle_hooks) onScheduled(f);
}

// Envoy will not load a module that lacks one of these. Their arguments are of no use here.
void envoy_dynamic_module_on_http_filter_stream_complete(void) {}
void envoy_dynamic_module_on_http_filter_config_scheduled(void) {}
void envoy_dynamic_module_on_http_filter_http_callout_done(void) {}
void envoy_dynamic_module_on_http_filter_http_stream_headers(void) {}
void envoy_dynamic_module_on_http_filter_http_stream_data(void) {}
void envoy_dynamic_module_on_http_filter_http_stream_trailers(void) {}
void envoy_dynamic_module_on_http_filter_http_stream_complete(void) {}
void envoy_dynamic_module_on_http_filter_http_stream_reset(void) {}
void envoy_dynamic_module_on_http_filter_downstream_above_write_buffer_high_watermark(void) {}
void envoy_dynamic_module_on_http_filter_downstream_below_write_buffer_low_watermark(void) {}

static list scratch(size_t count, size_t item_size) {
	if (count * item_size > worker.scratch_size) {
		worker.scratch_size = 2 * count * item_size;
		worker.scratch = checked(realloc(worker.scratch, worker.scratch_size));
	}
	return (list){worker.scratch, count};
}

list headers_of(filter *f, int which) {
	list l = scratch(envoy_dynamic_module_callback_http_get_headers_size(f->envoy, which), sizeof(header));
	return l.count && envoy_dynamic_module_callback_http_get_headers(f->envoy, which, l.items) ? l : (list){0};
}

list pieces_of(filter *f, int which) {
	list l = scratch(envoy_dynamic_module_callback_http_get_body_chunks_size(f->envoy, which), sizeof(buffer));
	return l.count && envoy_dynamic_module_callback_http_get_body_chunks(f->envoy, which, l.items) ? l : (list){0};
}

bool forgets_pauses(void) { return !envoy_dynamic_module_callback_get_log_level; }
