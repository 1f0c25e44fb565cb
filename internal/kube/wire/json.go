package wire

import "bytes"

// scanner finds the end of one JSON value that may arrive in pieces. It only
// follows strings and brackets: the decoder checks the rest, if it comes to that.
type scanner struct {
	at       int
	depth    int
	inString bool
}

// end returns the length of the value at the start of data, or -1 if more data
// is needed. Call it again with the same data made longer.
func (s *scanner) end(data []byte) int {
	for s.at < len(data) {
		if s.inString {
			quote := bytes.IndexByte(data[s.at:], '"')
			if quote < 0 {
				s.at = len(data)
				return -1
			}
			s.at += quote + 1
			escapes := 0
			for data[s.at-2-escapes] == '\\' { // stops at the opening quote at the latest
				escapes++
			}
			s.inString = escapes%2 == 1
			if !s.inString && s.depth == 0 {
				return s.at
			}
			continue
		}
		switch data[s.at] {
		case '"':
			s.inString = true
		case '{', '[':
			s.depth++
		case '}', ']':
			if s.depth == 0 {
				return s.at
			}
			s.depth--
			if s.depth == 0 {
				return s.at + 1
			}
		case ',', ' ', '\t', '\r', '\n':
			if s.depth == 0 {
				return s.at
			}
		}
		s.at++
	}
	return -1
}

func skipSpace(data []byte, at int) int {
	for at < len(data) && (data[at] == ' ' || data[at] == '\n' || data[at] == '\r' || data[at] == '\t') {
		at++
	}
	return at
}

// plain returns the text of a JSON string that needs no decoding.
func plain(value []byte) ([]byte, bool) {
	if len(value) < 2 || value[0] != '"' {
		return nil, false
	}
	text := value[1 : len(value)-1]
	for _, c := range text {
		if c == '\\' || c >= 0x80 {
			return nil, false
		}
	}
	return text, true
}

// members calls visit for each member of a JSON object, with the offset of its
// value and the extent that removes it along with one comma. It reports whether
// it understood the whole object.
func members(object []byte, visit func(key, value []byte, valueAt int, cut span) bool) bool {
	at := skipSpace(object, 0)
	if at == len(object) || object[at] != '{' {
		return false
	}
	at = skipSpace(object, at+1)
	if at < len(object) && object[at] == '}' {
		return true
	}
	for previousEnd := 0; ; {
		n := new(scanner).end(object[at:])
		if n <= 0 {
			return false
		}
		key, ok := plain(object[at : at+n])
		colon := skipSpace(object, at+n)
		if !ok || colon == len(object) || object[colon] != ':' {
			return false
		}
		valueAt := skipSpace(object, colon+1)
		n = new(scanner).end(object[valueAt:])
		if n <= 0 {
			return false
		}
		end := valueAt + n
		after := skipSpace(object, end)
		if after == len(object) || object[after] != ',' && object[after] != '}' {
			return false
		}
		last := object[after] == '}'
		cut := span{at, after + 1}
		if last {
			cut.to = end
			if previousEnd > 0 {
				cut.from = previousEnd
			}
		}
		if !visit(key, object[valueAt:end], valueAt, cut) {
			return false
		}
		if last {
			return true
		}
		previousEnd, at = end, skipSpace(object, after+1)
	}
}

func (o *Object) peekJSON() bool {
	var meta []byte
	var base int
	ok := members(o.Raw, func(key, value []byte, valueAt int, _ span) bool {
		if string(key) != "metadata" {
			return true
		}
		repeated := meta != nil
		meta, base = value, valueAt
		return !repeated
	})
	return ok && members(meta, func(key, value []byte, _ int, cut span) bool {
		sure := true
		switch string(key) {
		case "name":
			o.Name, sure = plain(value)
		case "namespace":
			o.Namespace, sure = plain(value)
		case "uid":
			o.UID, sure = plain(value)
		case "resourceVersion":
			o.ResourceVersion, sure = plain(value)
		case "managedFields":
			sure = o.managed.to == 0
			o.managed = span{base + cut.from, base + cut.to}
		}
		return sure
	})
}
