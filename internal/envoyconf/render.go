package envoyconf

import (
	"embed"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

//go:embed templates
var templates embed.FS

// templateValues has the text for each ${name} in a template. A name that is missing gives no text.
type templateValues map[string]string

var lonePlaceholder = regexp.MustCompile(`^( *)\$\{(\w+)\}\n$`)

// render fills in a template. A placeholder that is alone on its line takes any number of lines,
// including none, and each gets the placeholder's indentation.
func render(template string, values templateValues) string {
	var out strings.Builder
	for line := range strings.Lines(string(must(templates.ReadFile("templates/" + template + ".yaml")))) {
		lone := lonePlaceholder.FindStringSubmatch(line)
		if lone == nil {
			out.WriteString(os.Expand(line, func(name string) string { return values[name] }))
			continue
		}
		for line := range strings.Lines(values[lone[2]]) {
			out.WriteString(lone[1] + strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	return out.String()
}

// typedConfig writes m as YAML, with comments above the fields that have one.
func typedConfig(m proto.Message, comments map[string]string) string {
	var doc yaml.Node
	if err := yaml.Unmarshal(must(protojson.MarshalOptions{UseProtoNames: true}.Marshal(must(anypb.New(m)))), &doc); err != nil {
		panic(err)
	}
	unstyle(&doc)
	for fields, i := doc.Content[0].Content, 0; i < len(fields); i += 2 {
		fields[i].HeadComment = comments[fields[i].Value]
	}
	return dump(&doc)
}

// unstyle drops JSON's braces and quotes, but for those that an older YAML reader needs.
func unstyle(n *yaml.Node) {
	if n.Kind != yaml.ScalarNode || plain(n.Value) {
		n.Style = 0
	}
	for _, child := range n.Content {
		unstyle(child)
	}
}

var (
	word        = regexp.MustCompile(`^([a-zA-Z/][\w./-]*|\d+(\.\d+){3}|\d+s)$`)
	yamlKeyword = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|true|false|null)$`)
)

// plain reports text that every version of YAML reads as text.
func plain(text string) bool { return word.MatchString(text) && !yamlKeyword.MatchString(text) }

func quote(text string) string {
	if plain(text) {
		return text
	}
	return fmt.Sprintf("%q", text)
}

func dump(n *yaml.Node) string {
	return string(must(yaml.Dump(n, yaml.WithIndent(2), yaml.WithCompactSeqIndent(false), yaml.WithLineWidth(-1))))
}

// items makes a YAML list of mappings.
func items(mappings ...string) (list string) {
	for _, mapping := range mappings {
		list += "- " + strings.ReplaceAll(strings.TrimSuffix(mapping, "\n"), "\n", "\n  ") + "\n"
	}
	return list
}

// listed is a line that gives key a list, or nothing if the list is empty.
func listed(key string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	return key + ": [" + strings.Join(names, ", ") + "]"
}

// seconds is the one spelling of a time that Envoy and Kubernetes both read.
func seconds(d time.Duration) string { return strconv.FormatFloat(d.Seconds(), 'f', -1, 64) + "s" }

// must is for steps that can fail only through a bug in this package.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
