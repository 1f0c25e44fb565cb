//go:build ops

package nodetest

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/localcluster"
)

const (
	hostAddress  = "10.200.0.1"
	guestAddress = "10.200.0.2"
	busybox      = "busybox:local" // also the sandbox image, in boot.sh

	// patience allows for an emulated CPU on a busy machine.
	patience = 5 * time.Minute
)

// A node is a control plane with one kubelet, which runs in the guest.
type node struct {
	*localcluster.Cluster
	guest      *localcluster.Process
	kubeconfig string
}

func setting(t *testing.T, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	require.NotEmpty(t, value, `%s is not set; run "make test-node"`, variable)
	return value
}

// startNode gives the node these image archives, and busybox.
func startNode(t *testing.T, images ...string) *node {
	t.Helper()
	programs := setting(t, "TENANTRY_NODE")
	addresses, err := net.InterfaceAddrs()
	require.NoError(t, err)
	require.Empty(t, addresses, `this test needs a new network namespace; run "make test-node"`)
	for _, args := range []string{"link set lo up", "tuntap add tap0 mode tap", "address add " + hostAddress + "/24 dev tap0", "link set tap0 up"} {
		output(t, exec.Command("ip", strings.Fields(args)...))
	}

	cluster, err := localcluster.Start(t.Context(), localcluster.Options{Version: "1.34", NodeFacingIP: net.ParseIP(hostAddress)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, cluster.Stop()) })
	n := &node{Cluster: cluster, kubeconfig: filepath.Join(cluster.Dir(), "kubeconfig")}
	require.NoError(t, localcluster.WriteKubeconfig(n.kubeconfig, cluster.AdminConfig()))

	n.guest = n.spawn(t, "qemu-system-x86_64", "-accel", "tcg", "-smp", "2", "-m", "3G",
		"-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", filepath.Join(programs, "kernel"),
		"-append", "root=/dev/nvme0n1 rw rootwait init=/init console=ttyS0 quiet panic=-1 mitigations=off",
		"-drive", "if=none,id=root,format=raw,snapshot=on,file="+filepath.Join(programs, "disk"),
		"-device", "nvme,drive=root,serial=root",
		"-drive", "if=virtio,format=raw,readonly=on,file="+n.secondDisk(t, programs, images),
		"-netdev", "tap,id=net,ifname=tap0,script=no,downscript=no", "-device", "virtio-net-pci,netdev=net,romfile=",
		"-device", "virtio-rng-pci")
	n.spawn(t, filepath.Join(programs, "kube-scheduler"), "--kubeconfig", n.kubeconfig, "--leader-elect=false", "--secure-port=0")
	corefile := filepath.Join(n.Dir(), "Corefile")
	write(t, corefile, fmt.Sprintf("cluster.local {\nbind %s\nkubernetes {\nkubeconfig %s tenantry-local\n}\n}\n", hostAddress, n.kubeconfig))
	n.spawn(t, filepath.Join(programs, "coredns"), "-conf", corefile)

	n.await(t, "the node to take Pods", func(ctx context.Context) error {
		found, err := n.Admin().CoreV1().Nodes().Get(ctx, "node", metav1.GetOptions{})
		if err == nil && len(found.Spec.Taints) > 0 {
			return fmt.Errorf("it has the taints %v", found.Spec.Taints)
		}
		return err
	})
	return n
}

// spawn starts a program of the cluster, and shows the end of its log if the test fails.
func (n *node) spawn(t *testing.T, program string, args ...string) *localcluster.Process {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"HOME=" + n.Dir(), "TMPDIR=" + n.Dir()}
	process, err := n.Spawn(filepath.Base(program), cmd)
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(process.Explain(errors.New("the test failed")))
		}
	})
	return process
}

// secondDisk holds what differs between runs: the boot script, the credentials and the images.
func (n *node) secondDisk(t *testing.T, programs string, images []string) string {
	t.Helper()
	dir := t.TempDir()
	write(t, filepath.Join(dir, "boot.sh"), read(t, "testdata/boot.sh"))
	write(t, filepath.Join(dir, "addresses"), fmt.Sprintf("HOST=%s\nGUEST=%s\n", hostAddress, guestAddress))
	for i, archive := range images {
		write(t, filepath.Join(dir, fmt.Sprintf("image-%d.tar", i)), read(t, archive))
	}
	writeImage(t, filepath.Join(dir, "busybox.tar"), busybox, filepath.Join(programs, "busybox"), "sleep", "86400")
	config := n.AdminConfig()
	config.Host = strings.Replace(config.Host, "127.0.0.1", hostAddress, 1)
	require.NoError(t, localcluster.WriteKubeconfig(filepath.Join(dir, "kubeconfig"), config))

	disk := filepath.Join(n.Dir(), "second-disk")
	output(t, exec.Command("mke2fs", "-q", "-t", "ext4", "-d", dir, disk, "256M"))
	return disk
}

// writeImage makes an image of one program, which keeps its name. It has the loader too, which a position-independent program needs.
func writeImage(t *testing.T, path, imageName, programPath string, args ...string) {
	t.Helper()
	const loader = "/lib64/ld-linux-x86-64.so.2"
	base := filepath.Base(programPath)
	var files bytes.Buffer
	w := tar.NewWriter(&files)
	for file, program := range map[string]string{base: read(t, programPath), loader[1:]: read(t, loader)} {
		require.NoError(t, w.WriteHeader(&tar.Header{Name: file, Mode: 0o755, Size: int64(len(program))}))
		_, err := io.WriteString(w, program)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil }, tarball.WithCompressedCaching)
	require.NoError(t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/" + base}, Cmd: args},
	})
	require.NoError(t, err)
	image, err = mutate.AppendLayers(image, layer)
	require.NoError(t, err)
	tag, err := name.NewTag(imageName)
	require.NoError(t, err)
	require.NoError(t, tarball.WriteToFile(path, tag, image))
}

// await polls check until it returns nil. It fails at once if the guest ends.
func (n *node) await(t *testing.T, what string, check func(context.Context) error) {
	t.Helper()
	require.NoError(t, n.guest.Await(t.Context(), patience, check), "waiting for %s", what)
}

// runPod runs a shell script in a Pod that sees the guest's processes, until it succeeds.
func (n *node) runPod(t *testing.T, script string) {
	t.Helper()
	pods := n.Admin().CoreV1().Pods(metav1.NamespaceDefault)
	pod, err := pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "script-"},
		Spec: corev1.PodSpec{
			HostPID:       true,
			RestartPolicy: corev1.RestartPolicyOnFailure,
			Containers: []corev1.Container{{
				Name: "script", Image: busybox, Args: []string{"sh", "-ec", script},
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	n.await(t, script, func(ctx context.Context) error {
		now, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		if err == nil && now.Status.Phase != corev1.PodSucceeded {
			return fmt.Errorf("its Pod is %s: %v", now.Status.Phase, now.Status.ContainerStatuses)
		}
		return err
	})
}

// command gives a program a home of its own, so that it cannot find the developer's cluster.
func (n *node) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"HOME=" + n.Dir(), "KUBECONFIG=" + n.kubeconfig}
	return cmd
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	text, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", cmd, text)
	return string(text)
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}
