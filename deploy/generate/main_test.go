package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCommittedFilesAreCurrent(t *testing.T) {
	files, err := generate()
	require.NoError(t, err)
	for name, want := range files {
		have, err := os.ReadFile(filepath.Join(folder, name))
		require.NoError(t, err)
		assert.Equal(t, string(want), string(have), "%s has drifted; run go generate -C deploy ./...", name)
	}
	dashboards, err := filepath.Glob(filepath.Join(folder, "dashboards", "*"))
	require.NoError(t, err)
	assert.Len(t, dashboards, len(boards))
}
