package main

/*
#cgo noescape envoy_dynamic_module_callback_http_filter_get_attribute_string
#cgo nocallback envoy_dynamic_module_callback_http_filter_get_attribute_string
#cgo noescape envoy_dynamic_module_callback_http_get_filter_state_bytes
#cgo nocallback envoy_dynamic_module_callback_http_get_filter_state_bytes
#include "hooks.h"
*/
import "C"

import (
	"runtime"
	"unsafe"

	"plimsoll/internal/exchange"
	"plimsoll/internal/module"
	"plimsoll/internal/policy"
)

// borrow gives Envoy's bytes without copying them.
func borrow(b C.buffer) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(b.data)), b.size) }

// lend gives Envoy our bytes, for the length of one call.
func lend(text string) C.buffer {
	return C.buffer{data: (*C.char)(unsafe.Pointer(unsafe.StringData(text))), size: C.size_t(len(text))}
}

// filter implements module.Filter.
type filter struct{ c *C.filter }

func (f filter) Subscribe(hooks module.Hooks) { f.c.hooks = C.uint8_t(hooks) }

func (f filter) RequestHeaders(each func(name, value []byte))  { f.headers(C.request_headers, each) }
func (f filter) ResponseHeaders(each func(name, value []byte)) { f.headers(C.response_headers, each) }

func (f filter) headers(which C.int, each func(name, value []byte)) {
	list := C.headers_of(f.c, which)
	for _, h := range unsafe.Slice((*C.header)(list.items), list.count) {
		each(borrow(h.name), borrow(h.value))
	}
}

func (f filter) Body(part module.Part, each func(piece []byte)) {
	list := C.pieces_of(f.c, C.int(part))
	for _, piece := range unsafe.Slice((*C.buffer)(list.items), list.count) {
		each(borrow(piece))
	}
}

var attributes = [...]C.int{policy.Address: C.source_address, policy.Identity: C.peer_uri_san, policy.Route: C.route_name}

func (f filter) Attribute(a policy.Attribute) ([]byte, bool) {
	var value C.buffer
	ok := C.envoy_dynamic_module_callback_http_filter_get_attribute_string(f.c.envoy, attributes[a], &value) //nolint:gocritic // it misreads the code that cgo writes
	return borrow(value), bool(ok)
}

func (f filter) FilterState(key string) ([]byte, bool) {
	var value C.buffer
	ok := C.envoy_dynamic_module_callback_http_get_filter_state_bytes(f.c.envoy, lend(key), &value) //nolint:gocritic // it misreads the code that cgo writes
	return borrow(value), bool(ok)
}

var forgetsPauses = bool(C.forgets_pauses())

func (f filter) BufferIsEmpty() bool {
	return C.envoy_dynamic_module_callback_http_get_body_size(f.c.envoy, C.int(module.Buffered)) == 0
}

func (f filter) ForgetsPauses() bool  { return forgetsPauses }
func (f filter) PauseForgotten() bool { return forgetsPauses && bool(f.c.responded) }

func (f filter) SetLogEntry(entry exchange.LogEntry, shadow bool) {
	space := lend(policy.LogNamespace)
	for _, field := range entry.Fields() {
		C.envoy_dynamic_module_callback_http_set_dynamic_metadata_string(f.c.envoy, space, lend(field.Name), lend(field.Value))
	}
	C.envoy_dynamic_module_callback_http_set_dynamic_metadata_bool(f.c.envoy, space, lend(policy.ShadowField), C.bool(shadow))
}

func (f filter) Resume() { C.envoy_dynamic_module_callback_http_filter_continue_decoding(f.c.envoy) }

func (f filter) Reply(r *exchange.Reply) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	headers := make([]C.header, len(r.Headers))
	for i, h := range r.Headers {
		headers[i] = C.header{name: lend(h.Name), value: lend(h.Value)}
		pinner.Pin(headers[i].name.data)
		pinner.Pin(headers[i].value.data)
	}
	body := lend(unsafe.String(unsafe.SliceData(r.Body), len(r.Body)))
	C.envoy_dynamic_module_callback_http_send_response(f.c.envoy, C.uint32_t(r.Status), unsafe.SliceData(headers), C.size_t(len(headers)), body, lend(r.Details))
}

func (f filter) NewScheduler() module.Scheduler {
	return scheduler{C.envoy_dynamic_module_callback_http_filter_scheduler_new(f.c.envoy)}
}

// scheduler implements module.Scheduler.
type scheduler struct{ c unsafe.Pointer }

func (s scheduler) Commit() { C.envoy_dynamic_module_callback_http_filter_scheduler_commit(s.c, 0) }
func (s scheduler) Delete() { C.envoy_dynamic_module_callback_http_filter_scheduler_delete(s.c) }
