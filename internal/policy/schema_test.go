package policy

import (
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"slices"
	"strconv"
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

// within is a number, or text that matches.
func within(kind string, least, most float64, pattern string) *jsonschema.Schema {
	number := func(n float64) json.Number { return json.Number(strconv.FormatFloat(n, 'f', -1, 64)) }
	return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Type: kind, Minimum: number(least), Maximum: number(most)}, {Type: "string", Pattern: pattern}}}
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
	case *map[string]percent:
		return &jsonschema.Schema{Type: "object", PropertyNames: valueSchema(reflect.TypeFor[priorityName]()), AdditionalProperties: valueSchema(t.Elem())}
	case *count:
		return within("integer", 0, maxCount, `^[0-9_]+$`)
	case *factor:
		return within("number", 0.001, 1000, `^[0-9.]+$`)
	case *httpStatus:
		return within("integer", 400, 599, `^[45][0-9][0-9]$`)
	case *percent:
		return within("integer", 1, 100, `^0*([1-9][0-9]?|100) *%?$`)
	case *Size:
		return within("integer", 0, maxSize, `^`+size+`$`)
	case *bodyRule:
		return within("integer", 0, maxSize, `^(grow|`+size+`)$`)
	case *grpcStatus:
		return within("integer", 1, 16, `^([A-Za-z_-]+|[0-9]+)$`)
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
	pool := schema.Properties.Value("pools").AdditionalProperties.Properties
	for _, positive := range []*jsonschema.Schema{
		pool.Value("requests"), pool.Value("bytes"), pool.Value("max_body"), pool.Value("adaptive").Properties.Value("min"),
		schema.Properties.Value("fleet").Properties.Value("replicas"),
	} {
		positive.AnyOf[0].Minimum = "1"
	}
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
