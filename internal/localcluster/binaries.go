package localcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// VersionEnv names the environment variable that asks for a Kubernetes version.
const VersionEnv = "TENANTRY_KUBE_VERSION"

const (
	assetsEnv = "KUBEBUILDER_ASSETS"

	etcd              = "etcd"
	apiServer         = "kube-apiserver"
	controllerManager = "kube-controller-manager"
)

// A source supplies the control plane's programs for one Kubernetes version.
type source struct {
	version string // in full, such as 1.34.3
	// install puts at least the named programs into dir, and may use scratch freely.
	install func(ctx context.Context, dir, scratch string, programs []string, progress io.Writer) error
}

func (s source) provides(version string) bool {
	version = strings.TrimPrefix(version, "v")
	return version == s.version || version == s.minor()
}

func (s source) minor() string {
	return s.version[:strings.LastIndexByte(s.version, '.')]
}

// Fetch gets the programs that Start needs, unless they are cached, and returns
// their folder. Processes that call it at the same time share one fetch.
func Fetch(ctx context.Context, opts Options) (string, error) {
	opts = opts.withDefaults()
	programs := []string{etcd, apiServer}
	if opts.ControllerManager {
		programs = append(programs, controllerManager)
	}

	if opts.Version != "" {
		for _, s := range []source{condaForge, goModules} {
			if s.provides(opts.Version) {
				return s.fetch(ctx, programs, opts.Progress)
			}
		}
		return "", fmt.Errorf("no source for Kubernetes %q: set %s to %s or %s, or unset it and point %s at your own binaries",
			opts.Version, VersionEnv, condaForge.minor(), goModules.minor(), assetsEnv)
	}

	if dir := os.Getenv(assetsEnv); dir != "" {
		switch absent := missing(dir, programs); {
		case len(absent) == 0:
			return filepath.Abs(dir)
		case slices.Equal(absent, []string{controllerManager}):
			// setup-envtest does not ship it, so this is no mistake of the user's.
			fmt.Fprintf(opts.Progress, "%s has no %s; trying the next source\n", assetsEnv, controllerManager)
		default:
			return "", fmt.Errorf("%s=%s has no executable %s; correct or unset it", assetsEnv, dir, strings.Join(absent, ", "))
		}
	}
	if _, err := exec.LookPath(micromamba); err == nil {
		dir, err := condaForge.fetch(ctx, programs, opts.Progress)
		if err == nil || ctx.Err() != nil {
			return dir, err
		}
		fmt.Fprintf(opts.Progress, "%v\nFalling back to Go modules\n", err)
	}
	return goModules.fetch(ctx, programs, opts.Progress)
}

// fetch fills the source's cache folder. A program appears there by a rename, so
// one that exists is whole and can be used without the lock.
func (s source) fetch(ctx context.Context, programs []string, progress io.Writer) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no folder to keep the Kubernetes binaries in: %w", err)
	}
	dir := filepath.Join(cache, "tenantry", fmt.Sprintf("kubernetes-%s-%s-%s", s.version, runtime.GOOS, runtime.GOARCH))
	if len(missing(dir, programs)) == 0 {
		return dir, nil
	}
	if err := s.fill(ctx, dir, programs, progress); err != nil {
		return "", fmt.Errorf("cannot get Kubernetes %s: %w", s.version, err)
	}
	return dir, nil
}

func (s source) fill(ctx context.Context, dir string, programs []string, progress io.Writer) error {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	held, err := lock(ctx, filepath.Join(dir, ".lock"), progress)
	if err != nil {
		return err
	}
	defer held.Close()

	programs = missing(dir, programs)
	if len(programs) == 0 {
		return nil
	}
	// The name is fixed, so that the next fetch clears what a killed one left.
	scratch := filepath.Join(dir, ".scratch")
	if err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o750)); err != nil {
		return err
	}
	return errors.Join(s.install(ctx, dir, scratch, programs, progress), os.RemoveAll(scratch))
}

// missing returns the programs that dir lacks.
func missing(dir string, programs []string) []string {
	return slices.DeleteFunc(slices.Clone(programs), func(program string) bool {
		info, err := os.Stat(filepath.Join(dir, program))
		return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
	})
}

// lock takes an exclusive lock that lasts until the file is closed or the process dies.
func lock(ctx context.Context, path string, progress io.Writer) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	announced := false
	err = wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(context.Context) (bool, error) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return true, err
		}
		if !announced {
			announced = true
			fmt.Fprintln(progress, "Waiting for another process that is fetching the same binaries")
		}
		return false, nil
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("locking %s: %w", path, err), file.Close())
	}
	return file, nil
}
