package ctrlcache_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

var operatorSeed = flag.Uint64("operator.seed", 1, "the order of events in the differential test")

// A world is one operator's namespaces and processes. The first namespace is the hub, which never leaves.
type world struct {
	*fixture
	operator   operator
	namespaces []string
	processes  []process
	started    int
}

type process struct {
	*localcluster.Process
	input io.Writer
}

const worldSize = 12

func newWorld(t *testing.T, stock bool) *world {
	w := &world{fixture: newFixture(t, "secrets")}
	w.user.Grant(t, "", clustertest.Rule("", "configmaps", "list", "watch", "create", "update"), clustertest.Rule("", "serviceaccounts", "list", "watch", "update"),
		clustertest.Rule(networkingv1.GroupName, "ingressclasses", "list", "watch", "update"))
	home := w.tenants.CreateOthers(t, 1)[0]
	w.user.Grant(t, home, clustertest.Rule("coordination.k8s.io", "leases", "get", "list", "watch", "create", "update", "delete"))
	w.namespaces = w.tenants.Create(t, worldSize)
	w.operator = operator{Stock: stock, Kubeconfig: w.user.Kubeconfig(t), Selector: w.tenants.Selector, Home: home, Hub: w.namespaces[0], Tickets: t.TempDir()}
	meta := func(name string, annotations map[string]string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: name, Labels: map[string]string{worldLabel: home}, Annotations: annotations}
	}
	core, create := w.env.Admin.CoreV1(), metav1.CreateOptions{}
	for _, name := range []string{"shared", "used", "unused"} {
		class := &networkingv1.IngressClass{ObjectMeta: meta(w.class(name), map[string]string{"value": "0"}), Spec: networkingv1.IngressClassSpec{Controller: "example.com/none"}}
		class.Finalizers = []string{guard}
		_, err := w.env.Admin.NetworkingV1().IngressClasses().Create(t.Context(), class, create)
		require.NoError(t, err)
	}
	_, err := core.Secrets(w.namespaces[0]).Create(t.Context(), &corev1.Secret{ObjectMeta: meta("source", nil), StringData: map[string]string{"value": "0"}}, create)
	require.NoError(t, err)
	for i, namespace := range w.namespaces {
		w.setTicket(i, "0")
		annotations := map[string]string{"secret": "source"}
		if i == 0 {
			annotations["class"] = w.class("used")
		}
		_, err := core.ServiceAccounts(namespace).Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: meta(account, annotations)}, create)
		require.NoError(t, err)
	}
	t.Cleanup(func() {
		for _, p := range w.processes {
			assert.NoError(t, p.Terminate(clustertest.Timeout))
		}
	})
	return w
}

func (w *world) class(name string) string { return name + "." + w.operator.Home }

func (w *world) setTicket(i int, value string) {
	draft := filepath.Join(w.operator.Tickets, "draft")
	require.NoError(w, os.WriteFile(draft, []byte(value), 0o600))
	require.NoError(w, os.Rename(draft, filepath.Join(w.operator.Tickets, w.namespaces[i])))
}

func (w *world) launch() {
	self, err := os.Executable()
	require.NoError(w, err)
	settings, err := json.Marshal(w.operator)
	require.NoError(w, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), operatorVariable+"="+string(settings))
	input, err := cmd.StdinPipe()
	require.NoError(w, err)
	w.started++
	child, err := w.env.Cluster.Spawn(fmt.Sprint(w.operator.Home, "-", w.started), cmd)
	require.NoError(w, err)
	clustertest.Eventually(w, "the operator handles signals", func() bool {
		said, _ := os.ReadFile(child.LogPath()) // it is looked at again
		return len(said) > 0
	})
	w.processes = append(w.processes, process{child, input})
}

// replace ends the oldest process, does something in its absence, and starts another.
func (w *world) replace(kill bool, meanwhile func()) {
	if oldest := w.processes[0]; kill {
		oldest.Kill()
	} else {
		require.NoError(w, oldest.Terminate(clustertest.Timeout))
	}
	w.processes = w.processes[1:]
	meanwhile()
	w.launch()
}

// state describes what the operator has made of each namespace, in words that both worlds share.
func (w *world) state(tenants []bool) (lines []string) {
	for i, namespace := range w.namespaces {
		a, err := w.env.Admin.CoreV1().ServiceAccounts(namespace).Get(w.Context(), account, metav1.GetOptions{})
		require.NoError(w, err)
		line := fmt.Sprint(i, a.Finalizers, " value=", a.Annotations["value"], " ticket=", a.Annotations["ticket"])
		if page, err := w.env.Admin.CoreV1().ConfigMaps(namespace).Get(w.Context(), w.class("shared"), metav1.GetOptions{}); tenants[i] && err == nil {
			line += " page=" + page.Data["value"]
		}
		lines = append(lines, line)
	}
	return lines
}

