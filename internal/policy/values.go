package policy

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/net/http/httpguts"

	"plimsoll/internal/ledger"
)

// Each value reads its own text, whether or not it was quoted, and its error says
// what to write instead.

// These keep sums and percentages far from overflow.
const (
	maxCount = 1_000_000_000
	maxSize  = 1 << 50
)

// MaxDuration is the longest that any time in a policy may be.
const MaxDuration = 30 * time.Minute

type count int64

func (c *count) UnmarshalText(text []byte) error {
	n, err := strconv.ParseInt(strings.ReplaceAll(string(text), "_", ""), 10, 64)
	if err != nil || n < 0 || n > maxCount {
		return errors.New("write a whole number such as 100, up to a billion")
	}
	*c = count(n)
	return nil
}

type percent int

func (p *percent) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(strings.TrimSpace(strings.TrimSuffix(string(text), "%")))
	if err != nil || n < 1 || n > 100 {
		return errors.New("write a whole percentage from 1 to 100")
	}
	*p = percent(n)
	return nil
}

type duration time.Duration

func (d *duration) UnmarshalText(text []byte) error {
	v, err := time.ParseDuration(strings.ReplaceAll(string(text), " ", ""))
	if err != nil || v < 0 || v > MaxDuration {
		return errors.New("write a time with its unit, such as 250ms or 2s, up to 30m")
	}
	*d = duration(v)
	return nil
}

// Size is a number of bytes.
type Size int64

var (
	// No comma, which is a decimal point to some and a separator to others.
	sizeForm = regexp.MustCompile(`^(?:\d+\s*[bB]?|\d+(?:\.\d+)?\s*(?i:[kmgtp](?:i|ib|b)))$`)
	// To Kubernetes 512m is half a byte, and to Docker 512 MiB.
	ambiguousSize = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*((?i)[kmgtp])$`)
)

// UnmarshalText reads 512MiB, 512Mi, 512MB or 536870912.
func (s *Size) UnmarshalText(text []byte) error {
	if m := ambiguousSize.FindSubmatch(text); m != nil {
		return fmt.Errorf("the unit is ambiguous: write %[1]s%[2]siB or %[1]s%[2]sB", m[1], strings.ToUpper(string(m[2])))
	}
	n, err := humanize.ParseBytes(string(text))
	if err != nil || !sizeForm.Match(text) || n > maxSize {
		return errors.New("write a size such as 512MiB, 1.5GB or 4096, up to 1PiB")
	}
	*s = Size(n)
	return nil
}

// String gives the exact size in the largest unit that divides it.
func (s Size) String() string {
	for i, unit := range []string{"TiB", "GiB", "MiB", "KiB"} {
		if shift := 40 - 10*i; s > 0 && s%(1<<shift) == 0 {
			return fmt.Sprint(int64(s>>shift), unit)
		}
	}
	return fmt.Sprint(int64(s), "B")
}

// Rounded is for reading, not for a policy file.
func (s Size) Rounded() string { return strings.ReplaceAll(humanize.IBytes(uint64(s)), " ", "") }

type headerName string

func (h *headerName) UnmarshalText(text []byte) error {
	if !httpguts.ValidHeaderFieldName(string(text)) {
		return errors.New("write a header's name, such as x-priority")
	}
	*h = headerName(strings.ToLower(string(text)))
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

func (p *priorityName) UnmarshalText(text []byte) error {
	v, ok := builtInNames[strings.ToLower(string(text))]
	if !ok {
		return errors.New("write critical, high, normal, low or best-effort")
	}
	*p = priorityName(v)
	return nil
}
