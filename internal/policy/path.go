package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

// cutQuery leaves the path as the client sent it.
func cutQuery(target string) string {
	target, _, _ = strings.Cut(target, "?")
	return target
}

var (
	parameters = regexp.MustCompile(`;[^/]*|#.*`)
	escapes    = regexp.MustCompile(`(?:%[0-9a-fA-F]{2})+`)
)

// normalize gives every spelling of a path one form: parameters cut, escapes
// decoded, slashes merged, dots resolved and no slash at the end.
func normalize(sent string) string {
	if strings.ContainsAny(sent, `;#%\`) {
		// Each run of escapes is decoded by itself, so that a broken escape does not stop the valid ones from being decoded.
		sent = escapes.ReplaceAllStringFunc(parameters.ReplaceAllLiteralString(sent, ""), func(run string) string {
			decoded, _ := url.PathUnescape(run) // the pattern allows only valid ones
			return decoded
		})
		sent = strings.ReplaceAll(sent, `\`, "/")
	}
	if !strings.HasPrefix(sent, "/") {
		sent = "/" + sent
	}
	return path.Clean(sent)
}

// hasPathPrefix reports whether p begins with the whole segments of prefix.
func hasPathPrefix(p, prefix string) bool {
	rest, ok := strings.CutPrefix(p, strings.TrimSuffix(prefix, "/"))
	return ok && (rest == "" || rest[0] == '/')
}

// urlPath is a path in a rule.
type urlPath struct{ written, normal string }

func (p *urlPath) UnmarshalText(t []byte) error {
	if !strings.HasPrefix(string(t), "/") || strings.ContainsAny(string(t), "?*{} \t") {
		return errors.New("write a path that begins with /, with no query, wildcard, template or space; prefix covers all that is under a path, and [/a, /b] is a list")
	}
	*p = urlPath{string(t), normalize(string(t))}
	return nil
}

// pattern is a regular expression for a whole path.
type pattern struct {
	re *regexp.Regexp
	// Every match begins with prefix and contains substring. Those are far quicker to test than the expression.
	prefix, substring string
	size              int // in instructions
}

// These bound the time and memory that expressions take, each and together.
const maxPatternSize, maxPatternsSize = 10_000, 1_000_000

// maxRoughSize refuses an expression without compiling it. It is ten times the real limit, since roughSize can overestimate.
const maxRoughSize = 10 * maxPatternSize

var errLargePattern = errors.New("write a smaller expression, with fewer repeats")

// roughSize is within a few times of the instructions that tree compiles to.
func roughSize(tree *syntax.Regexp) int {
	if tree.Op == syntax.OpLiteral {
		return len(tree.Rune)
	}
	size := 1
	for _, sub := range tree.Sub {
		size += roughSize(sub)
	}
	if tree.Op == syntax.OpRepeat {
		size *= max(tree.Min, tree.Max)
	}
	return size
}

func (p *pattern) UnmarshalText(t []byte) error {
	tree, err := syntax.Parse(string(t), syntax.Perl)
	if err != nil || len(t) == 0 {
		return fmt.Errorf("write an RE2 expression (%w)", cmp.Or(err, errors.New("this is empty")))
	}
	// A few kilobytes of repeats would take half a gigabyte to compile.
	if roughSize(tree) > maxRoughSize {
		return errLargePattern
	}
	program, err := syntax.Compile(tree.Simplify())
	p.size = len(program.Inst)
	if err != nil || p.size > maxPatternSize {
		return errLargePattern
	}
	// With the s flag a dot matches a newline too. Otherwise a client could avoid a rule by putting %0A in its path.
	if p.re, err = regexp.Compile(`^(?s:` + string(t) + `)$`); err != nil {
		return err
	}
	parts := []*syntax.Regexp{tree}
	if tree.Op == syntax.OpConcat {
		parts = tree.Sub
	}
	for i, part := range parts {
		// Only an exact literal can be looked for as bytes. U+FFFD is not one, as it also matches any invalid UTF-8.
		if literal := string(part.Rune); part.Op == syntax.OpLiteral && part.Flags&syntax.FoldCase == 0 && !strings.ContainsRune(literal, '\uFFFD') {
			if i == 0 || i == 1 && parts[0].Op == syntax.OpBeginText {
				p.prefix = literal
			} else if len(literal) > len(p.substring) {
				p.substring = literal
			}
		}
	}
	if p.prefix != "" && p.prefix[0] != '/' {
		return errors.New("it must match the whole path, so begin it with / or .*")
	}
	return nil
}

func (p pattern) matches(path string) bool {
	return strings.HasPrefix(path, p.prefix) && strings.Contains(path, p.substring) && p.re.MatchString(path)
}

// segment is a whole path segment that every match contains, or "" if none is known.
func (p pattern) segment() string {
	if parts := strings.Split(p.substring, "/"); len(parts) > 2 {
		return slices.MaxFunc(parts[1:len(parts)-1], func(a, b string) int { return len(a) - len(b) })
	}
	return ""
}

// directory is the whole segments that every match begins with: /a/b for /a/b/c.*.
func (p pattern) directory() string { return p.prefix[:max(strings.LastIndexByte(p.prefix, '/'), 0)] }
