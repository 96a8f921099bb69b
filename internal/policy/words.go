package policy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/genproto/googleapis/rpc/code"

	"plimsoll/internal/ledger"
)

// These values are names, or one of a few words.

// choose sets choice to the index of the word that was written. An empty word holds the place of a default that cannot be written.
func choose[T ~uint8](choice *T, written []byte, words ...string) error {
	i := slices.Index(words, strings.ReplaceAll(strings.ToLower(string(written)), "_", "-"))
	if i < 0 || len(written) == 0 {
		words = slices.DeleteFunc(slices.Clone(words), func(w string) bool { return w == "" })
		return fmt.Errorf("write %s or %s", strings.Join(words[:len(words)-1], ", "), words[len(words)-1])
	}
	*choice = T(i)
	return nil
}

type mode uint8

const shadowMode mode = 1

var modeWords = []string{"enforce", "shadow"}

func (m *mode) UnmarshalText(t []byte) error { return choose(m, t, modeWords...) }

type replyFormat uint8

const jsonFormat replyFormat = 1

var formatWords = []string{"text", "json"}

func (f *replyFormat) UnmarshalText(t []byte) error { return choose(f, t, formatWords...) }

type weighing uint8

const asDecoded weighing = 1

var weighingWords = []string{"sent", "decoded"}

func (w *weighing) UnmarshalText(t []byte) error { return choose(w, t, weighingWords...) }

type order uint8

const adaptiveOrder order = 1

var orderWords = []string{"fifo", "adaptive"}

func (o *order) UnmarshalText(t []byte) error { return choose(o, t, orderWords...) }

type tenantOrigin uint8

const (
	fromAddress tenantOrigin = iota + 1
	fromIdentity
)

var originWords = []string{"", "address", "identity"}

func (o *tenantOrigin) UnmarshalText(t []byte) error { return choose(o, t, originWords...) }

// Release is when a reservation is given back.
type Release uint8

// The choices.
const (
	AtEndOrTunnel Release = iota // at the end, or once the service accepts a tunnel
	AtResponseHeaders
	AtEnd
)

var releaseWords = []string{"", "response-headers", "end"}

// UnmarshalText reads response-headers or end.
func (r *Release) UnmarshalText(t []byte) error { return choose(r, t, releaseWords...) }

type boolean bool

func (b *boolean) UnmarshalText(t []byte) error {
	switch strings.ToLower(string(t)) {
	case "true", "yes", "on":
		*b = true
	case "false", "no", "off":
		*b = false
	default:
		return errors.New("write true or false")
	}
	return nil
}

type text string

func (x *text) UnmarshalText(t []byte) error {
	*x = text(t)
	if len(t) == 0 {
		return errors.New("write some text")
	}
	return nil
}

type headerName string

func (h *headerName) UnmarshalText(t []byte) error {
	*h = headerName(strings.ToLower(string(t)))
	if !httpguts.ValidHeaderFieldName(string(t)) {
		return errors.New("write a header's name, such as x-priority")
	}
	if *h == "host" {
		*h = HostHeader // as Envoy calls it
	}
	return nil
}

type priorityName ledger.Priority

// builtInNames are in lower case.
var builtInNames = func() map[string]ledger.Priority {
	names := map[string]ledger.Priority{"best_effort": ledger.BestEffort, "besteffort": ledger.BestEffort}
	for _, p := range ledger.Priorities {
		names[p.String()] = p
	}
	return names
}()

func (p *priorityName) UnmarshalText(t []byte) error {
	v, ok := builtInNames[strings.ToLower(string(t))]
	if !ok {
		return errors.New("write critical, high, normal, low or best-effort")
	}
	*p = priorityName(v)
	return nil
}

type httpStatus int

func (s *httpStatus) UnmarshalText(t []byte) error {
	n, err := strconv.Atoi(string(t))
	*s = httpStatus(n)
	if err != nil || n < 400 || n > 599 {
		return errors.New("write a status from 400 to 599, such as 503 or 429")
	}
	return nil
}

type grpcStatus code.Code

func (s *grpcStatus) UnmarshalText(t []byte) error {
	for number, name := range code.Code_name {
		bare := strings.NewReplacer("_", "", "-", "").Replace
		if number != 0 && (strings.EqualFold(bare(name), bare(string(t))) || string(t) == strconv.Itoa(int(number))) {
			*s = grpcStatus(number)
			return nil
		}
	}
	return errors.New("write a gRPC error's name, such as UNAVAILABLE or RESOURCE_EXHAUSTED")
}

type bodyRule struct {
	grow, fixed bool
	size        Size
}

func (b *bodyRule) UnmarshalText(t []byte) error {
	b.grow = strings.EqualFold(string(t), "grow")
	if b.grow {
		return nil
	}
	b.fixed = true
	if err := b.size.UnmarshalText(t); err != nil {
		return fmt.Errorf("%w, or grow", err)
	}
	return nil
}
