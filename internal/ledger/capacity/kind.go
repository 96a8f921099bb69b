package capacity

import (
	"math/bits"
	"slices"
	"strings"
	"time"
)

// A Request is what tells one kind from another.
type Request struct {
	Rule, Verb, Path string
	Bytes            int64
}

// A Kind is a hash of a request's rule, its verb, the shape of its path and the rough size of its body.
type Kind uint32

// MostSegments is how much of a path is looked at.
const MostSegments = 5

func kindOf(r *Request) Kind {
	const basis, prime = 2166136261, 16777619 // of FNV-1a
	const bitsPerSizeClass = 4                // so sizes within about a factor of 16 are alike
	hash := uint32(basis + bits.Len64(uint64(r.Bytes))/bitsPerSizeClass)
	mix := func(text string) {
		for i := range len(text) {
			hash = (hash ^ uint32(text[i])) * prime
		}
		hash *= prime
	}
	mix(r.Rule)
	mix(r.Verb)
	shape(r.Path, mix)
	return Kind(hash | 1) // never 0, which stands for the kinds that have no place
}

// shape gives the first segments of a path, with a * for each that looks like an id.
func shape(path string, yield func(segment string)) {
	path, _, _ = strings.Cut(path, ";") // a parameter may be a session
	for i := range MostSegments {
		segment, rest, more := strings.Cut(strings.TrimPrefix(path, "/"), "/")
		// The first of several segments, if it has a dot, may be a gRPC service, such as ml.v1beta1.Predict.
		path = rest
		if isID(segment) && (i > 0 || !more || !strings.Contains(segment, ".") || strings.Contains(segment, "@")) {
			segment = "*"
		}
		yield(segment)
		if !more {
			return
		}
	}
}

// isID takes "17", "ab34" and an email address for ids, but not "v2" or "oauth2".
func isID(segment string) bool {
	digits := 0
	for i := range len(segment) {
		if c := segment[i]; '0' <= c && c <= '9' {
			digits++
		}
	}
	return digits > 1 || digits == 1 && len(segment) == 1 || strings.IndexByte(segment, '@') > 0
}

// mostKinds is how many are told apart at a time.
const mostKinds = 24

// kinds is a table of the commonest kinds, kept by a variant of the Misra-Gries count of frequent items. A place is
// an index in it, and in each Sample's figures. Kinds with no place of their own share place 0, as does each kind's
// first request, so that paths which are all different can still be compared.
type kinds struct {
	all    [mostKinds]Kind
	places [mostKinds]place
	turn   int // the place that last lost a vote
}

type place struct {
	// votes rises with each request of this kind. Each request that has no place takes a vote from the next place in
	// turn, and takes over a place that has none left.
	votes int
	Route
}

// A Route is the record of one kind of request.
type Route struct {
	Verb     string `json:"verb"`
	Path     string `json:"path"` // its first segments, with a * for each id
	Requests int64  `json:"requests"`
	// Seconds is the slot time of all those requests. In the table it is the sum of their ends less
	// the sum of their starts, so the present time has to be added for each one in flight.
	Seconds  float64 `json:"seconds"`
	inFlight int64
}

// mostVotes is few enough that a kind which has stopped coming gives up its place.
const mostVotes = 64

// start counts a request, and gives the kind and the place that it is measured under.
func (k *kinds) start(r *Request, now time.Duration) (Kind, uint8) {
	kind := kindOf(r)
	if i := slices.Index(k.all[1:], kind) + 1; i > 0 {
		p := &k.places[i]
		p.votes, p.Requests, p.inFlight, p.Seconds = min(p.votes+1, mostVotes), p.Requests+1, p.inFlight+1, p.Seconds-now.Seconds()
		return kind, uint8(i)
	}
	// A place is given up only when empty, so that each end finds the record of its start.
	k.turn = k.turn%(mostKinds-1) + 1
	if p := &k.places[k.turn]; p.votes > 0 {
		p.votes--
	} else if p.inFlight == 0 {
		k.all[k.turn], *p = kind, place{1, Route{Verb: r.Verb, Path: r.Path}}
	}
	return 0, 0
}

func (k *kinds) end(t Ticket, now time.Duration) {
	if p := &k.places[t.place]; t.place > 0 {
		p.inFlight, p.Seconds = p.inFlight-1, p.Seconds+now.Seconds()
	}
}

func (k *kinds) routes(now time.Duration) (all []Route) {
	for i := range k.places {
		if r := k.places[i].Route; r.Requests > 0 {
			var path strings.Builder
			shape(r.Path, func(segment string) { path.WriteString("/" + segment) })
			r.Path, r.Seconds = path.String(), r.Seconds+float64(r.inFlight)*now.Seconds()
			all = append(all, r)
		}
	}
	return all
}
