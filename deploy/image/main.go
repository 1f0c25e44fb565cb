// Command image writes the Dockerfile's last stage as an image archive, with no container engine.
// "make image" runs it. The same files and flags always give the same bytes.
package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// epoch stands for every time in the image.
var epoch = time.Unix(0, 0).UTC()

type options struct{ binary, license, platform, tag, out string }

func main() {
	var o options
	flag.StringVar(&o.binary, "binary", "", "the daemon, built without cgo for the platform")
	flag.StringVar(&o.license, "license", "", "the LICENSE file")
	flag.StringVar(&o.platform, "platform", "", "such as linux/amd64")
	flag.StringVar(&o.tag, "tag", "", "the image's name, such as tenantry:0.1.0")
	flag.StringVar(&o.out, "out", "", "the archive to write")
	flag.Parse()
	digest, err := write(o)
	if err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
	fmt.Printf("%s: %s for %s, %s\n", o.out, o.tag, o.platform, digest)
}

// write saves the image in the format of "docker save", and returns its digest.
func write(o options) (v1.Hash, error) {
	tag, err := name.NewTag(o.tag)
	if err != nil || !strings.HasSuffix(o.tag, ":"+tag.TagStr()) {
		return v1.Hash{}, fmt.Errorf(`%q is no image name with a tag; set VERSION to letters, digits, ".", "_" and "-"`, o.tag)
	}
	image, err := build(o)
	if err != nil {
		return v1.Hash{}, err
	}
	// The archive appears by a rename, so one that exists is whole.
	partial := o.out + ".partial"
	if err := tarball.WriteToFile(partial, tag, image); err != nil {
		return v1.Hash{}, errors.Join(err, os.RemoveAll(partial))
	}
	if err := os.Rename(partial, o.out); err != nil {
		return v1.Hash{}, err
	}
	return image.Digest()
}

func build(o options) (v1.Image, error) {
	system, architecture, _ := strings.Cut(o.platform, "/")
	if system != "linux" || architecture == "" || strings.Contains(architecture, "/") {
		return nil, fmt.Errorf("cannot make an image for %q; name a platform such as linux/amd64 or linux/arm64", o.platform)
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           system,
		Architecture: architecture,
		Created:      v1.Time{Time: epoch},
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User:         "65532:65532",
			ExposedPorts: map[string]struct{}{"8080/tcp": {}},
			Entrypoint:   []string{"/tenantry"},
		},
	})
	if err != nil {
		return nil, err
	}
	binary, err := layer(o.binary, "tenantry", 0o755)
	if err != nil {
		return nil, err
	}
	license, err := layer(o.license, "LICENSE", 0o644)
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, binary, license)
}

// layer holds one file, and takes nothing but the content from its source.
func layer(source, target string, mode int64) (v1.Layer, error) {
	content, err := os.ReadFile(source)
	if err != nil {
		return nil, fmt.Errorf("cannot read the image's /%s: %w", target, err)
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	if err := w.WriteHeader(&tar.Header{Name: target, Mode: mode, Size: int64(len(content)), ModTime: epoch}); err != nil {
		return nil, err
	}
	_, err = w.Write(content)
	if err := errors.Join(err, w.Close()); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	}, tarball.WithCompressedCaching)
}
