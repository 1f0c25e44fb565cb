package releasetest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestMain(m *testing.M) { clustertest.Main(m) }

// A tree is the folder of one version's source, with its daemon built.
type tree string

const today tree = "../.."

// released returns the folders that .ci/released has built, oldest first.
func released(t *testing.T) []string {
	t.Helper()
	dirs := filepath.SplitList(os.Getenv("TENANTRY_RELEASED"))
	require.NotEmpty(t, dirs, `TENANTRY_RELEASED is not set; run "make compat" or "make test-upgrade"`)
	return dirs
}

func currentRelease(t *testing.T) tree {
	t.Helper()
	dirs := released(t)
	return tree(dirs[len(dirs)-1])
}

// A release is a tree that users have run. The first has the number 1.
type release struct {
	tree
	number int
}

// forReleasesSince runs a parallel subtest for the release of that number, and for each later one.
func forReleasesSince(t *testing.T, first int, test func(*testing.T, release)) {
	t.Helper()
	dirs := released(t)
	require.GreaterOrEqual(t, len(dirs), first, `TENANTRY_RELEASED lacks a release; run "make test-upgrade"`)
	for number := first; number <= len(dirs); number++ {
		t.Run(fmt.Sprint("release-", number), func(t *testing.T) {
			t.Parallel()
			test(t, release{tree(dirs[number-1]), number})
		})
	}
}

func (v tree) path(name string) string { return filepath.Join(string(v), name) }

func (v tree) tenantry(t *testing.T, args ...string) *exec.Cmd {
	return command(t, v.path("bin/tenantry"), args...)
}

// command gives a program a home of its own, so that it cannot find the developer's cluster.
func command(t *testing.T, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH")}
	return cmd
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, stdout, &stderr)
	return string(stdout)
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.yaml")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// A daemon is a running "tenantry run".
type daemon struct {
	*localcluster.Process
	public, admin string // the URLs of its two ports
}

// run starts the tree's daemon, and waits until it is ready.
func (v tree) run(t *testing.T, env *clustertest.Env, args ...string) daemon {
	t.Helper()
	addresses, err := localcluster.FreeAddresses(2)
	require.NoError(t, err)
	args = append([]string{"run", "--listen", addresses[0], "--admin-listen", addresses[1]}, args...)
	process, err := env.Cluster.Spawn("tenantry-"+rand.String(8), v.tenantry(t, args...))
	require.NoError(t, err)
	t.Cleanup(func() {
		process.Kill()
		if t.Failed() {
			t.Log(process.Explain(fmt.Errorf("the daemon of %s", v)))
		}
	})
	d := daemon{process, "http://" + addresses[0], "http://" + addresses[1]}
	require.NoError(t, process.Await(t.Context(), clustertest.Timeout, func(context.Context) error {
		_, _, err := get(d.public + "/readyz")
		return err
	}))
	return d
}

func (d daemon) stop(t *testing.T) {
	t.Helper()
	require.NoError(t, d.Terminate(clustertest.Timeout))
}

// get fails on any status but 200.
func get(url string) (body []byte, contentType string, err error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: clustertest.Timeout}
	response, err := client.Get(url)
	if err != nil {
		return nil, "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, "", fmt.Errorf("%s answers %s", url, response.Status)
	}
	body, err = io.ReadAll(response.Body)
	return body, response.Header.Get("Content-Type"), err
}
