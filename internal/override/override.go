// Package override has the processing modes that the server asks Envoy for as it admits a request.
// The server sends them, and `extproc check` makes sure that a filter allows them.
package override

import filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"

// Mode returns the override that asks for the bodies in these modes, and for the response's headers if
// responseHeaders is set or the response's body is in full duplex.
func Mode(requestBody, responseBody filterv3.ProcessingMode_BodySendMode, responseHeaders bool) *filterv3.ProcessingMode {
	return &filterv3.ProcessingMode{
		RequestHeaderMode:  filterv3.ProcessingMode_SEND,
		RequestBodyMode:    requestBody,
		RequestTrailerMode: sendIf(requestBody != filterv3.ProcessingMode_NONE),
		ResponseHeaderMode: sendIf(responseHeaders || responseBody == filterv3.ProcessingMode_FULL_DUPLEX_STREAMED),
		ResponseBodyMode:   responseBody,
		// Envoy closes a stream once it has nothing left to send, which releases the reservation.
		// Asking for trailers keeps the stream open to the response's last byte.
		ResponseTrailerMode: filterv3.ProcessingMode_SEND,
	}
}

func sendIf(wanted bool) filterv3.ProcessingMode_HeaderSendMode {
	if wanted {
		return filterv3.ProcessingMode_SEND
	}
	return filterv3.ProcessingMode_SKIP
}
