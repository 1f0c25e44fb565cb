package localcluster

import (
	"context"
	_ "embed" // for the control plane's module files
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

const (
	micromamba = "micromamba"

	condaVersion  = "1.34.3"
	moduleVersion = "1.37.2" // must match controlplane.mod
)

var (
	condaForge = source{version: condaVersion, install: installFromConda}
	goModules  = source{version: moduleVersion, install: buildFromModules}
)

// The control plane is a module of its own because k8s.io/kubernetes needs replace
// directives, which would break `go install` of this one. The files have other
// names because Go does not embed from a folder that holds a go.mod.
var (
	//go:embed controlplane.mod
	controlPlaneMod []byte
	//go:embed controlplane.sum
	controlPlaneSum []byte
)

var mainPackages = map[string]string{
	etcd:              "go.etcd.io/etcd/server/v3",
	apiServer:         "k8s.io/kubernetes/cmd/kube-apiserver",
	controllerManager: "k8s.io/kubernetes/cmd/kube-controller-manager",
}

// installFromConda keeps every program, asked for or not: they come in one download.
func installFromConda(ctx context.Context, dir, scratch string, _ []string, progress io.Writer) error {
	if _, err := exec.LookPath(micromamba); err != nil {
		return fmt.Errorf("it comes from conda-forge, and %s is not on PATH; install it, or unset %s to build from Go modules", micromamba, VersionEnv)
	}
	fmt.Fprintf(progress, "Installing Kubernetes %s and etcd from conda-forge into %s\n", condaVersion, dir)
	prefix := filepath.Join(scratch, "env")
	cmd := exec.CommandContext(ctx, micromamba, "create", "--yes", "--quiet",
		"--root-prefix", filepath.Join(scratch, "root"), "--prefix", prefix,
		"--override-channels", "-c", "conda-forge", "kubernetes-server="+condaVersion, "etcd")
	cmd.Env = append(os.Environ(), "MAMBA_REGISTER_ENVS=false")
	if err := runTool(ctx, cmd); err != nil {
		return err
	}
	for program := range mainPackages {
		if err := os.Rename(filepath.Join(prefix, "bin", program), filepath.Join(dir, program)); err != nil {
			return err
		}
	}
	return nil
}

func buildFromModules(ctx context.Context, dir, scratch string, programs []string, progress io.Writer) error {
	if slices.Contains(programs, controllerManager) {
		// A failure leaves the program missing, and so it is built.
		if err := borrowControllerManager(ctx, dir, progress); err != nil {
			fmt.Fprintln(progress, err)
		}
		if programs = missing(dir, programs); len(programs) == 0 {
			return nil
		}
	}
	if _, err := exec.LookPath("go"); err != nil {
		return fmt.Errorf("it is built from source, and go is not on PATH; install Go or %s, or set %s", micromamba, assetsEnv)
	}
	err := errors.Join(
		os.WriteFile(filepath.Join(scratch, "go.mod"), controlPlaneMod, 0o600),
		os.WriteFile(filepath.Join(scratch, "go.sum"), controlPlaneSum, 0o600))
	if err != nil {
		return err
	}
	fmt.Fprintf(progress, "Building Kubernetes %s from Go modules into %s\n", moduleVersion, dir)
	fmt.Fprintf(progress, "This happens once, and takes up to ten minutes on two cores (seconds with %s on PATH)\n", micromamba)
	for _, program := range programs {
		began := time.Now()
		fmt.Fprintf(progress, "  building %s\n", program)
		built := filepath.Join(scratch, program)
		// No flag changes how packages compile, so the project's own builds share the cache.
		cmd := exec.CommandContext(ctx, "go", "build", "-mod=readonly", "-ldflags", linkerFlags(), "-o", built, mainPackages[program])
		cmd.Dir = scratch
		cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH, "GOTMPDIR="+scratch)
		if err := runTool(ctx, cmd); err != nil {
			return err
		}
		if err := os.Rename(built, filepath.Join(dir, program)); err != nil {
			return err
		}
		fmt.Fprintf(progress, "  built %s in %s\n", program, time.Since(began).Round(time.Second))
	}
	return nil
}

// borrowControllerManager saves minutes of building if micromamba is at hand. That one is older
// than the API server, but the three controllers that run here use only stable APIs.
func borrowControllerManager(ctx context.Context, dir string, progress io.Writer) error {
	if _, err := exec.LookPath(micromamba); err != nil {
		return nil
	}
	from, err := condaForge.fetch(ctx, []string{controllerManager}, progress)
	if err != nil {
		return err
	}
	fmt.Fprintf(progress, "Using the %s of Kubernetes %s\n", controllerManager, condaVersion)
	return os.Link(filepath.Join(from, controllerManager), filepath.Join(dir, controllerManager))
}

// linkerFlags stamps the version, without which the server calls itself v0.0.0 and kubectl complains.
func linkerFlags() string {
	const pkg = "k8s.io/component-base/version"
	parts := strings.Split(moduleVersion, ".")
	return fmt.Sprintf("-s -w -X %[1]s.gitVersion=v%[2]s -X %[1]s.gitMajor=%[3]s -X %[1]s.gitMinor=%[4]s", pkg, moduleVersion, parts[0], parts[1])
}

// runTool runs cmd, which was made with ctx, and puts the end of its output into any error.
func runTool(ctx context.Context, cmd *exec.Cmd) error {
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 5 * time.Second
	output, err := cmd.CombinedOutput()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return fmt.Errorf("%s %s: %w\n%s", cmd.Args[0], cmd.Args[1], err, tail(string(output)))
	}
	return nil
}
