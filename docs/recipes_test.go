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

var yamlBlock = regexp.MustCompile("(?s)(?:<!-- from: (examples/platform-team/\\S+) -->\n+)?```yaml\n(.*?)```")

// A line "  # ..." stands for the rest of a manifest.
func TestRecipesComeFromTheExample(t *testing.T) {
	blocks := yamlBlock.FindAllStringSubmatch(pages(t)["daemon/recipes.md"], -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		source, err := os.ReadFile(filepath.Join("..", block[1]))
		require.NoError(t, err, "this block needs <!-- from: FILE --> before it:\n%s", block[2])
		assert.Contains(t, string(source), strings.TrimSuffix(block[2], "  # ...\n"), block[1])
	}
}
