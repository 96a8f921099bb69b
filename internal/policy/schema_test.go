package policy

import (
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/invopop/jsonschema"
	"github.com/stretchr/testify/require"

	"plimsoll/internal/ledger"
)

var update = flag.Bool("update", false, "rewrite the schema")

func oneOfWords(words ...string) *jsonschema.Schema {
	s := &jsonschema.Schema{Type: "string"}
	for _, word := range slices.DeleteFunc(slices.Clone(words), func(w string) bool { return w == "" }) {
		s.Enum = append(s.Enum, word)
	}
	return s
}

func numberOr(pattern string) *jsonschema.Schema {
	return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Type: "number", Minimum: "0"}, {Type: "string", Pattern: pattern}}}
}

// valueSchema describes the types that read their own text.
func valueSchema(t reflect.Type) *jsonschema.Schema {
	const size = `[0-9.]+ *([kKmMgGtTpP]([iI][bB]?|[bB])|[bB])?`
	switch reflect.New(t).Interface().(type) {
	case *mode:
		return oneOfWords(modeWords...)
	case *replyFormat:
		return oneOfWords(formatWords...)
	case *weighing:
		return oneOfWords(weighingWords...)
	case *order:
		return oneOfWords(orderWords...)
	case *tenantOrigin:
		return oneOfWords(originWords...)
	case *Release:
		return oneOfWords(releaseWords...)
	case *priorityName:
		var names []string
		for _, p := range ledger.Priorities {
			names = append(names, p.String())
		}
		return oneOfWords(names...)
	case *count, *factor, *httpStatus:
		return numberOr(`^[0-9_.]+$`)
	case *percent:
		return numberOr(`^[0-9]+ *%?$`)
	case *Size:
		return numberOr(`^` + size + `$`)
	case *bodyRule:
		return numberOr(`^(grow|` + size + `)$`)
	case *grpcStatus:
		return numberOr(`^([A-Za-z_-]+|[0-9]+)$`)
	case *duration:
		return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Const: 0}, {Type: "string", Pattern: `^(0|([0-9.]+ *(ns|us|µs|ms|s|m|h) *)+)$`}}}
	case *text:
		return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Type: "string"}, {Type: "number"}, {Type: "boolean"}}}
	case *valueMatch:
		exact := valueSchema(reflect.TypeFor[text]())
		prefix := &jsonschema.Schema{Type: "object", Properties: jsonschema.NewProperties(), Required: []string{"prefix"}, AdditionalProperties: jsonschema.FalseSchema}
		prefix.Properties.Set("prefix", exact)
		return &jsonschema.Schema{AnyOf: append(slices.Clone(exact.AnyOf), prefix)}
	case *urlPath:
		return &jsonschema.Schema{Type: "string", Pattern: `^/[^?*]*$`}
	case *storeURL, *pattern, *source, *method, *hostName:
		return &jsonschema.Schema{Type: "string"}
	}
	if t.Kind() == reflect.Slice && valueSchema(t.Elem()) != nil {
		one := valueSchema(t.Elem())
		return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{one, {Type: "array", Items: one}}}
	}
	return nil
}

func TestSchemaFollowsTheTypes(t *testing.T) {
	const path = "../../docs/policy.schema.json"
	reflector := jsonschema.Reflector{
		Anonymous: true, DoNotReference: true, RequiredFromJSONSchemaTags: true, FieldNameTag: "yaml", Mapper: valueSchema,
	}
	schema := reflector.Reflect(&file{})
	schema.Title = "Plimsoll policy"
	want, err := json.MarshalIndent(schema, "", "  ")
	require.NoError(t, err)
	if *update {
		require.NoError(t, os.WriteFile(path, append(want, '\n'), 0o644))
	}
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.JSONEq(t, string(want), string(got), "run go test ./internal/policy -update")
}
