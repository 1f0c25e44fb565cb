package plan_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

const (
	addFinalizer    = `metadata: {finalizers: [example.com/cleanup]}`
	removeFinalizer = `metadata: {finalizers: null}`
	stripLabel      = `metadata: {labels: {tenantry.io/owner: null}}`
	addKey          = `data: {theirs: eA==}`
	mayRecreate     = `, annotations: {tenantry.io/recreate: "true"}`
	mayNotRecreate  = `, annotations: {tenantry.io/recreate: "false"}`
)

// A slot is one place in a config: the manifests that may stand there, and the merge
// patches with which others edit the object. A new annotation needs one more manifest.
type slot struct {
	apiVersion string
	manifests  []string // each begins inside metadata, with the name
	edits      []string
}

var slots = map[string]slot{
	"ConfigMap": {"v1",
		[]string{`a}, data: {x: "1", z: "2"}`, `a}, data: {x: "2"}`, `b}, data: {x: "1"}`},
		[]string{addKey, `data: {x: edited}`, `data: {x: null}`}},
	"Secret": {"v1",
		[]string{`a}, stringData: {x: "1"}`, `a}, type: example.com/b`, `a` + mayRecreate + `}, type: example.com/c`, `a}, type: kubernetes.io/tls`},
		[]string{addKey}},
	"ServiceAccount": {"v1",
		[]string{`a}, imagePullSecrets: [{name: one}]`, `a}, imagePullSecrets: [{name: two}]`, `a}`},
		[]string{`imagePullSecrets: [{name: platform}]`, `imagePullSecrets: null`}},
	"Service": {"v1",
		[]string{`a}, spec: {selector: {app: a}, ports: [{port: 80}]}`, `a}, spec: {selector: {app: b}, ports: [{port: 81}]}`},
		[]string{`spec: {selector: {more: x}}`, `spec: {ports: null}`}},
	"ResourceQuota": {"v1",
		[]string{`a}, spec: {hard: {cpu: "0.5"}}`, `a}, spec: {hard: {cpu: 2, memory: 1024Mi}}`},
		[]string{`spec: {hard: {cpu: "100"}}`}},
	"PersistentVolumeClaim": {"v1",
		[]string{`a}, spec: {storageClassName: fast}`, `a}, spec: {storageClassName: slow}`, `b}, spec: {storageClassName: fast}`},
		nil},
	"PersistentVolume": {"v1",
		[]string{`a-$(NAMESPACE)}, spec: {capacity: {storage: 1Gi}}`, `b-$(NAMESPACE)}, spec: {capacity: {storage: 2Gi}}`},
		nil},
	"NetworkPolicy": {"networking.k8s.io/v1",
		[]string{`a}, spec: {podSelector: {}}`, `b}, spec: {podSelector: {}}`, `a}, spec: {podSelector: {}, ingress: [{from: [{podSelector: {}}]}]}`},
		[]string{
			`spec: {ingress: [{}]}`, `spec: {podSelector: {matchLabels: {app: none}}}`, `spec: {policyTypes: [Egress]}`,
			`spec: {ingress: [{from: [{podSelector: {}, namespaceSelector: {}}]}]}`,
		}},
	"RoleBinding": {"rbac.authorization.k8s.io/v1",
		[]string{
			`a}, roleRef: {kind: ClusterRole, name: view}`, `a}, roleRef: {kind: ClusterRole, name: edit}, subjects: [{kind: Group, name: dev}]`,
			`a` + mayNotRecreate + `}, roleRef: {kind: ClusterRole, name: admin}`, `b}, roleRef: {kind: ClusterRole, name: view}`,
		},
		[]string{`subjects: [{kind: User, name: guest}]`}},
	"ClusterRole": {"rbac.authorization.k8s.io/v1",
		[]string{`a-$(NAMESPACE)}, rules: [{verbs: [get]}]`, `a-$(NAMESPACE)}`, `b-$(NAMESPACE)}`},
		[]string{`rules: [{verbs: ["*"]}]`}},
	"Deployment": {"apps/v1",
		[]string{
			`a}, spec: {replicas: 1, selector: {matchLabels: {app: a}}}`, `a}, spec: {selector: {matchLabels: {app: b}}}`,
			`a}, spec: {selector: {matchLabels: {app: a}}, strategy: {type: Recreate}}`,
		},
		[]string{`spec: {replicas: 5}`}},
	"StatefulSet": {"apps/v1",
		[]string{statefulSet("", "Delete", "1Gi"), statefulSet("", "Delete", "2Gi"), statefulSet("", "Retain", "1Gi"), statefulSet(mayRecreate, "Retain", "3Gi")},
		[]string{`spec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}}`}},
	"Database": {"example.com/v1",
		[]string{`a}, spec: {engine: postgres, size: 1}`, `a}, spec: {engine: mysql}`, `a` + mayRecreate + `}, spec: {engine: sqlite}`},
		[]string{`spec: {size: 9}`, `spec: {note: theirs}`}},
}

