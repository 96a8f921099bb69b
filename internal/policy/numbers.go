package policy

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"plimsoll/internal/body"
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

// WholeSeconds rounds d up to whole seconds, and to at least one.
func WholeSeconds(d time.Duration) time.Duration {
	return max((d + time.Second - 1).Truncate(time.Second), time.Second)
}

// Size is a number of bytes.
type Size int64

var (
	// A comma is refused, since it is a decimal point to some people and a thousands separator to others.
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

// Rounded gives an approximate size for people to read. Use String for a policy file.
func (s Size) Rounded() string { return strings.ReplaceAll(humanize.IBytes(uint64(s)), " ", "") }

// factor is in thousandths.
type factor body.Scale

func (f *factor) UnmarshalText(text []byte) error {
	n, err := strconv.ParseFloat(string(text), 64)
	if inRange := n >= 0.001 && n <= 1000; err != nil || !inRange {
		return errors.New("write a number such as 2 or 1.4, from 0.001 to 1000")
	}
	*f = factor(math.Round(n * float64(body.Unscaled)))
	return nil
}
