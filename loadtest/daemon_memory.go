package loadtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

type daemonMemory struct {
	manifests, bytes int
	limit            float64
	binary           string
}

func newDaemonMemoryCommand() *cobra.Command {
	var s daemonMemory
	defaults := settings{load: fixture.Load{Tenants: 600}, runs: 1, timeout: 20 * time.Minute}
	cmd := defaults.command("daemon-memory", "Measure the daemon's peak RSS at onboarding, at a restart and in a diff", s.run)
	flags := cmd.Flags()
	flags.IntVar(&s.manifests, "manifests", 1, "ConfigMaps in each tenant")
	flags.IntVar(&s.bytes, "bytes", 220_000, "size of each one's data")
	flags.Float64Var(&s.limit, "limit", 100, "the target, in MiB")
	flags.StringVar(&s.binary, "daemon", "", "`path` of the tenantry program; by default it is built, which needs Go and the clone")
	flags.Lookup("contenders").Hidden, flags.Lookup("profiles").Hidden, flags.Lookup("runs").Hidden = true, true, true
	return cmd
}

func (s *daemonMemory) run(ctx context.Context, a *arena) error {
	if s.manifests < 1 || s.bytes < 0 || s.manifests*s.bytes > 900_000 {
		return errors.New("--manifests must be 1 or more, and their data at most 900,000 bytes together")
	}
	config := filepath.Join(a.fixture.Cluster.Dir(), "tenantry.json")
	err := errors.Join(buildDaemon(ctx, a, &s.binary), s.writeConfig(config, a.fixture.Tenants.Selector), a.fixture.Grant(ctx, "",
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"get", "list", "watch"}},
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get", "list", "watch", "create", "update", "patch", "delete"}}))
	if err != nil {
		return err
	}
	var results report.Results[float64]
	var targets []report.Target
	peak := report.Column[float64]{Title: "Peak RSS MiB", Of: func(mib float64) float64 { return mib }}
	for _, step := range []struct{ row, command string }{{"onboarding", "run"}, {"restart", "run"}, {"diff", "diff"}} {
		fmt.Fprintln(a.progress, "Measuring:", step.row)
		mib, err := s.measure(ctx, a, step.command, config)
		if err != nil {
			return fmt.Errorf("%s: %w", step.row, err)
		}
		results.Add(step.row, mib)
		targets = append(targets, results.AtMost(step.row, s.limit, peak)...)
	}
	a.sheet.Describe("%d tenants with %d ConfigMaps of %d bytes, on Kubernetes %s", a.load.Tenants, s.manifests, s.bytes, a.fixture.Cluster.Version())
	results.Print(&a.sheet, peak)
	return a.sheet.Judge(targets)
}

// writeConfig makes data that does not compress, and names its tenant.
func (s *daemonMemory) writeConfig(path, selector string) error {
	random := rand.New(rand.NewPCG(1, 1))
	objects := make([]corev1.ConfigMap, s.manifests)
	for i := range objects {
		var text strings.Builder
		for text.Len() < s.bytes {
			fmt.Fprintf(&text, "%016x%016x%016x%016x\n", random.Uint64(), random.Uint64(), random.Uint64(), random.Uint64())
		}
		objects[i] = corev1.ConfigMap{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("settings-", i)},
			Data: map[string]string{"bundle": text.String(), "tenant": "$(NAMESPACE)"},
		}
	}
	list, err := json.Marshal(objects)
	config := fmt.Sprintf(`{"name": "memory", "selector": %q, "conditions": false, "provision": {"namespace": "default", "objects": %s}}`, selector, list)
	return errors.Join(err, os.WriteFile(path, []byte(config), 0o600))
}

// measure runs the daemon until it is ready, or a diff until it has found no difference.
func (s *daemonMemory) measure(ctx context.Context, a *arena, command, config string) (mib float64, err error) {
	addresses, err := localcluster.FreeAddresses(1)
	if err != nil {
		return 0, err
	}
	cmd := exec.Command(s.binary, command, "--config", config, "--kubeconfig", a.fixture.Kubeconfig)
	if command == "run" {
		cmd.Args = append(cmd.Args, "--listen", addresses[0], "--admin-listen", "")
	}
	process, err := a.fixture.Cluster.Spawn("daemon", cmd)
	if err != nil {
		return 0, err
	}
	defer process.Kill()
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	for ready := false; ; ready = command == "run" && askReadyz(ctx, addresses[0]) == nil {
		// The kernel's figure for a child that has ended starts from this process's peak.
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		var kib float64
		if _, err := fmt.Sscan(rest, &kib); err == nil {
			mib = kib / 1024
		}
		if ready {
			return mib, process.Terminate(30 * time.Second)
		}
		select {
		case <-process.Done():
			if command == "run" || !cmd.ProcessState.Success() || mib == 0 {
				return 0, process.Explain(errors.New("it has failed, or this is not Linux"))
			}
			return mib, nil
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
}
