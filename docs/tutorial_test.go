//go:build ops

package docs

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A step is a block of commands, and the block of text right after it, which they must print.
var step = regexp.MustCompile("(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?")

const endOfStep = "--- end of step ---"

func TestTutorialsRunAsWritten(t *testing.T) {
	_, err := exec.LookPath("kubectl")
	require.NoError(t, err, "design/contributing.md lists the programs that this test needs")
	// Each tutorial builds too, and must not replace the program while the other runs it.
	built, err := exec.CommandContext(t.Context(), "make", "-C", "..", "build").CombinedOutput()
	require.NoError(t, err, "%s", built)

	for _, page := range []string{"daemon/tutorial.md", "proxy/tutorial.md", "library/tutorial.md"} {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			steps := step.FindAllStringSubmatch(pages(t)[page], -1)
			require.NotEmpty(t, steps)
			var script strings.Builder
			for _, s := range steps {
				script.WriteString(s[1] + "echo '" + endOfStep + "'\n")
			}
			printed := strings.Split(runScript(t, script.String()), endOfStep)
			require.Len(t, printed, len(steps)+1)
			for i, s := range steps {
				assert.Contains(t, printed[i], s[2], "the output of:\n%s", s[1])
			}
		})
	}
}

// runScript runs commands in one shell, from the top of the repository, and stops at the first that fails.
func runScript(t *testing.T, script string) string {
	t.Helper()
	dir := t.TempDir()
	// A file and not a pipe, which a failed script's background jobs would hold open.
	log, err := os.Create(filepath.Join(dir, "output"))
	require.NoError(t, err)
	defer log.Close()

	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	const endJobs = "trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n"
	shell := exec.CommandContext(ctx, "bash", "-euc", endJobs+script)
	shell.Dir, shell.Stdout, shell.Stderr = "..", log, log
	shell.Env = append(os.Environ(), "TMPDIR="+dir, "KUBECONFIG="+filepath.Join(dir, "none"), "KUBECACHEDIR="+dir)
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	shell.Cancel = func() error { return syscall.Kill(-shell.Process.Pid, syscall.SIGTERM) }
	shell.WaitDelay = time.Minute
	failure := shell.Run()
	output, err := os.ReadFile(log.Name())
	require.NoError(t, err)
	require.NoError(t, failure, "%s", output)
	return string(output)
}
