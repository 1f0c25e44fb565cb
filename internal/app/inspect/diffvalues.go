package inspect

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tenantry/tenantry/subscribers/provision"
)

// These bound a value, in characters.
const (
	longestValue = 4096
	shownValue   = 120 // as text
)

// A Value is one value that a group's step changes.
type Value struct {
	provision.Value
	// Cut means that the old or the new value was too long, and is now a string with a part of it.
	Cut bool `json:"cut,omitempty"`
}

// respelled leaves a number alone, even if a namespace has it for a name.
func (v Value) respelled(respell func(string) string) Value {
	v.Path = respell(v.Path)
	for _, raw := range []*json.RawMessage{&v.Old, &v.New} {
		if text := []byte(respell(string(*raw))); !v.Hidden && json.Valid(text) {
			*raw = text
		}
	}
	return v
}

func (v Value) cut(limit int) Value {
	texts := [2]string{string(v.Old), string(v.New)}
	for i, raw := range []json.RawMessage{v.Old, v.New} {
		_ = json.Unmarshal(raw, &texts[i]) // what is no string stays JSON
	}
	parts := excerpts(texts, limit)
	for i, raw := range []*json.RawMessage{&v.Old, &v.New} {
		if parts[i] != texts[i] {
			*raw, _ = json.Marshal(parts[i]) // it is a string
			v.Cut = true
		}
	}
	return v
}

// excerpts shortens two texts to where they first differ.
func excerpts(texts [2]string, limit int) [2]string {
	a, b, same := []rune(texts[0]), []rune(texts[1]), 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	from := max(same-limit/4, 0)
	for i, text := range [][]rune{a, b} {
		if len(text) <= limit {
			continue
		}
		to := min(from+limit, len(text))
		texts[i] = strings.Repeat("...", min(from, 1)) + string(text[from:to]) + strings.Repeat("...", min(len(text)-to, 1))
	}
	return texts
}

func (v Value) String() string {
	parts := excerpts([2]string{string(v.Old), string(v.New)}, shownValue)
	for i, part := range parts {
		if v.Hidden {
			part = strings.Trim(part, `"`)
		}
		parts[i] = cmp.Or(part, "(none)")
	}
	return fmt.Sprintf("%.400s: %s -> %s", v.Path, parts[0], parts[1])
}

// valueLines names the fields alone if no value is known.
func (g Group) valueLines() (lines []line) {
	if len(g.Values) == 0 && len(g.Fields) > 0 {
		return []line{row(false, "  fields:", first(shownFields, g.Fields))}
	}
	label := "  fields:"
	for _, v := range g.Values[:min(len(g.Values), shownValues)] {
		lines, label = append(lines, row(false, label, v.String())), ""
	}
	if more := len(g.Values) - shownValues; more > 0 {
		lines = append(lines, row(false, "", andMore(more)))
	}
	return lines
}