func (w *world) hasClass(name string) bool {
	_, err := w.env.Admin.NetworkingV1().IngressClasses().Get(w.Context(), w.class(name), metav1.GetOptions{})
	require.True(w, err == nil || apierrors.IsNotFound(err), err)
	return err == nil
}

// A script does the same to both worlds, and knows what must come of it.
type script struct {
	*testing.T
	random       *rand.Rand
	worlds       []*world
	tenants      []bool
	tickets      []string
	secret, page string
}

func (s *script) each(do func(*world)) {
	for _, w := range s.worlds {
		do(w)
	}
}

func (s *script) converge() {
	s.Helper()
	var want []string
	for i, tenant := range s.tenants {
		line := fmt.Sprint(i, []string(nil), " value= ticket=")
		if tenant {
			line = fmt.Sprint(i, []string{guard}, " value=", s.secret, " ticket=", s.tickets[i], " page=", s.page)
		}
		want = append(want, line)
	}
	s.each(func(w *world) {
		s.Log("stock:", w.operator.Stock)
		clustertest.EventuallyEqual(s, want, func() []string { return w.state(s.tenants) })
	})
}

// relabel picks the namespaces once, and returns what changes them in one world.
func (s *script) relabel() func(*world) {
	picked := s.random.Perm(worldSize - 1)[:4]
	for _, i := range picked {
		s.tenants[i+1] = !s.tenants[i+1]
	}
	return func(w *world) {
		for _, i := range picked {
			if s.tenants[i+1] {
				w.tenants.Label(s, w.namespaces[i+1])
			} else {
				w.tenants.Unlabel(s, w.namespaces[i+1])
			}
		}
	}
}

func (s *script) changeSecret(value string) {
	s.secret = value
	s.each(func(w *world) {
		_, err := w.env.Admin.CoreV1().Secrets(w.namespaces[0]).Patch(s.Context(), "source", types.MergePatchType, fmt.Appendf(nil, `{"stringData":{"value":%q}}`, value), metav1.PatchOptions{})
		require.NoError(s, err)
	})
}

func (s *script) changeClass(value string) {
	s.page = value
	s.each(func(w *world) {
		_, err := w.env.Admin.NetworkingV1().IngressClasses().Patch(s.Context(), w.class("shared"), types.MergePatchType,
			fmt.Appendf(nil, `{"metadata":{"annotations":{"value":%q}}}`, value), metav1.PatchOptions{})
		require.NoError(s, err)
	})
}

func (s *script) deletePage(string) {
	i := s.random.IntN(worldSize)
	s.each(func(w *world) {
		err := w.env.Admin.CoreV1().ConfigMaps(w.namespaces[i]).Delete(s.Context(), w.class("shared"), metav1.DeleteOptions{})
		require.True(s, err == nil || apierrors.IsNotFound(err), err)
	})
}

// changeTickets begins and ends at rest, so that no other event can stand in for the channel's.
func (s *script) changeTickets(value string) {
	s.converge()
	for i := range s.tickets {
		s.tickets[i] = value
		s.each(func(w *world) {
			w.setTicket(i, value)
			_, err := fmt.Fprintln(w.processes[0].input, w.namespaces[i])
			require.NoError(s, err)
		})
	}
	s.converge()
}

func (s *script) replacing(kill bool) func(string) {
	return func(string) {
		relabel := s.relabel()
		s.each(func(w *world) { w.replace(kill, func() { relabel(w) }) })
	}
}

func TestSlowThreeReplicasLeaveTheClusterAsTheStockCacheDoes(t *testing.T) {
	t.Parallel()
	s := &script{
		T: t, random: rand.New(rand.NewPCG(*operatorSeed, 0)), worlds: []*world{newWorld(t, true), newWorld(t, false)},
		tenants: slices.Repeat([]bool{true}, worldSize), tickets: slices.Repeat([]string{"0"}, worldSize), secret: "0", page: "0",
	}
	for _, i := range []int{0, 1, 1, 1} {
		s.worlds[i].launch()
	}
	s.converge()
	relabel := func(string) { s.each(s.relabel()) }
	steps := slices.Repeat([]func(string){s.changeSecret, s.changeClass, s.deletePage, s.deletePage, s.changeTickets, relabel}, 2)
	steps = append(steps, s.replacing(true), s.replacing(false))
	for n, i := range s.random.Perm(len(steps)) {
		steps[i](fmt.Sprint(n + 1))
		if s.random.IntN(2) == 0 {
			s.converge()
		}
	}
	s.converge()

	s.each(func(w *world) {
		for _, name := range []string{"used", "unused"} {
			require.NoError(t, w.env.Admin.NetworkingV1().IngressClasses().Delete(t.Context(), w.class(name), metav1.DeleteOptions{}))
		}
		clustertest.Eventually(t, "the class that nobody uses goes", func() bool { return !w.hasClass("unused") })
	})
	s.changeSecret("last")
	s.converge()
	s.each(func(w *world) { assert.True(t, w.hasClass("used")) })
	assert.Equal(t, s.worlds[0].state(s.tenants), s.worlds[1].state(s.tenants))
}
