//go:build ops

package nodetest

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const binary = "../../bin/tenantry"

// A version is a chart and the tag of its image.
type version struct{ chart, tag string }

// A release is one install of the chart, in a namespace of its name, and its tenants.
type release struct {
	*node
	name    string
	tenants []string

	mu      sync.Mutex        // guards the fields below
	seen    map[string]string // each tenant's last resourceVersion
	changes []string          // every state but True of a condition that has been True
	ended   bool              // the watch has, so a change could go unseen
}

func (n *node) newRelease(t *testing.T, name string) *release {
	t.Helper()
	r := &release{node: n, name: name, seen: map[string]string{}}
	home := r.createNamespace(t, name, map[string]string{"pod-security.kubernetes.io/enforce": "restricted"})

	// An informer may skip a state, and a bare watch does not. With no version it would be a
	// streaming list, which this etcd refuses.
	watcher, err := n.Admin().CoreV1().Namespaces().Watch(t.Context(), metav1.ListOptions{LabelSelector: r.selector(), ResourceVersion: home.ResourceVersion})
	require.NoError(t, err)
	var watching sync.WaitGroup
	watching.Go(func() { r.observe(watcher) })
	t.Cleanup(func() {
		watcher.Stop()
		watching.Wait()
		if t.Failed() {
			r.describe(t)
		}
	})
	return r
}

func (r *release) selector() string   { return "example.com/tenant=" + r.name }
func (r *release) deployment() string { return "tenantry-" + r.name }

func (r *release) condition(namespace *corev1.Namespace) (corev1.NamespaceCondition, bool) {
	for _, condition := range namespace.Status.Conditions {
		if string(condition.Type) == "tenantry.io/"+r.name {
			return condition, true
		}
	}
	return corev1.NamespaceCondition{}, false
}

func (r *release) observe(watcher watch.Interface) {
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.ended = true
	}()
	healthy := map[string]bool{}
	for event := range watcher.ResultChan() {
		namespace, ok := event.Object.(*corev1.Namespace)
		if !ok {
			return
		}
		r.mu.Lock()
		r.seen[namespace.Name] = namespace.ResourceVersion
		// Uninstalling removes the condition.
		switch condition, found := r.condition(namespace); {
		case condition.Status == corev1.ConditionTrue:
			healthy[namespace.Name] = true
		case found && healthy[namespace.Name]:
			r.changes = append(r.changes, fmt.Sprintf("%s: %s, %s: %s", namespace.Name, condition.Status, condition.Reason, condition.Message))
		}
		r.mu.Unlock()
	}
}

func (r *release) assertStayedHealthy(t *testing.T) {
	t.Helper()
	r.awaitTenants(t, "the watch to catch up", func(_ context.Context, tenant *corev1.Namespace) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !r.ended && r.seen[tenant.Name] != tenant.ResourceVersion {
			return fmt.Errorf("it is at version %q of %s", r.seen[tenant.Name], tenant.ResourceVersion)
		}
		return nil
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	assert.False(t, r.ended, "the watch on the tenants has ended")
	assert.Empty(t, r.changes, "healthy tenants' conditions")
}

// step runs a subtest in which no healthy tenant may turn False. Each step builds on the last.
func (r *release) step(t *testing.T, name string, run func(*testing.T)) {
	t.Helper()
	if !t.Run(name, func(t *testing.T) { run(t); r.assertStayedHealthy(t) }) {
		t.FailNow()
	}
}

func (r *release) describe(t *testing.T) {
	for _, args := range []string{"get pods,leases,events", "logs --prefix --tail=40 -l app.kubernetes.io/name=tenantry"} {
		text, _ := r.command("kubectl", strings.Fields(args+" --request-timeout=20s -n "+r.name)...).CombinedOutput() // has the error too
		t.Logf("kubectl %s\n%s", args, text)
	}
}

func (r *release) createNamespace(t *testing.T, name string, labels map[string]string) *corev1.Namespace {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
	created, err := r.Admin().CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})
	require.NoError(t, err)
	return created
}

// join adds enough tenants for each replica to get some.
func (r *release) join(t *testing.T) {
	t.Helper()
	for range 10 {
		name := fmt.Sprintf("%s-%d", r.name, len(r.tenants))
		r.createNamespace(t, name, map[string]string{"example.com/tenant": r.name})
		r.tenants = append(r.tenants, name)
	}
}

