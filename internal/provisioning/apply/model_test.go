package apply

import (
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

var (
	anyTenant  = rapid.SampledFrom([]string{"one", "two"})
	anyEdit    = rapid.IntRange(0, 11)
	anyReplica = rapid.IntRange(0, 1)
	anyKinds   = rapid.Permutation(slices.Sorted(maps.Keys(slots)))
	anyLimit   = rapid.SampledFrom([]int{0, 1, 3, 50, -1})
	anyDenial  = rapid.SampledFrom([]denial{byWebhook, byPolicy, undeletable, allowed})
	anyWait    = rapid.SampledFrom([]time.Duration{5 * time.Second, policy.AbandonedAfter, plan.RightsWait, 59 * time.Minute, 61 * time.Minute})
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
		m.leaveAll()
	})
}

func newModel(t *rapid.T) *model {
	m := &model{world: newWorld(t, "one", "two"), kinds: anyKinds.Draw(t, "kinds")[:3], variants: map[string]int{}}
	for _, kind := range m.kinds {
		m.drawVariant(t, kind)
	}
	m.file.keep, m.file.maxDeletes = rapid.Bool().Draw(t, "keep"), anyLimit.Draw(t, "limit")
	m.unsharded = rapid.Bool().Draw(t, "no Leases")
	m.furnish("one")
	for _, kind := range m.kinds {
		if at := m.addressOf("one", manifestOf(kind, 0)); rapid.Bool().Draw(t, "there before") {
			m.squat(at, false)
		}
	}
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
		"outage": m.outage, "stop": func(t *rapid.T) { m.stop(anyReplica.Draw(t, "replica")) },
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
			p.lagging = rapid.IntRange(0, 5).Draw(t, "lag") == 5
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
func (m *model) rollOut() { m.restart(m.owners["one"]) }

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
	name := anyTenant.Draw(t, "tenant")
	m.setLabelled(name, !m.labelled(name))
}

// describe changes what the config reads of a Namespace.
func (m *model) describe(t *rapid.T) {
	labels := rapid.SampledFrom([]string{"team: null, tier: null", "team: a, tier: null", "team: b, tier: null", "team: a, tier: large"}).Draw(t, "labels")
	note := rapid.SampledFrom([]string{"null", `"007"`, `"$(NAMESPACE)"`}).Draw(t, "note")
	m.edit(namespaceOf(anyTenant.Draw(t, "tenant")), "metadata: {labels: {"+labels+"}, annotations: {note: "+note+"}}")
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
			return errors.New("the process has ended")
		}
		return nil
	}
	m.replicas[replica].reconcile()
	m.replicas[replica], m.beforeWrite = nil, nil
}

// outage lasts longer than a process may be silent.
func (m *model) outage(*rapid.T) {
	m.away = true
	m.pass(policy.AbandonedAfter + pollEvery)
	m.away, m.steadyFrom = false, m.now
}

func (m *model) deny(t *rapid.T) {
	m.denied[rapid.SampledFrom(m.kinds).Draw(t, "kind")] = anyDenial.Draw(t, "denial")
}

func (m *model) meddle(t *rapid.T) {
	tenant := anyTenant.Draw(t, "tenant")
	for _, at := range m.addresses(tenant) {
		m.tamper(at, anyEdit.Draw(t, at.String()))
	}
}

// race has somebody get between the next plan and its write.
func (m *model) race(t *rapid.T) {
	choice := anyEdit.Draw(t, "edit")
	m.beforeWrite = func(at address) error {
		m.beforeWrite = nil
		m.tamper(at, choice)
		return nil
	}
}

func (m *model) tamper(at address, choice int) {
	edits := slices.Concat(slots[at.Kind.Kind].edits, []string{"replace", "forge", addFinalizer, "delete", stripLabel, removeFinalizer})
	if at.Kind == manifest.Namespace {
		edits = slots[at.Kind.Kind].edits
	} else if at.Name == "default" {
		edits = slices.Concat(slots[at.Kind.Kind].edits, []string{"delete"})
	}
	switch edit := edits[choice%len(edits)]; edit {
	case "delete":
		m.delete(at)
	case "replace", "forge":
		m.delete(at)
		m.squat(at, edit == "forge")
	default:
		m.edit(at, edit)
	}
}

// calm ends all trouble, and gives one replica every shard.
func (m *model) calm() {
	m.beforeWrite = nil
	m.stop(1)
	clear(m.denied)
	for _, name := range m.names() {
		m.handOver(name, 0)
	}
	if len(m.stored().Processes) > len(m.running()) { // one has crashed
		m.restart(0)
		m.change(func(r *policy.Record) { r.RivalAt = m.now })
		m.pass(policy.AbandonedAfter + 2*pollEvery)
	}
}

// finish lets one process work, approves what it holds, and lets finalizers end.
func (m *model) finish() {
	p := m.restart(0)
	for range 5 {
		m.noteKept()
		p.reconcile()
		m.approve()
		for at, obj := range maps.Clone(m.objects) {
			if obj.GetDeletionTimestamp() != nil {
				m.edit(at, removeFinalizer)
			}
		}
	}
}

// converge ends all trouble. Then a restart must find nothing to do.
func (m *model) converge(t *rapid.T) {
	m.calm()
	m.finish()
	m.writes = nil
	p := m.restart(0)
	errs := p.reconcile()
	require.Empty(t, m.writes, "writes after a restart")
	require.Empty(t, m.stored().Held)
	for _, name := range m.names() {
		p.checkSettled(name, errs[name])
	}
}

// leaveAll has every tenant leave. What was there before must then be there again.
func (m *model) leaveAll() {
	for _, name := range m.names() {
		m.setLabelled(name, m.file.inverted)
	}
	m.finish()
	for at, obj := range m.objects {
		m.checkUndone(at, obj)
	}
}
