package plan_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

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
		m := newModel(t)
		t.Repeat(m.actions())
		m.converge(t)
	})
}

func newModel(t *rapid.T) *model {
	m := &model{world: newWorld(t, "one", "two"), kinds: anyKinds.Draw(t, "kinds")[:3], variants: map[string]int{}}
	for _, kind := range m.kinds {
		m.drawVariant(t, kind)
	}
	m.file.keep, m.file.maxDeletes = rapid.Bool().Draw(t, "keep"), anyLimit.Draw(t, "limit")
	m.furnish("one")
	m.restart(0).reconcile()
	return m
}

func (m *model) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"":            m.react,
		"edit object": m.editManifest, "drop object": m.dropManifest, "edit options": m.editOptions,
		"label": m.label, "delete namespace": func(t *rapid.T) { m.deleteNamespace(anyTenant.Draw(t, "tenant")) },
		"restart": func(t *rapid.T) { m.restart(anyReplica.Draw(t, "replica")) }, "crash": m.crash, "hand over": m.moveShard,
		"approve": func(*rapid.T) { m.approve() }, "wait": func(t *rapid.T) { m.now = m.now.Add(anyWait.Draw(t, "for")) },
		"meddle": m.meddle, "race": m.race, "deny": m.deny,
		"describe": m.describe, "rotate": func(t *rapid.T) { m.source = rapid.SampledFrom(sources).Draw(t, "source") },
		"furnish": func(t *rapid.T) { m.furnish(anyTenant.Draw(t, "tenant")) },
	}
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

// written returns the file as it has been edited.
func (m *model) written() config {
	m.file.manifests = nil
	for _, kind := range slices.Sorted(maps.Keys(m.variants)) {
		m.file.manifests = append(m.file.manifests, manifestOf(kind, m.variants[kind]))
	}
	m.t.Logf("the file is %+v", m.file)
	return m.file
}

func (m *model) restart(replica int) *process {
	m.t.Logf("replica %d starts", replica)
	return m.start(replica, m.written())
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

// describe changes what the config reads of a Namespace.
func (m *model) describe(t *rapid.T) {
	ns := m.namespaces[anyTenant.Draw(t, "tenant")]
	ns.labels = maps.Clone(rapid.SampledFrom([]map[string]string{{}, {"team": "a"}, {"team": "b"}, {"team": "a", "tier": "large"}}).Draw(t, "labels"))
	ns.annotations = rapid.SampledFrom([]map[string]string{nil, {"note": "007"}, {"note": "$(NAMESPACE)"}}).Draw(t, "annotations")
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
	if at.Kind == manifest.Namespace || at.Name == "default" {
		edits = slices.Concat(slots[at.Kind.Kind].edits, []string{"delete"})
	}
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

// furnish creates what Kubernetes does for a namespace, where it is missing.
func (w *world) furnish(tenant string) {
	for _, text := range []string{
		`{apiVersion: v1, kind: Namespace, metadata: {name: ` + tenant + `}}`,
		`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: ` + tenant + `}, imagePullSecrets: [{name: platform}]}`,
	} {
		obj := parse(text)
		if at := (address{tenant, plan.Key{Kind: obj.GroupVersionKind().GroupKind(), Name: obj.GetName()}}); w.objects[at] == nil {
			must(w.put(at, "kubernetes", obj))
		}
	}
}

// calm ends all trouble, and gives one replica every shard.
func (m *model) calm() {
	m.beforeWrite, m.replicas[1] = nil, nil
	clear(m.denied)
	for _, name := range m.names() {
		m.handOver(name, 0)
	}
}

// converge approves what is held. Then a restart must find nothing to do.
func (m *model) converge(t *rapid.T) {
	m.calm()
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
