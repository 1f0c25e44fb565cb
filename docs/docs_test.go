// Package docs holds the manual, and the tests that keep it true.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	goBlock = regexp.MustCompile("(?s)(?:<!-- from: (\\S+) -->\n+)?```go\n(.*?)```")
	link    = regexp.MustCompile(`\]\(([^):#]+)[#)]`)
	anchor  = regexp.MustCompile(`\]\(([^):#]*)#([^)]+)\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notSlug = regexp.MustCompile(`[^\w -]`)
)

func pages(t *testing.T) map[string]string {
	paths, err := filepath.Glob("*/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	texts := map[string]string{}
	for _, path := range append(paths, "README.md", "../README.md", "../CHANGELOG.md") {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		texts[path] = string(text)
	}
	return texts
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

// A block names its file in a comment before it. A line "// ..." stands for code left out.
func TestGoBlocksComeFromCompiledCode(t *testing.T) {
	for page, text := range pages(t) {
		for _, block := range goBlock.FindAllStringSubmatch(text, -1) {
			source, err := os.ReadFile(filepath.Join("..", block[1]))
			if !assert.NoError(t, err, "%s: this block needs <!-- from: FILE --> before it:\n%s", page, block[2]) {
				continue
			}
			for piece := range strings.SplitSeq(block[2], "// ...") {
				if !strings.Contains(squeeze(string(source)), squeeze(piece)) {
					t.Errorf("%s: %s does not contain:\n%s", page, block[1], piece)
				}
			}
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	for page, text := range pages(t) {
		for _, target := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), target[1]))
			assert.NoError(t, err, page)
		}
	}
}

func TestLinksToHeadingsLeadSomewhere(t *testing.T) {
	for page, text := range pages(t) {
		for _, target := range anchor.FindAllStringSubmatch(text, -1) {
			path := page
			if target[1] != "" {
				path = filepath.Join(filepath.Dir(page), target[1])
			}
			linked, err := os.ReadFile(path)
			require.NoError(t, err, page)
			var slugs []string
			for _, h := range heading.FindAllStringSubmatch(string(linked), -1) {
				slugs = append(slugs, strings.ReplaceAll(notSlug.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
			}
			assert.Contains(t, slugs, target[2], "%s links to %s", page, path)
		}
	}
}
