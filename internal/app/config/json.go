package config

import (
	"bytes"
	"encoding/json"
	"regexp"
)

// jsonEscape matches a surrogate pair, and any other escape so that the matches stay in step.
var jsonEscape = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|\\.`)

// resolveJSONEscapes takes out the two escapes of JSON that the YAML parser lacks: \/, and
// the surrogate pair that Python and others write for a character such as an emoji.
func resolveJSONEscapes(data []byte) []byte {
	if !json.Valid(data) {
		return data
	}
	return jsonEscape.ReplaceAllFunc(data, func(escape []byte) []byte {
		if len(escape) == 2 && escape[1] != '/' {
			return escape
		}
		var text string
		_ = json.Unmarshal([]byte(`"`+string(escape)+`"`), &text) // it is part of valid JSON
		return []byte(text)
	})
}

// isJSONStream reports whether one JSON object follows another, as jq prints them.
func isJSONStream(data []byte) bool {
	var first, second map[string]json.RawMessage
	decoder := json.NewDecoder(bytes.NewReader(data))
	firstErr, secondErr := decoder.Decode(&first), decoder.Decode(&second)
	return firstErr == nil && secondErr == nil
}
