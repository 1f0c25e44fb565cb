package provision_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

var editSeed = flag.Uint64("edit-seed", 0, "repeats a run of the random edits; 0 picks a seed")

const editedPod = `{metadata: {labels: {app: w}}, spec: {restartPolicy: %s,
	volumes: [{name: conf, configMap: {name: c}}, {name: scratch, emptyDir: {medium: Memory}}],
	containers: [{name: main, image: "app:1", args: [a, b], resources: {limits: {memory: 1Gi}},
		ports: [{name: web, containerPort: 80}, {name: metrics, containerPort: 90}],
		env: [{name: TEXT, value: x}, {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}],
		volumeMounts: [{name: conf, mountPath: /conf}],
		livenessProbe: {httpGet: {path: /live, port: 80}}, readinessProbe: {tcpSocket: {port: 80}}}]}}`

func editedWorkload(kind, more string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: app}, spec: {selector: {matchLabels: {app: w}}, template: %s, %s}}`,
		kind, fmt.Sprintf(editedPod, "Always"), more)
}

// editedObjects spell each value as the server does, so that they can be compared with what it returns.
var editedObjects = []string{
	editedWorkload("Deployment", "replicas: 2, strategy: {type: Recreate}"),
	editedWorkload("StatefulSet", "replicas: 2, updateStrategy: {type: OnDelete}"),
	editedWorkload("DaemonSet", "minReadySeconds: 3"),
	`{apiVersion: batch/v1, kind: CronJob, metadata: {name: app}, spec: {schedule: "1 * * * *", suspend: true,
		jobTemplate: {spec: {template: ` + fmt.Sprintf(editedPod, "Never") + `}}}}`,
	`{apiVersion: v1, kind: Service, metadata: {name: app}, spec: {selector: {app: w},
		ports: [{name: web, port: 80, targetPort: 8080}, {name: metrics, port: 90}]}}`,
	configMap("app", "{a: one, b: two}"),
	login("data: {a: b25l, b: dHdv}"),
	networkPolicy("app", `{podSelector: {matchLabels: {app: w}}, policyTypes: [Ingress], ingress: [{from: [{podSelector: {matchLabels: {app: v}}}]}]}`),
	`{apiVersion: v1, kind: ResourceQuota, metadata: {name: app}, spec: {hard: {pods: "5", requests.memory: 1Gi}}}`,
	`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: app}, spec: {minAvailable: 1, selector: {matchLabels: {app: w}}}}`,
	binding("RoleBinding", "app", "view"),
}

// entryKeys names the field that tells the entries of a list apart. Entries that others add to
// these lists may stay. Any other list is one value.
var entryKeys = map[string]string{"containers": "name", "env": "name", "ports": "name", "volumes": "name", "volumeMounts": "mountPath"}

// otherArms has, for one arm of a one-of, the fields that can take its place.
var otherArms = map[string]string{
	"value":          `{"valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}`,
	"valueFrom":      `{"value": "theirs"}`,
	"fieldRef":       `{"configMapKeyRef": {"name": "c", "key": "k"}}`,
	"httpGet":        `{"exec": {"command": ["ok"]}}`,
	"tcpSocket":      `{"grpc": {"port": 81}}`,
	"configMap":      `{"secret": {"secretName": "s"}}`,
	"emptyDir":       `{"persistentVolumeClaim": {"claimName": "c"}}`,
	"minAvailable":   `{"maxUnavailable": 1}`,
	"strategy":       `{"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}}}`,
	"updateStrategy": `{"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 1}}}`,
}

// A fieldSpot is a field that a manifest sets, and its place in a live object.
type fieldSpot struct {
	path   string
	parent map[string]any
	key    string
}

// A comparison walks a live object along its manifest.
type comparison struct {
	spots  []fieldSpot
	faults []error
}

func compareWithManifest(manifest, live *unstructured.Unstructured) *comparison {
	c := &comparison{}
	c.value(live.GetKind(), "", content(manifest), live.Object)
	return c
}

func (c *comparison) fault(path string, want, got any) {
	c.faults = append(c.faults, fmt.Errorf("%s is %v, want %v", path, got, want))
}

