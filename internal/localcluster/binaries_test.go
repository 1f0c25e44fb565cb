package localcluster

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

// isolate hides the machine's tools and cache from a test.
func isolate(t *testing.T) {
	t.Helper()
	for _, name := range []string{"HOME", "XDG_CACHE_HOME", "PATH"} {
		t.Setenv(name, t.TempDir())
	}
	t.Setenv(VersionEnv, "")
	t.Setenv(assetsEnv, "")
}

func writeScripts(dir, body string, programs ...string) error {
	var errs []error
	for _, program := range programs {
		errs = append(errs, os.WriteFile(filepath.Join(dir, program), []byte("#!/bin/sh\n"+body+"\n"), 0o700))
	}
	return errors.Join(errs...)
}

// cache makes a source look as if it had been fetched before, and returns its folder.
func cache(t *testing.T, s source) string {
	t.Helper()
	s.install = func(_ context.Context, dir, _ string, programs []string, _ io.Writer) error {
		return writeScripts(dir, "", programs...)
	}
	dir, err := s.fetch(t.Context(), []string{etcd, apiServer, controllerManager}, io.Discard)
	require.NoError(t, err)
	return dir
}

func TestFirstSourceAtHandWinsUnlessAVersionIsAsked(t *testing.T) {
	isolate(t)
	conda, modules, assets := cache(t, condaForge), cache(t, goModules), t.TempDir()
	fetch := func(opts Options) string {
		dir, err := Fetch(t.Context(), opts)
		require.NoError(t, err)
		return dir
	}

	assert.Equal(t, modules, fetch(Options{}))
	assert.Equal(t, conda, fetch(Options{Version: "1.34"}))

	require.NoError(t, writeScripts(os.Getenv("PATH"), "exit 1", micromamba))
	assert.Equal(t, conda, fetch(Options{}))

	require.NoError(t, writeScripts(assets, "", etcd, apiServer))
	t.Setenv(assetsEnv, assets)
	assert.Equal(t, assets, fetch(Options{}))
	assert.Equal(t, conda, fetch(Options{ControllerManager: true}), "the assets lack the controller manager")

	t.Setenv(VersionEnv, "v1.37.2")
	assert.Equal(t, modules, fetch(Options{}))
}

func TestFailingMicromambaFallsBackToGoModules(t *testing.T) {
	isolate(t)
	modules := cache(t, goModules)
	require.NoError(t, writeScripts(os.Getenv("PATH"), "echo nothing provides etcd; exit 1", micromamba))

	var progress strings.Builder
	dir, err := Fetch(t.Context(), Options{Progress: &progress})
	require.NoError(t, err)
	assert.Equal(t, modules, dir)
	assert.Contains(t, progress.String(), "nothing provides etcd")
}

func TestControllerManagerIsBorrowedAndNotBuilt(t *testing.T) {
	isolate(t)
	cache(t, condaForge)
	borrowed := filepath.Join(cache(t, goModules), controllerManager)
	require.NoError(t, os.Remove(borrowed))
	opts := Options{Version: "1.37", ControllerManager: true}

	_, err := Fetch(t.Context(), opts)
	require.ErrorContains(t, err, "go is not on PATH", "without micromamba it is built")

	require.NoError(t, writeScripts(os.Getenv("PATH"), "exit 1", micromamba))
	_, err = Fetch(t.Context(), opts)
	require.NoError(t, err)
	assert.FileExists(t, borrowed)
}

func TestFetchSaysWhatIsMissing(t *testing.T) {
	isolate(t)
	for version, want := range map[string]string{"1.20": "to 1.34 or 1.37", "1.34": "micromamba is not on PATH", "": "go is not on PATH"} {
		_, err := Fetch(t.Context(), Options{Version: version})
		assert.ErrorContains(t, err, want)
	}
	t.Setenv(assetsEnv, t.TempDir())
	_, err := Fetch(t.Context(), Options{})
	assert.ErrorContains(t, err, "has no executable etcd, kube-apiserver")
}

func TestConcurrentFetchesInstallOnce(t *testing.T) {
	isolate(t)
	var installs atomic.Int32
	s := source{version: "1.0.0", install: func(_ context.Context, dir, _ string, programs []string, _ io.Writer) error {
		installs.Add(1)
		return writeScripts(dir, "", programs...)
	}}
	var fetches errgroup.Group
	for range 8 {
		fetches.Go(func() error {
			_, err := s.fetch(t.Context(), []string{etcd}, io.Discard)
			return err
		})
	}
	require.NoError(t, fetches.Wait())
	assert.EqualValues(t, 1, installs.Load())
}

func TestStampedVersionIsTheOneBuilt(t *testing.T) {
	assert.Contains(t, string(controlPlaneMod), "k8s.io/kubernetes v"+moduleVersion)
}
