package alike

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestEveryTextComesBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var p Packer
		for range 20 {
			text, namespace := rapid.StringMatching(`[ab"\\]{1,8}`).Draw(t, "text"), rapid.StringMatching(`[ab]{1,2}`).Draw(t, "namespace")
			require.Equal(t, text, string(p.Pack([]byte(text), namespace, "name").Bytes(namespace)))
		}
	})
}

func TestATextTakesTheSpaceOfItsDifferences(t *testing.T) {
	var p Packer
	for i := range 10 {
		namespace := fmt.Sprint("team-", i)
		text := fmt.Sprintf(`{"uid":"%d","script":"%sexport TIER=%d\n"}`, i*i, strings.Repeat(`echo `+namespace+`\n`, 10000), i)
		packed := p.Pack([]byte(text), namespace, namespace+"-script")
		assert.Less(t, len(packed.edits), 40)
		assert.Equal(t, text, string(packed.Bytes(namespace)))
	}
	assert.Len(t, p.models, 1)
}