func statefulSet(annotations, whenDeleted, size string) string {
	return fmt.Sprintf(`a%s}, spec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: %s}, volumeClaimTemplates: [{spec: {resources: {requests: {storage: %s}}}}]}`,
		annotations, whenDeleted, size)
}

func manifestOf(kind string, variant int) string {
	return fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: %s}`, slots[kind].apiVersion, kind, slots[kind].manifests[variant])
}

var (
	anyTenant  = rapid.SampledFrom([]string{"one", "two"})
	anyReplica = rapid.IntRange(0, 1)
	anyKinds   = rapid.Permutation(slices.Sorted(maps.Keys(slots)))
	anyLimit   = rapid.SampledFrom([]int{0, 1, 3, 50, -1})
	anyDenial  = rapid.SampledFrom([]denial{byWebhook, byPolicy, undeletable, allowed})
	anyWait    = rapid.SampledFrom([]time.Duration{5 * time.Second, plan.AbandonedAfter, plan.RightsWait, 59 * time.Minute, 61 * time.Minute})
)

// model is the people around a world. One run keeps to a few kinds, so that its events meet.
type model struct {
	*world
	kinds    []string
	variants map[string]int // of the kinds that the file lists
	file     config
}

func TestProvisioningKeepsItsGuaranteesInAnyOrderOfEvents(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m := &model{world: newWorld(t, "one", "two"), kinds: anyKinds.Draw(t, "kinds")[:3], variants: map[string]int{}}
		for _, kind := range m.kinds {
			m.drawVariant(t, kind)
		}
		m.file.keep, m.file.maxDeletes = rapid.Bool().Draw(t, "keep"), anyLimit.Draw(t, "limit")
		m.restart(0).reconcile()
		t.Repeat(map[string]func(*rapid.T){
			"":            m.react,
			"edit object": m.editManifest, "drop object": m.dropManifest, "edit options": m.editOptions,
			"label": m.label, "delete namespace": func(t *rapid.T) { m.deleteNamespace(anyTenant.Draw(t, "tenant")) },
			"restart": func(t *rapid.T) { m.restart(anyReplica.Draw(t, "replica")) }, "crash": m.crash, "hand over": m.moveShard,
			"approve": func(*rapid.T) { m.approve() }, "wait": func(t *rapid.T) { m.now = m.now.Add(anyWait.Draw(t, "for")) },
			"meddle": m.meddle, "race": m.race, "deny": m.deny,
		})
		m.converge(t)
	})
}

// react lets the processes work, though not always, so that events pile up.
func (m *model) react(t *rapid.T) {
	m.noteKept()
	if rapid.IntRange(0, 3).Draw(t, "busy") < 3 {
		for _, p := range m.running() {
			p.reconcile()
			m.noteKept()
		}
	}
}

func (m *model) drawVariant(t *rapid.T, kind string) {
	m.variants[kind] = rapid.IntRange(0, len(slots[kind].manifests)-1).Draw(t, kind)
}

func (m *model) restart(replica int) *process {
	m.file.manifests = nil
	for _, kind := range slices.Sorted(maps.Keys(m.variants)) {
		m.file.manifests = append(m.file.manifests, manifestOf(kind, m.variants[kind]))
	}
	m.t.Logf("replica %d starts with %+v", replica, m.file)
	return m.start(replica, m.file)
}

// rollOut starts the edited file on the replica that has the first tenant. The other may go on with an older one.
func (m *model) rollOut() { m.restart(m.namespaces["one"].replica) }

func (m *model) editManifest(t *rapid.T) {
	for _, kind := range m.kinds {
		m.drawVariant(t, kind)
	}
	m.rollOut()
}

func (m *model) dropManifest(t *rapid.T) {
	for _, kind := range m.kinds[rapid.IntRange(0, len(m.kinds)-1).Draw(t, "cut at"):] {
		delete(m.variants, kind)
	}
	m.rollOut()
}

func (m *model) editOptions(t *rapid.T) {
	switch rapid.SampledFrom([]string{"keep", "limit", "selector", "force"}).Draw(t, "option") {
	case "keep":
		m.file.keep = !m.file.keep
	case "limit":
		m.file.maxDeletes = anyLimit.Draw(t, "limit")
	case "selector":
		m.file.inverted = !m.file.inverted
	case "force":
		m.file.force = !m.file.force
	}
	m.rollOut()
}

func (m *model) label(t *rapid.T) {
	ns := m.namespaces[anyTenant.Draw(t, "tenant")]
	ns.labelled = !ns.labelled
}

func (m *model) moveShard(t *rapid.T) {
	replica := anyReplica.Draw(t, "to")
	if m.replicas[replica] == nil {
		m.restart(replica)
	}
	m.handOver(anyTenant.Draw(t, "tenant"), replica)
}

// crash ends a process in the middle of its work.
func (m *model) crash(t *rapid.T) {
	replica, writes := anyReplica.Draw(t, "replica"), rapid.IntRange(0, 2).Draw(t, "after writes")
	if m.replicas[replica] == nil {
		t.Skip("it is down")
	}
	m.beforeWrite = func(address) error {
		if writes--; writes < 0 {
			return plan.ErrStop
		}
		return nil
	}
	m.replicas[replica].reconcile()
	m.replicas[replica], m.beforeWrite = nil, nil
}

func (m *model) deny(t *rapid.T) {
	m.denied[rapid.SampledFrom(m.kinds).Draw(t, "kind")] = anyDenial.Draw(t, "denial")
}

func (m *model) meddle(t *rapid.T) {
	tenant := anyTenant.Draw(t, "tenant")
	if len(m.addresses(tenant)) == 0 {
		t.Skip("it has no objects")
	}
	for _, at := range m.addresses(tenant) {
		m.tamper(t, at)
	}
}

// race has somebody get between the next plan and its write.
func (m *model) race(t *rapid.T) {
	m.beforeWrite = func(at address) error {
		m.beforeWrite = nil
		m.tamper(t, at)
		return nil
	}
}

func (m *model) tamper(t *rapid.T, at address) {
	edits := slices.Concat(slots[at.Kind.Kind].edits, []string{"replace", addFinalizer, "delete", stripLabel, removeFinalizer})
	switch edit := rapid.SampledFrom(edits).Draw(t, at.String()); edit {
	case "delete":
		m.delete(at)
	case "replace":
		m.delete(at)
		m.squat(at, rapid.Bool().Draw(t, "with our marks"))
	default:
		m.edit(at, edit)
	}
}

// squat creates a foreign object, if the name is free.
func (w *world) squat(at address, marked bool) {
	p := &process{world: w, install: compile(config{manifests: []string{manifestOf(at.Kind.Kind, 0)}})}
	obj := p.wants(at.tenant)[0].Object
	obj.SetName(at.Name)
	obj.SetOwnerReferences(nil)
	if !marked {
		obj.SetLabels(map[string]string{manifest.KeptLabel: installName})
		obj.SetAnnotations(nil)
	}
	if w.objects[at] == nil {
		must(w.put(at, "somebody", obj))
	}
}

// converge ends all trouble, and approves what is held. Then a restart must find nothing to do.
func (m *model) converge(t *rapid.T) {
	m.beforeWrite, m.replicas[1] = nil, nil
	clear(m.denied)
	for _, name := range m.names() {
		m.handOver(name, 0)
	}
	p := m.restart(0)
	for range 4 {
		m.noteKept()
		p.reconcile()
		m.approve()
		for _, name := range m.names() {
			for _, at := range m.addresses(name) {
				if m.objects[at].GetDeletionTimestamp() != nil {
					m.edit(at, removeFinalizer)
				}
			}
		}
	}
	m.writes, p = nil, m.restart(0)
	outcomes := p.reconcile()
	require.Empty(t, m.writes, "writes after a restart")
	require.Empty(t, m.stored().Held)
	for _, name := range m.names() {
		p.checkSettled(name, outcomes[name])
	}
}
