package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// reader turns YAML nodes into settings.
type reader struct {
	source   string            // the file or flag being read
	origin   map[string]string // where each key was set
	warnings []string
	nodes    int // counted as aliases expand
	text     int
	secret   bool // the manifest being read may be a Secret, so messages quote none of its values

	found []located    // the manifests so far
	paths []*yaml.Node // provision.files

	// These two are spent on other settings, so Config has no place for them.
	preset, controlPlane string
}

func position(source string, line int) string {
	if line == 0 {
		return source
	}
	return source + ":" + strconv.Itoa(line)
}

func (r *reader) position(line int) string { return position(r.source, line) }

func (r *reader) errorf(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%s: %s", r.position(n.Line), fmt.Sprintf(format, args...))
}

// document returns the config file's one document.
func (r *reader) document(data []byte) (*yaml.Node, error) {
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s: the file is larger than the limit of %d MiB; check that it is the config file", r.source, maxFileSize>>20)
	}
	switch all, err := r.documents(data); {
	case err != nil:
		return nil, err
	case len(all) == 0:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}, nil
	case len(all) > 1:
		return nil, r.errorf(all[1], `a second document follows "---"; keep one, and put manifests under provision.objects or in provision.files`)
	default:
		return all[0], nil
	}
}

// documents returns those that are not empty, free of aliases, merge keys and repeated keys.
func (r *reader) documents(data []byte) ([]*yaml.Node, error) {
	data, err := r.toUTF8(data)
	if err != nil {
		return nil, err
	}
	var all []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(resolveJSONEscapes(data))); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return all, nil
		case err != nil:
			return nil, r.syntaxError(err, data)
		case len(doc.Content) == 0 || isNull(doc.Content[0]):
			continue
		}
		root, err := r.flatten(doc.Content[0], 0)
		if err != nil {
			return nil, err
		}
		all = append(all, root)
	}
}

// toUTF8 decodes UTF-16 with a BOM, which PowerShell's ">" writes, and finds bad bytes, for which the parser gives no line.
func (r *reader) toUTF8(data []byte) ([]byte, error) {
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // it replaces what it cannot decode
	data = bytes.TrimLeft(data, "\ufeff")
	line := 0
	for text := range bytes.Lines(data) {
		line++
		if bytes.ContainsFunc(text, func(c rune) bool { return c == utf8.RuneError || c < ' ' && c != '\t' && c != '\r' && c != '\n' }) {
			return nil, fmt.Errorf("%s: this line is not UTF-8 text; save the file as UTF-8", r.position(line))
		}
	}
	return data, nil
}

var (
	parserMessage = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
	slashComment  = regexp.MustCompile(`^ {0,2}/[/*]`) // any deeper, it may be a line of a script
	oddSpace      = regexp.MustCompile(`^ *\t|^[^#"']*\x{a0}`)
)

// syntaxError quotes nothing of the file: where parsing fails, a password looks like any other text.
func (r *reader) syntaxError(err error, data []byte) error {
	line, cause, hint := 1, err.Error(), "check the indentation, quotes and brackets from here on"
	if m := parserMessage.FindStringSubmatch(cause); m != nil {
		if cause = m[2]; m[1] != "" {
			line, _ = strconv.Atoi(m[1])
		}
	}
	lines := strings.Split(string(data), "\n")
	from := min(max(line-2, 0), len(lines)) // the parser can be a line off, either way
	if m := unknownAnchor.FindStringSubmatch(cause); m != nil {
		line = 1 + max(0, slices.IndexFunc(lines, func(s string) bool { return strings.Contains(s, "*"+m[1]) }))
		cause, hint = "a value that starts with * is an alias, and this one has no anchor", "put the value in quotes, or define the anchor above it"
	} else if i := slices.IndexFunc(lines, func(s string) bool { return strings.HasPrefix(s, "```") }); i >= 0 {
		line, hint = i+1, "remove the Markdown fences (```)"
	} else if i := slices.IndexFunc(lines[:min(from+3, len(lines))], slashComment.MatchString); i >= 0 {
		line, hint = i+1, "a comment starts with #, not with // or /*"
	} else if isJSONStream(data) {
		hint = `put several JSON objects in a list, or a line "---" between them`
	} else if i := slices.IndexFunc(lines[from:min(from+3, len(lines))], oddSpace.MatchString); i >= 0 {
		line, hint = from+i+1, "this line has a tab or a no-break space; use plain spaces"
	}
	return fmt.Errorf("%s: not valid YAML: %s; %s", r.position(line), cause, hint)
}

var standardTags = []string{
	"!!str", "!!int", "!!float", "!!bool", "!!null", "!!map", "!!seq", "!!binary", "!!timestamp", "!!merge", "!!set", "!!omap", "!!pairs",
}

// flatten copies n with its aliases expanded, within the limits.
func (r *reader) flatten(n *yaml.Node, depth int) (*yaml.Node, error) {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	r.nodes++
	r.text += len(n.Value)
	switch {
	case depth > maxDepth:
		return nil, r.errorf(n, "nested deeper than the limit of %d levels; look for an alias inside its own anchor", maxDepth)
	case r.nodes > maxNodes || r.text > maxText:
		return nil, r.errorf(n, "the file expands past the limit of %d values or %d MiB; use fewer nested aliases", maxNodes, maxText>>20)
	case n.Style&yaml.TaggedStyle != 0 && !slices.Contains(standardTags, n.Tag):
		return nil, r.errorf(n, "YAML reads a word that starts with ! as a tag and would drop it; put the value in quotes")
	case n.Kind == yaml.ScalarNode:
		return n, nil
	}
	out := *n
	out.Content = make([]*yaml.Node, len(n.Content))
	for i, child := range n.Content {
		var err error
		if out.Content[i], err = r.flatten(child, depth+1); err != nil {
			return nil, err
		}
	}
	if n.Kind == yaml.MappingNode {
		return &out, r.merge(&out)
	}
	return &out, nil
}

// merge refuses repeated keys and resolves "<<", under which a mapping's own keys win.
func (r *reader) merge(n *yaml.Node) error {
	var own, bases []*yaml.Node
	lines := map[string]int{}
	for key, value := range pairs(n) {
		if key.Kind != yaml.ScalarNode {
			return r.errorf(key, "a key must be plain text; if this is a {{template}}, render it first")
		}
		if first, repeated := lines[key.Value]; repeated {
			return r.errorf(key, "repeated key %s, first set on line %d; keep one", showKey(n, key, value, ""), first)
		}
		lines[key.Value] = key.Line
		switch {
		case key.Tag != "!!merge":
			own = append(own, key, value)
		case value.Kind == yaml.SequenceNode:
			bases = value.Content
		default:
			bases = []*yaml.Node{value}
		}
	}
	for _, base := range bases {
		if base.Kind != yaml.MappingNode {
			return r.errorf(base, `"<<" merges mappings, but this is %s`, form(base))
		}
		for key, value := range pairs(base) {
			if _, set := lines[key.Value]; !set {
				lines[key.Value] = key.Line
				own = append(own, key, value)
			}
		}
	}
	n.Content = own
	return nil
}