// apply installs or upgrades the release with these manifests, and waits for its Pods.
func (r *release) apply(t *testing.T, v version, manifests ...string) {
	t.Helper()
	output(t, r.upgrade(t, v, manifests...))
	r.awaitPods(t, v)
}

func (r *release) upgrade(t *testing.T, v version, manifests ...string) *exec.Cmd {
	t.Helper()
	values := filepath.Join(t.TempDir(), "values.yaml")
	write(t, values, fmt.Sprintf("{image: {tag: %s, pullPolicy: Never}, config: {selector: %s, provision: {objects: [%s]}}}",
		v.tag, r.selector(), strings.Join(manifests, ", ")))
	return r.command("helm", "upgrade", "--install", r.name, v.chart, "-n", r.name, "-f", values)
}

// awaitPods waits until there are two Pods, both ready and of version v, and returns their restarts by name.
func (r *release) awaitPods(t *testing.T, v version) (restarts map[string]int32) {
	t.Helper()
	r.await(t, "two ready Pods", func(ctx context.Context) error {
		pods, err := r.Admin().CoreV1().Pods(r.name).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=tenantry"})
		if err != nil {
			return err
		}
		restarts = map[string]int32{}
		for _, pod := range pods.Items {
			statuses, image := pod.Status.ContainerStatuses, pod.Spec.Containers[0].Image
			if pod.DeletionTimestamp != nil || image != "tenantry:"+v.tag || len(statuses) != 1 || !statuses[0].Ready {
				return fmt.Errorf("%s, of %s, has %v", pod.Name, image, statuses)
			}
			restarts[pod.Name] = statuses[0].RestartCount
		}
		if len(restarts) != 2 {
			return fmt.Errorf("there are %d", len(restarts))
		}
		return nil
	})
	return restarts
}

func total(restarts map[string]int32) (sum int32) {
	for _, count := range restarts {
		sum += count
	}
	return sum
}

func (r *release) awaitTenants(t *testing.T, what string, check func(context.Context, *corev1.Namespace) error) {
	t.Helper()
	for _, name := range r.tenants {
		r.await(t, what+" in "+name, func(ctx context.Context) error {
			tenant, err := r.Admin().CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			return check(ctx, tenant)
		})
	}
}

// awaitPlan waits until every tenant is healthy, and has the ConfigMap that settings(plan) describes.
func (r *release) awaitPlan(t *testing.T, plan string) {
	t.Helper()
	r.awaitTenants(t, "the plan "+plan, func(ctx context.Context, tenant *corev1.Namespace) error {
		if condition, _ := r.condition(tenant); condition.Status != corev1.ConditionTrue {
			return fmt.Errorf("its condition is %+v", condition)
		}
		found, err := r.Admin().CoreV1().ConfigMaps(tenant.Name).Get(ctx, "settings", metav1.GetOptions{})
		if err == nil && found.Data["plan"] != plan {
			return fmt.Errorf("it has %v", found.Data)
		}
		return err
	})
}

// rights lists what the release's ServiceAccount may do at home and in a tenant.
func (r *release) rights(t *testing.T) (rights string) {
	t.Helper()
	for _, namespace := range []string{r.name, r.tenants[0]} {
		rights += output(t, r.command("kubectl", "auth", "can-i", "--list", "-n", namespace, "--as", "system:serviceaccount:"+r.name+":"+r.deployment()))
	}
	return rights
}

// roles lists every role and binding.
func (r *release) roles(t *testing.T) []string {
	t.Helper()
	return strings.Fields(output(t, r.command("kubectl", "get", "clusterroles,clusterrolebindings,roles,rolebindings", "-A", "-o", "name")))
}

// uninstall follows docs/daemon/operations.md.
func (r *release) uninstall(t *testing.T) {
	t.Helper()
	output(t, r.command("kubectl", "-n", r.name, "scale", "deployment/"+r.deployment(), "--replicas=0"))
	output(t, r.command("kubectl", "-n", r.name, "wait", "pod", "-l", "app.kubernetes.io/name=tenantry", "--for=delete", "--timeout=2m"))
	output(t, r.command(binary, "uninstall", "--config-from", "configmap/"+r.name+"/"+r.deployment()))
	output(t, r.command("helm", "uninstall", r.name, "-n", r.name))
}