func (c *comparison) value(path, name string, want, got any) {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(want)) {
			if fields[key] == nil {
				c.fault(path+"."+key, want[key], "missing")
				continue
			}
			c.spots = append(c.spots, fieldSpot{path + "." + key, fields, key})
			c.value(path+"."+key, key, want[key], fields[key])
		}
	case []any:
		entries, _ := got.([]any)
		c.list(path, entryKeys[name], want, entries)
	default:
		if fmt.Sprint(want) != fmt.Sprint(got) {
			c.fault(path, want, got)
		}
	}
}

func (c *comparison) list(path, key string, want, got []any) {
	if key == "" && len(want) != len(got) {
		c.fault(path, want, got)
		return
	}
	for i, entry := range want {
		if key == "" {
			c.value(fmt.Sprintf("%s[%d]", path, i), "", entry, got[i])
			continue
		}
		id := entry.(map[string]any)[key]
		at := fmt.Sprintf("%s[%s=%v]", path, key, id)
		same := slices.DeleteFunc(slices.Clone(got), func(other any) bool { return other.(map[string]any)[key] != id })
		if len(same) == 1 {
			c.value(at, "", entry, same[0])
		} else {
			c.fault(at, "one entry", same)
		}
	}
}

// A meddler is another field manager, which edits the objects of one tenant at random.
type meddler struct {
	in     *install
	ns     string
	random *rand.Rand
	uids   map[string]types.UID // by manifest, of the objects that it has not deleted
	done   map[string][]string  // by manifest, the edits that the server has accepted
}

// meddle deletes an object, or makes n edits that the server accepts.
func (m *meddler) meddle(object string, n int) {
	if m.random.IntN(12) == 0 {
		m.in.delete(m.in.locate(m.ns, object))
		delete(m.uids, object)
		m.done[object] = append(m.done[object], "deleted")
		return
	}
	// A small object may run out of fields to edit, so the tries are bounded.
	for tries := 30 * n; n > 0 && tries > 0; tries-- {
		live := m.in.live(m.ns, object)
		edited := live.DeepCopy()
		what := m.mutate(compareWithManifest(m.in.parse(m.ns, object), edited).spots)
		if what == "" {
			continue
		}
		how, stored, err := m.send(object, live, edited)
		if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsConflict(err) {
			continue
		}
		require.NoError(m.in.t, err, "%s by %s", what, how)
		if !assert.ObjectsAreEqual(content(live), content(stored)) {
			m.done[object] = append(m.done[object], what+" by "+how)
			n--
		}
	}
}

// mutate changes one of the spots, and says how. It returns "" if none suits the kind of edit that it drew.
func (m *meddler) mutate(spots []fieldSpot) string {
	verb := []string{"changed", "removed", "swapped", "rekeyed"}[m.random.IntN(4)]
	spots = slices.DeleteFunc(spots, func(s fieldSpot) bool { return !s.suits(verb) })
	if len(spots) == 0 {
		return ""
	}
	s := spots[m.random.IntN(len(spots))]
	switch verb {
	case "removed":
		delete(s.parent, s.key)
	case "swapped":
		var arm map[string]any
		require.NoError(m.in.t, json.Unmarshal([]byte(otherArms[s.key]), &arm))
		delete(s.parent, s.key)
		maps.Copy(s.parent, arm)
	default:
		s.parent[s.key] = m.another(s.parent[s.key])
		return fmt.Sprintf("%s %s to %v", verb, s.path, s.parent[s.key])
	}
	return verb + " " + s.path
}

func (s fieldSpot) suits(verb string) bool {
	switch verb {
	case "swapped":
		return otherArms[s.key] != ""
	case "rekeyed":
		return slices.Contains([]string{"name", "port", "containerPort", "mountPath"}, s.key)
	case "changed":
		_, isMap := s.parent[s.key].(map[string]any)
		return !isMap
	}
	return true
}

