package main

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// demoCommand returns a small demo, and the folder in which it keeps its files.
func demoCommand(t *testing.T, args ...string) (cmd *exec.Cmd, temp string) {
	binaries, err := localcluster.Fetch(t.Context(), localcluster.Options{ControllerManager: true})
	require.NoError(t, err)
	temp = t.TempDir()
	cmd = command(t, append([]string{"demo", "--tenants", "12"}, args...)...)
	cmd.Env = append(cmd.Env, "KUBEBUILDER_ASSETS="+binaries, "TMPDIR="+temp, "KUBECONFIG="+writeFile(t, "must not be read"))
	return cmd, temp
}

// processesUsing counts the processes whose arguments name dir, as all of a demo's
// children's do. It finds none where there is no /proc.
func processesUsing(t *testing.T, dir string) (n int) {
	paths, err := filepath.Glob("/proc/[0-9]*/cmdline")
	require.NoError(t, err)
	for _, path := range paths {
		if args, err := os.ReadFile(path); err == nil && bytes.Contains(args, []byte(dir)) {
			n++
		}
	}
	return n
}

func nothingLeftIn(t *testing.T, dir string) bool {
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	return len(files) == 0 && processesUsing(t, dir) == 0
}

// signalDemo runs a demo until it prints a cue, and then signals its process group as a terminal does.
func signalDemo(t *testing.T, cmd *exec.Cmd, temp, cue string, signal syscall.Signal) (output string) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())

	var seen strings.Builder
	lines := bufio.NewReader(io.TeeReader(pipe, &seen))
	for line := ""; !strings.Contains(line, cue); {
		line, err = lines.ReadString('\n')
		require.NoError(t, err, seen.String())
	}
	if runtime.GOOS == "linux" {
		assert.GreaterOrEqual(t, processesUsing(t, temp), 3, "etcd, the API server and the daemon")
	}
	require.NoError(t, syscall.Kill(-cmd.Process.Pid, signal))
	_, err = io.Copy(io.Discard, lines)
	require.NoError(t, err)
	_ = cmd.Wait() // the callers judge the exit code
	return seen.String()
}

func TestDemoEndsByItselfWithASummary(t *testing.T) {
	cmd, temp := demoCommand(t, "--duration", "1s")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))
	for _, want := range []string{`kubectl --kubeconfig /`, `Active tenants\W+12 `, `per shard\W+(\d+ ){16}`, `Leaks\W+0 `} {
		assert.Regexp(t, want, string(out))
	}
	assert.True(t, nothingLeftIn(t, temp))
}

func TestSlowDemoStaysUntilCtrlCAndLeavesNothing(t *testing.T) {
	cmd, temp := demoCommand(t, "--duration", "0s", "--stay")
	out := signalDemo(t, cmd, temp, "until Ctrl-C", syscall.SIGINT)
	assert.Zero(t, cmd.ProcessState.ExitCode(), out)
	assert.True(t, nothingLeftIn(t, temp))
}

func TestSlowKilledDemoLeavesNothing(t *testing.T) {
	cmd, temp := demoCommand(t, "--duration", "2m")
	signalDemo(t, cmd, temp, "Taking labels off", syscall.SIGKILL)
	clustertest.Eventually(t, "the demo's processes and files are gone", func() bool { return nothingLeftIn(t, temp) })
}

func TestDemoRefusesBadSizes(t *testing.T) {
	for _, flag := range []string{"--tenants=0", "--tenants=1000000", "--duration=-1s"} {
		out, err := command(t, "demo", flag).CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(out), "it must be")
	}
}
