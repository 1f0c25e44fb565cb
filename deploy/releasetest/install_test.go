package releasetest

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const shards = 4

// An install is a release's chart, installed by Helm in a namespace of its name. Daemons of
// either version run as its ServiceAccount, and so have its rights and no others.
type install struct {
	*testing.T
	release release
	env     *clustertest.Env
	tenants *clustertest.Tenants
	name    string
	kinds   []kind         // those that the install began with
	config  map[string]any // as the chart wrote it
}

// A kind is a resource with its one manifest.
type kind struct {
	resource schema.GroupVersionResource
	manifest string
}

func newInstall(t *testing.T, from release, name, onLeave string, kinds ...kind) *install {
	env := clustertest.Shared(t)
	in := &install{T: t, release: from, env: env, tenants: env.Tenants(t), name: fmt.Sprint(name, "-", from.number), kinds: kinds}
	in.helm(onLeave, kinds, nil)
	return in
}

// helm installs or upgrades the release's chart.
func (in *install) helm(onLeave string, kinds, retired []kind) {
	in.Helper()
	manifests := func(kinds []kind) []map[string]any {
		objects := make([]map[string]any, len(kinds))
		for i, k := range kinds {
			require.NoError(in, yaml.Unmarshal([]byte(k.manifest), &objects[i]))
		}
		return objects
	}
	retiredKinds := manifests(retired)
	for i, object := range retiredKinds {
		retiredKinds[i] = map[string]any{"apiVersion": object["apiVersion"], "kind": object["kind"]}
	}
	values, err := yaml.Marshal(map[string]any{
		"config": map[string]any{
			"selector": in.tenants.Selector, "shards": shards, "resync": "2s",
			"provision": map[string]any{"onLeave": onLeave, "objects": manifests(kinds)},
		},
		"rbac": map[string]any{"retiredKinds": retiredKinds},
	})
	require.NoError(in, err)
	output(in.T, command(in.T, "helm", "upgrade", "--install", in.name, in.release.path("deploy/helm/tenantry"),
		"--namespace", in.name, "--create-namespace", "--no-hooks", "--values", writeFile(in.T, string(values)),
		"--kubeconfig", in.kubeconfig(in.env.Cluster.AdminConfig())))

	// The config is a Secret if it provisions one.
	var text []byte
	core := in.env.Admin.CoreV1()
	if secret, err := core.Secrets(in.name).Get(in.Context(), "tenantry-"+in.name, metav1.GetOptions{}); err == nil {
		text = secret.Data["tenantry.yaml"]
	} else {
		configMap, err := core.ConfigMaps(in.name).Get(in.Context(), "tenantry-"+in.name, metav1.GetOptions{})
		require.NoError(in, err)
		text = []byte(configMap.Data["tenantry.yaml"])
	}
	in.config = nil
	require.NoError(in, yaml.Unmarshal(text, &in.config))
}

// limitDeletes sets provision.maxDeletes for the daemons that start from now on.
func (in *install) limitDeletes(n int) {
	require.NoError(in, unstructured.SetNestedField(in.config, int64(n), "provision", "maxDeletes"))
}

func (in *install) configFile() string {
	config, err := yaml.Marshal(in.config)
	require.NoError(in, err)
	return writeFile(in.T, string(config))
}

func (in *install) kubeconfig(config *rest.Config) string {
	path := filepath.Join(in.TempDir(), "kubeconfig")
	require.NoError(in, localcluster.WriteKubeconfig(path, config))
	return path
}

// A replica is a daemon whose requests pass through a recording proxy.
type replica struct {
	daemon
	*apirecord.Recorder
}

func (in *install) start(v tree) replica {
	in.Helper()
	return in.startWith(v, "--config", in.configFile())
}

func (in *install) startWith(v tree, configFlag, value string) replica {
	in.Helper()
	account, err := in.env.Cluster.ServiceAccountConfig(in.Context(), in.name, "tenantry-"+in.name)
	require.NoError(in, err)
	server, err := url.Parse(account.Host)
	require.NoError(in, err)
	recorder := &apirecord.Recorder{}
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.FlushInterval, proxy.ErrorLog = -1, log.New(io.Discard, "", 0)
	proxy.Transport, err = rest.TransportFor(recorder.Wrap(account))
	require.NoError(in, err)
	front := httptest.NewServer(proxy)
	in.Cleanup(front.Close)

	return replica{v.run(in.T, in.env, configFlag, value, "--kubeconfig", in.kubeconfig(&rest.Config{Host: front.URL})), recorder}
}

// takeOver starts this tree's daemon, and checks that it finds nothing to change for this many tenants.
func (in *install) takeOver(tenants int) replica {
	in.Helper()
	now := in.start(today)
	in.settle(now, tenants)
	assert.Empty(in, in.writes(now), "writes after taking over")
	assert.LessOrEqual(in, in.recordWrites(now), 2, "writes to the record: this process, and a hold that no longer counts adopted objects")
	return now
}

