package envoyconf

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// decoder reads a tree into one of Envoy's types.
type decoder struct {
	// lenient accepts what Envoy does and Istio does not: enums in lower case, and durations as {seconds, nanos}.
	lenient bool
	// unknown has the path of each field or enum value that was left out.
	unknown []string
}

// position is removed from protojson's errors, because it refers to JSON that we made and the user never saw.
var position = regexp.MustCompile(`^proto:.*\(line \d+:\d+\): `)

func (d *decoder) decode(t tree, m proto.Message) error {
	text, err := json.Marshal(d.message(t, m.ProtoReflect().Descriptor(), ""))
	if err == nil {
		err = protojson.Unmarshal(text, m)
	}
	if err != nil {
		return errors.New(position.ReplaceAllString(err.Error(), ""))
	}
	return nil
}

// message respells t as protojson wants it.
func (d *decoder) message(t tree, of protoreflect.MessageDescriptor, path string) any {
	switch name := of.FullName(); {
	case name == "google.protobuf.Duration" && d.lenient && t.fields() != nil:
		return fmt.Sprintf("%.9fs", t.duration(0).Seconds())
	case name == "google.protobuf.BoolValue":
		return boolean(t.unwrapped())
	case name == "google.protobuf.Any" || name == "google.protobuf.Struct":
		return nil // nothing in these is judged
	case name.Parent() == "google.protobuf" && strings.HasSuffix(string(name), "Value"):
		return t.unwrapped().v
	case t.fields() == nil:
		return t.v
	}
	out := map[string]any{}
	for _, key := range t.keys() {
		field, value := of.Fields().ByTextName(key), tree{t.fields()[key]}
		if field == nil {
			field = of.Fields().ByJSONName(key)
		}
		switch {
		case key == "@type" || !value.exists():
		case field == nil:
			d.unknown = append(d.unknown, path+key)
		case field.IsMap():
		case field.IsList():
			var list []any
			for _, item := range value.items() {
				if v := d.value(item, field, path+key); v != nil {
					list = append(list, v)
				}
			}
			out[key] = list
		default:
			out[key] = d.value(value, field, path+key)
		}
	}
	return out
}

func (d *decoder) value(t tree, field protoreflect.FieldDescriptor, path string) any {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return d.message(t, field.Message(), path+".")
	case protoreflect.BoolKind:
		return boolean(t)
	case protoreflect.EnumKind:
		name := t.text()
		if d.lenient {
			name = strings.ToUpper(name)
		}
		if value := field.Enum().Values().ByName(protoreflect.Name(name)); value != nil {
			return value.Number()
		}
		if n := t.number(-1); n >= 0 {
			return n
		}
		d.unknown = append(d.unknown, path+": "+t.text())
		return nil
	default:
		return t.v
	}
}

// boolean converts YAML's words for true and false. Anything else is left as it is, for protojson to refuse.
func boolean(t tree) any {
	if yamlKeyword.MatchString(t.text()) {
		return t.isTrue()
	}
	return t.v
}