func (m *meddler) another(value any) any {
	switch value := value.(type) {
	case bool:
		return !value
	case int64:
		return value + 1 + m.random.Int64N(5)
	case string:
		// The first keeps a name or base64 valid, and the second a quantity or a schedule.
		return []string{"abcd", "1"}[m.random.IntN(2)] + value
	case []any:
		return value[1:]
	}
	return value
}

func (m *meddler) send(object string, live, edited *unstructured.Unstructured) (how string, stored *unstructured.Unstructured, err error) {
	const manager = "meddler"
	gvr, _, name := m.in.locate(m.ns, object)
	ctx, client := m.in.t.Context(), m.in.env.Dynamic.Resource(gvr).Namespace(m.ns)
	switch m.random.IntN(3) {
	case 0:
		stored, err = client.Update(ctx, edited, metav1.UpdateOptions{FieldManager: manager})
		return "update", stored, err
	case 1:
		before, err := live.MarshalJSON()
		require.NoError(m.in.t, err)
		after, err := edited.MarshalJSON()
		require.NoError(m.in.t, err)
		patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(before, after, before)
		require.NoError(m.in.t, err)
		stored, err = client.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: manager})
		return "merge patch", stored, err
	}
	applied := &unstructured.Unstructured{Object: runtime.DeepCopyJSON(content(edited))}
	applied.SetName(name)
	stored, err = client.Apply(ctx, name, applied, metav1.ApplyOptions{FieldManager: manager, Force: true})
	if status := (*apierrors.StatusError)(nil); errors.As(err, &status) && status.Status().Reason == metav1.StatusReasonUnknown {
		// An apply whose list entry lacks its key is answered with a bare 500.
		err = apierrors.NewBadRequest(status.Error())
	}
	return "forced apply", stored, err
}

// differences says how the tenant differs from a new one, and which edits led there.
func (m *meddler) differences() (err error) {
	for _, object := range editedObjects {
		manifest := m.in.parse(m.ns, object)
		faults := []error{fmt.Errorf("%s is missing", manifest.GetKind())}
		if live := m.in.get(m.in.locate(m.ns, object)); live != nil {
			faults = compareWithManifest(manifest, live).faults
		}
		if len(faults) > 0 {
			err = errors.Join(err, fmt.Errorf("%w\n\tin %s, after %q", errors.Join(faults...), m.ns, m.done[object]))
		}
	}
	return err
}

func (m *meddler) waitRepaired(p *process) {
	m.in.t.Helper()
	clustertest.EventuallyNoError(m.in.t, m.differences)
	p.waitHealthy(m.ns)
	for _, object := range editedObjects {
		live := m.in.live(m.ns, object)
		if uid, onlyEdited := m.uids[object]; onlyEdited {
			require.Equal(m.in.t, uid, live.GetUID(), "%s was recreated after %q", live.GetKind(), m.done[object])
		}
		m.uids[object] = live.GetUID()
	}
}

func TestActiveTenantHasWhatANewOneGetsAfterRandomEdits(t *testing.T) {
	in := newInstall(t)
	seed := *editSeed
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("repeat with -edit-seed=%d", seed)
	names := in.tenants.Create(t, 2)
	p := in.start(editedObjects...)
	var meddlers []*meddler
	for i, ns := range names {
		m := &meddler{in: in, ns: ns, random: rand.New(rand.NewPCG(seed, uint64(i))), uids: map[string]types.UID{}, done: map[string][]string{}}
		m.waitRepaired(p)
		meddlers = append(meddlers, m)
	}

	// Edits pile up only while no process runs, so that no repair comes between two and a seed repeats.
	// The rounds are too few for the repairs of one object to be slowed down as a fight.
	for _, stopped := range []bool{false, true} {
		edits := 1
		if stopped {
			p.stop()
			edits = 3
		}
		for _, m := range meddlers {
			for _, object := range editedObjects {
				m.meddle(object, edits)
			}
		}
		if stopped {
			p = in.start(editedObjects...)
		}
		for _, m := range meddlers {
			m.waitRepaired(p)
		}
	}
	for _, object := range editedObjects {
		assert.NotEmpty(t, meddlers[0].done[object], "never edited: %s", object)
	}
}
