package module

import (
	"encoding/json"

	"plimsoll/internal/policy"
)

// A jsonValue is one valid JSON value, not yet decoded. It implements policy.Claim.
type jsonValue []byte

func (v *jsonValue) UnmarshalJSON(text []byte) error {
	*v = text
	return nil
}

// members is empty for anything but an object.
func (v jsonValue) members() (all map[string]jsonValue) {
	_ = json.Unmarshal(v, &all)
	return all
}

func (v jsonValue) Member(name string) (jsonValue, bool) {
	member, ok := v.members()[name]
	return member, ok
}

func (v jsonValue) Text() (text string, ok bool) {
	switch v[0] {
	case '{', '[', 'n': // an object, an array or null
		return "", false
	case 't', 'f': // true or false
		return string(v), true
	case '"':
		err := json.Unmarshal(v, &text)
		return text, err == nil
	}
	var n float64
	err := json.Unmarshal(v, &n)
	return policy.NumberClaim(n), err == nil
}
