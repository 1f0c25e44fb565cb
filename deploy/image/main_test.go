package main

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type file struct {
	mode    int64
	content string
}

func sample(t *testing.T) options {
	t.Helper()
	dir := t.TempDir()
	o := options{
		binary: filepath.Join(dir, "daemon"), license: "../../LICENSE",
		platform: "linux/arm64", tag: "example.com/tenantry:v1.2.3", out: filepath.Join(dir, "image.tar"),
	}
	require.NoError(t, os.WriteFile(o.binary, []byte("the daemon"), 0o600))
	return o
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

// lastStage returns what the Dockerfile would put in the image.
func lastStage(t *testing.T, o options) (v1.Config, map[string]file) {
	t.Helper()
	_, stage, found := strings.Cut(read(t, "../../Dockerfile"), "\nFROM scratch\n")
	require.True(t, found, "the Dockerfile's last stage must start from scratch")
	sources := map[string]file{"--from=build /tenantry": {0o755, read(t, o.binary)}, "LICENSE": {0o644, read(t, o.license)}}
	config, files := v1.Config{ExposedPorts: map[string]struct{}{}}, map[string]file{}
	for line := range strings.Lines(stage) {
		switch instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " "); instruction {
		case "", "#":
		case "COPY":
			space := strings.LastIndexByte(rest, ' ')
			files[rest[space+1:]] = sources[rest[:space]]
		case "USER":
			config.User = rest
		case "EXPOSE":
			config.ExposedPorts[rest+"/tcp"] = struct{}{}
		case "ENTRYPOINT":
			require.NoError(t, json.Unmarshal([]byte(rest), &config.Entrypoint))
		default:
			t.Fatalf("the Dockerfile has %q; add it to the image, and to this test", line)
		}
	}
	return config, files
}

func filesOf(t *testing.T, image v1.Image) map[string]file {
	t.Helper()
	flat := mutate.Extract(image)
	defer flat.Close()
	files := map[string]file{}
	for r := tar.NewReader(flat); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		require.NoError(t, err)
		content, err := io.ReadAll(r)
		require.NoError(t, err)
		assert.Zero(t, header.Uid, "the daemon must not own %s", header.Name)
		files["/"+header.Name] = file{header.Mode, string(content)}
	}
}

func TestArchiveHoldsTheDockerfilesLastStage(t *testing.T) {
	o := sample(t)
	_, err := write(o)
	require.NoError(t, err)

	tag, err := name.NewTag(o.tag)
	require.NoError(t, err)
	image, err := tarball.ImageFromPath(o.out, &tag)
	require.NoError(t, err)
	require.NoError(t, validate.Image(image))
	config, err := image.ConfigFile()
	require.NoError(t, err)

	wantConfig, wantFiles := lastStage(t, o)
	assert.Equal(t, wantConfig, config.Config)
	assert.Equal(t, wantFiles, filesOf(t, image))
	assert.Equal(t, o.platform, config.Platform().String())
	assert.Zero(t, config.Created.Unix())
}

func TestSameContentGivesTheSameArchive(t *testing.T) {
	first, second := sample(t), sample(t)
	require.NoError(t, os.Chtimes(second.binary, time.Time{}, time.Now().Add(-time.Hour)))
	require.NoError(t, os.Chmod(second.binary, 0o400))
	for _, o := range []options{first, second} {
		_, err := write(o)
		require.NoError(t, err)
	}
	assert.Equal(t, read(t, first.out), read(t, second.out))
}

func TestBadInputWritesNothing(t *testing.T) {
	for want, spoil := range map[string]func(*options){
		`"tenantry:" is no image name`:       func(o *options) { o.tag = "tenantry:" },
		`"tenantry:1.0+a" is no image name`:  func(o *options) { o.tag = "tenantry:1.0+a" },
		`an image for "darwin/arm64"`:        func(o *options) { o.platform = "darwin/arm64" },
		`an image for "linux"`:               func(o *options) { o.platform = "linux" },
		"cannot read the image's /tenantry:": func(o *options) { o.binary += ".missing" },
	} {
		o := sample(t)
		spoil(&o)
		_, err := write(o)
		assert.ErrorContains(t, err, want)
		assert.NoFileExists(t, o.out)
	}
}
