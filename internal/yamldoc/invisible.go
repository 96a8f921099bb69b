package yamldoc

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// invisibleIn finds a character that looks like a space or like nothing, and that YAML
// takes for a letter. They come with text that is pasted from a web page or a chat.
func invisibleIn(text string) (rune, bool) {
	var previous rune
	for _, r := range text {
		// Z is the spaces, and Cf the format characters. One of the latter is allowed after
		// a non-ASCII character, because emoji and some scripts are written with joiners.
		if r > unicode.MaxASCII && (unicode.Is(unicode.Z, r) || unicode.Is(unicode.Cf, r) && previous <= unicode.MaxASCII) {
			return r, true
		}
		previous = r
	}
	return 0, false
}

var invisibleNames = map[rune]string{
	'\u00a0': "a no-break space", '\u202f': "a narrow no-break space", '\u200b': "a zero-width space",
	'\u3000': "an ideographic space", '\u00ad': "a soft hyphen", '\ufeff': "a byte-order mark",
}

// firstInvisible finds the first key or unquoted value that has such a character.
func firstInvisible(n *yaml.Node) *yaml.Node {
	const verbatim = yaml.SingleQuotedStyle | yaml.DoubleQuotedStyle | yaml.LiteralStyle | yaml.FoldedStyle
	if _, found := invisibleIn(n.Value); found && n.Style&verbatim == 0 {
		return n
	}
	for _, child := range n.Content {
		if found := firstInvisible(child); found != nil {
			return found
		}
	}
	return nil
}

var quotedOrComment = regexp.MustCompile(`"[^"]*"|'[^']*'|(^|\s)#.*`)

// invisibleError returns an error for the first such character from line first to line last, or nil if there is none.
// The parser's own error often comes lines later, and says nothing of the cause.
func invisibleError(text []byte, first, last int) error {
	text, _, _ = transform.Bytes(encoding.BOMOverride(transform.Nop), text) // the parser reports a bad encoding
	number := 0
	for line := range strings.Lines(string(text)) {
		number++
		if _, found := invisibleIn(line); found && first <= number && number <= last {
			if r, found := invisibleIn(quotedOrComment.ReplaceAllString(line, "")); found {
				return &yaml.LoadError{Mark: yaml.Mark{Line: number}, Message: fmt.Sprintf(
					"there is %s (%U); retype it, or put the value in quotes if it is meant", cmp.Or(invisibleNames[r], "an invisible character"), r)}
			}
		}
	}
	return nil
}
