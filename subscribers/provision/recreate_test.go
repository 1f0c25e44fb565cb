package provision_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	recreateKey     = "tenantry.io/recreate"
	immutableEngine = `engine: {type: string, x-kubernetes-validations: [{rule: self == oldSelf, message: pick one and stay with it}]}`
	job             = `{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: "job:1"}]}}}}`
	usersKey        = `{data: {theirs: eA==}}`
)

// recreate annotates a manifest that has no annotations.
func recreate(value, object string) string {
	return strings.Replace(object, "metadata: {", fmt.Sprintf("metadata: {annotations: {%s: %q}, ", recreateKey, value), 1)
}

// A change is one object in two configs.
type change struct{ before, after string }

func replacing(object, from, to string) change {
	return change{object, strings.Replace(object, from, to, 1)}
}

func (c change) recreate(value string) change { return change{c.before, recreate(value, c.after)} }

// apply runs the earlier config, lets others edit, and runs the later config until the tenant is healthy.
// It returns the later process and which objects kept their UID.
func (in *install) apply(ns string, meanwhile func(), changes ...change) (p *process, inPlace []bool) {
	in.t.Helper()
	var before, after []string
	for _, c := range changes {
		before, after = append(before, c.before), append(after, c.after)
	}
	in.start(before...).waitHealthy(ns).stop()
	uids := in.uids(ns, before...)
	if meanwhile != nil {
		meanwhile()
	}
	p = in.start(after...).waitHealthy(ns)
	for i, uid := range in.uids(ns, after...) {
		inPlace = append(inPlace, uid == uids[i])
	}
	return p, inPlace
}

func TestWhatItsManifestWhollyDescribesIsRecreated(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	p, inPlace := in.apply(ns, nil,
		replacing(binding("RoleBinding", "runner", "view"), "view", "edit"),
		replacing(binding("ClusterRoleBinding", "$(NAMESPACE)", "view"), "view", "edit"),
		replacing(job, "job:1", "job:2"),
		change{workload("Deployment", "a", ""), workload("Deployment", "b", "")},
		change{workload("DaemonSet", "a", ""), workload("DaemonSet", "b", "")},
		replacing(secret, "example.com/a", "example.com/b"),
		replacing(`{apiVersion: v1, kind: ConfigMap, metadata: {name: frozen}, immutable: true, data: {mode: fast}}`, "fast", "slow"),
	)
	assert.NotContains(t, inPlace, true)
	assert.Equal(t, "edit", in.field(bindings, ns, "runner", "roleRef", "name"))
	p.stop()
	p.assertDeletesLogged(len(inPlace))
}

func TestAnythingElseIsRecreatedOnRequest(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.defineWidgets(crdVersion("v1", immutableEngine))
	changes := []change{
		replacing(statefulSet("Retain", "1Gi"), "1Gi", "2Gi").recreate("true"),
		replacing(in.widget("v1", "{engine: postgres}"), "postgres", "mysql").recreate("true"),
		replacing(secret, "example.com/a", "example.com/b").recreate("true"),
		change{service("s", ""), service("s", "clusterIP: "+freeClusterIP())}.recreate("true"),
	}
	_, inPlace := in.apply(ns, func() { in.edit(ns, secret, usersKey) }, changes...)
	assert.NotContains(t, inPlace, true)
	for _, c := range changes {
		assert.NotContains(t, in.live(ns, c.after).GetAnnotations(), recreateKey)
	}
}

func TestImmutableChangeThatCouldLoseSomethingOnlyDegrades(t *testing.T) {
	const storage = "storage is never deleted"
	just := func(c change) func(*install, string) change { return func(*install, string) change { return c } }
	for name, test := range map[string]struct {
		change    func(in *install, ns string) change
		meanwhile func(in *install, ns string)
		says      []string
	}{
		"StatefulSet": {
			change: just(replacing(statefulSet("Delete", "1Gi"), "1Gi", "2Gi")),
			says:   []string{"spec.volumeClaimTemplates", recreateKey},
		},
		"custom resource": {
			change: func(in *install, _ string) change {
				in.defineWidgets(crdVersion("v1", immutableEngine))
				return replacing(in.widget("v1", "{engine: postgres}"), "postgres", "mysql")
			},
			says: []string{"spec.engine", recreateKey},
		},
		"Secret with a user's key": {
			change:    just(replacing(secret, "example.com/a", "example.com/b")),
			meanwhile: func(in *install, ns string) { in.edit(ns, secret, usersKey) },
			says:      []string{"type", recreateKey},
		},
		"ConfigMap with a user's key": {
			change:    just(replacing(settings, "fast", "slow")),
			meanwhile: func(in *install, ns string) { in.edit(ns, settings, `{immutable: true, data: {theirs: x}}`) },
			says:      []string{"data", recreateKey},
		},
		"Service": {
			change: just(change{service("s", ""), service("s", "clusterIP: "+freeClusterIP())}),
			says:   []string{"spec.clusterIP", recreateKey},
		},
		"Service whose new address is taken": {
			change: func(in *install, _ string) change {
				taken := "clusterIP: " + freeClusterIP()
				in.create(in.home, service("theirs", taken))
				return change{service("s", ""), service("s", taken)}
			},
			says: []string{"spec.clusterIP", recreateKey},
		},
		"binding that opts out": {
			change: just(replacing(binding("RoleBinding", "runner", "view"), "view", "edit").recreate("false")),
			says:   []string{"roleRef", recreateKey},
		},
		"claim":  {change: just(replacing(claim, "ReadWriteOnce", "ReadWriteMany")), says: []string{storage}},
		"volume": {change: just(replacing(volume, "/a", "/b")), says: []string{storage}},
		"CRD": {
			change: just(replacing(tenantsCRD, "Namespaced", "Cluster")),
			// The scope is immutable only once the CRD is established.
			meanwhile: func(in *install, ns string) { in.env.InstallCRD(in.t, ns+".example.com", "Widget") },
			says:      []string{"spec.scope", storage},
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			ns := in.tenants.Create(t, 1)[0]
			c := test.change(in, ns)
			in.start(c.before).waitHealthy(ns).stop()
			if test.meanwhile != nil {
				test.meanwhile(in, ns)
			}
			before := in.live(ns, c.before)

			p := in.start(c.after)
			for _, text := range test.says {
				p.waitReport(ns, text)
			}
			require.Empty(t, p.deletes())
			p.waitActive(ns).stop()
			assert.Equal(t, content(before), content(in.live(ns, c.before)))
		})
	}
}

func TestServiceThatCouldNotBeMadeAgainStays(t *testing.T) {
	for _, taken := range []string{"clusterIP", "nodePort"} {
		t.Run(taken, func(t *testing.T) {
			in := newInstall(t)
			ns := in.tenants.Create(t, 1)[0]
			in.create(in.home, service("theirs", "type: NodePort"))
			theirs, err := in.env.Admin.CoreV1().Services(in.home).Get(t.Context(), "theirs", metav1.GetOptions{})
			require.NoError(t, err)
			after := service("s", "clusterIP: "+theirs.Spec.ClusterIP)
			if taken == "nodePort" {
				after = service("s", "type: NodePort, clusterIP: "+freeClusterIP())
				after = strings.Replace(after, "port: 80", fmt.Sprintf("port: 80, nodePort: %d", theirs.Spec.Ports[0].NodePort), 1)
			}
			in.start(service("s", "")).waitHealthy(ns).stop()

			p := in.start(recreate("true", after))
			p.waitReport(ns, taken)
			p.stop()
			assert.Empty(t, p.deletes())
		})
	}
}
