package merge

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-logr/logr/testr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/kube/wire"
)

func TestOnlyAKeyThatNobodyHasUsedForLongIsForgotten(t *testing.T) {
	sh, err := openShelf(filepath.Join(t.TempDir(), "kept"), testr.New(t))
	require.NoError(t, err)
	defer sh.db.Close()
	for _, name := range []string{"used", "unused"} {
		s := newSource(nil, Key{Labels: name})
		sh.note(&share{source: s, name: name}, &Object{key: name + "/a", packed: s.packer.Pack(wire.JSON, []byte("{}"))}, false)
	}
	sh.expire([]Key{{Labels: "used"}}, time.Now().Add(shelfLife-time.Hour))
	assert.Len(t, sh.namespaces(), 2)
	sh.expire(nil, time.Now().Add(shelfLife+time.Hour))
	assert.Equal(t, map[string]bool{"used": true}, sh.namespaces())
}

func TestAFileThatCannotBeUsedIsNamedAndLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kept")
	require.NoError(t, os.WriteFile(path, []byte("notes"), 0o600))
	_, err := openShelf(path, testr.New(t))
	require.ErrorContains(t, err, "cannot open "+path)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "notes", string(content))
}