// stop also checks that the rights of the release's chart were enough.
func (in *install) stop(r replica) {
	in.Helper()
	r.stop(in.T)
	assert.Empty(in, r.Requests(apirecord.Status(http.StatusForbidden)))
}

// writes lists the replica's write requests, but for those to Leases and to the record.
func (in *install) writes(r replica) (writes []string) {
	for _, request := range r.Requests(apirecord.Request.IsWrite) {
		if request.Namespace != in.name {
			writes = append(writes, fmt.Sprint(request.Verb, " ", request.Resource, " ", filepath.Join(request.Namespace, request.Name, request.Subresource)))
		}
	}
	return writes
}

func (in *install) recordWrites(r replica) int {
	return r.Count(apirecord.Request.IsWrite, apirecord.Namespace(in.name), apirecord.Resource("configmaps"))
}

// placement returns the shard of each active, healthy tenant of a replica.
func (in *install) placement(r replica) map[string]int {
	body, _, err := get(r.admin + "/api/v1/tenants")
	require.NoError(in, err)
	var tenants []struct {
		Name, Phase string
		Shard       int
		Degraded    bool
	}
	require.NoError(in, json.Unmarshal(body, &tenants), "%s", body)
	placed := map[string]int{}
	for _, tenant := range tenants {
		if tenant.Phase == "active" && !tenant.Degraded {
			placed[tenant.Name] = tenant.Shard
		}
	}
	return placed
}

// sum adds up the series whose name and labels match a pattern.
func (in *install) sum(r replica, series string) (total int) {
	body, _, err := get(r.public + "/metrics")
	require.NoError(in, err)
	for _, match := range regexp.MustCompile(`(?m)^`+series+`.* (\d+)$`).FindAllSubmatch(body, -1) {
		n, err := strconv.Atoi(string(match[1]))
		require.NoError(in, err)
		total += n
	}
	return total
}

// settle waits until a replica has this many tenants, and has resynced each of them about
// four times more. Whatever it has to write, it has written by then.
func (in *install) settle(r replica, tenants int) {
	in.Helper()
	clustertest.EventuallyEqual(in, tenants, func() int { return len(in.placement(r)) })
	const resyncs = `tenantry_subscriber_duration_seconds_count\{call="resync",subscriber="provision"`
	target := in.sum(r, resyncs) + 4*tenants
	clustertest.Eventually(in, "the tenants are resynced", func() bool { return in.sum(r, resyncs) >= target })
}

// join makes tenants, and waits for their conditions.
func (in *install) join(n int) []string {
	in.Helper()
	names := in.tenants.Create(in, n)
	in.awaitConditions(names...)
	return names
}

func (in *install) awaitConditions(names ...string) {
	in.Helper()
	for _, name := range names {
		clustertest.Eventually(in, name+" has a true condition", func() bool {
			conditions := in.conditions(name)[name]
			return len(conditions) == 1 && conditions[0].Status == corev1.ConditionTrue
		})
	}
}

func (in *install) conditions(names ...string) map[string][]corev1.NamespaceCondition {
	all := map[string][]corev1.NamespaceCondition{}
	for _, name := range names {
		namespace, err := in.env.Admin.CoreV1().Namespaces().Get(in.Context(), name, metav1.GetOptions{})
		require.NoError(in, err)
		all[name] = namespace.Status.Conditions
	}
	return all
}

// awaitObjects waits until these objects of a tenant, and no others, are the install's.
func (in *install) awaitObjects(tenant string, keys ...string) {
	in.Helper()
	clustertest.EventuallyEqual(in, slices.Sorted(slices.Values(keys)), func() []string {
		return slices.Sorted(maps.Keys(in.objects(",tenantry.io/tenant=" + tenant)))
	})
}

// objects returns the install's objects, of all tenants or of those that match more selectors.
func (in *install) objects(selectors string) map[string]*unstructured.Unstructured {
	all := map[string]*unstructured.Unstructured{}
	for _, k := range in.kinds {
		list, err := in.env.Dynamic.Resource(k.resource).List(in.Context(), metav1.ListOptions{LabelSelector: "tenantry.io/owner=" + in.name + selectors})
		require.NoError(in, err)
		for _, object := range list.Items {
			all[k.resource.Resource+" "+filepath.Join(object.GetNamespace(), object.GetName())] = &object
		}
	}
	return all
}

func (in *install) record() map[string]string {
	stored, err := in.env.Admin.CoreV1().ConfigMaps(in.name).Get(in.Context(), in.name+"-provisioned-kinds", metav1.GetOptions{})
	require.NoError(in, err)
	return stored.Data
}
