#include "abi.h"

// These have the values of module.Hooks and module.Status.
enum { body_hook = 1, response_hook = 2, lifecycle_hooks = 4 };
enum { go_on = 0, stop = 1, replied = 2 };

// A filter is our side of one request. Each worker keeps those that have ended, for its next requests.
typedef struct filter {
	void *envoy;
	uintptr_t config, stream; // Go's handles
	uint8_t hooks;            // those that Go has subscribed to
	bool responded; // some of the response has passed since the last request_body or request_trailers hook
	struct filter *next;
} filter;

// A list is in the calling thread's scratch space, and is good until it asks for another.
typedef struct { void *items; size_t count; } list;

list headers_of(filter *f, int which);
list pieces_of(filter *f, int which);
bool forgets_pauses(void);
