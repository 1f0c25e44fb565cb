package apply

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

var thorough = flag.Bool("thorough", false, "try every pair of manifests, and not only some")

// TestMain keeps a run with the race detector short, and repeatable. Flags override both.
func TestMain(m *testing.M) {
	must(0, errors.Join(flag.Set("rapid.checks", "15"), flag.Set("rapid.seed", "1")))
	goleak.VerifyTestMain(m)
}

// successors returns the manifests of a slot that are tried after one.
func (s slot) successors(from int) (all []int) {
	for to := range s.manifests {
		if *thorough || to == (from+1)%len(s.manifests) {
			all = append(all, to)
		}
	}
	return all
}

const (
	installName = "tenantry"
	home        = "home"      // the record's namespace
	tick        = time.Second // passes with each reconcile
)

// ready is closed, since a process of the model is ready as soon as it has started.
var ready = make(chan struct{})

func init() { close(ready) }

var epoch = time.Date(2026, time.January, 5, 9, 0, 30, 0, time.UTC)

// tester is a *testing.T or a *rapid.T.
type tester interface {
	require.TestingT
	Logf(format string, args ...any)
}

// A world is a cluster, a clock, and the processes of one install. They run the engine as it
// is shipped, and every request of theirs passes the checks in rules_test.go.
type world struct {
	server
	ledger
	t          tester
	owners     map[string]int    // the replica that has each namespace's shard
	record     *corev1.ConfigMap // all that outlasts a process
	source     map[string]any    // the content of what is copied; nil while it is missing
	steadyFrom time.Time         // the end of the last outage
	away       bool              // the server answers nobody
	unsharded  bool              // there are no Leases, so every process has every tenant
	replicas   [2]*process       // nil while one is down

	// beforeWrite, if set, runs between a plan and its write. An error takes the write's place.
	beforeWrite func(address) error

	mu         sync.Mutex // is held for each request, since a sweep sends several at once
	writes     []string   // the steps that the server has accepted
	violations []string
}

// A config is the file that a process starts with.
type config struct {
	manifests  []string // in YAML, one to a line
	inverted   bool     // the selector picks the namespaces without the label
	keep       bool
	maxDeletes int
	force      bool
}

// A process is an engine, and the lifecycle that calls it.
type process struct {
	*world
	config
	id       string
	replica  int
	install  *plan.Install
	engine   *Engine
	members  map[string]tenantry.Tenant
	leaving  map[string]bool
	lookedAt time.Time
	stalled  bool // it has had no turn while another looked, and so may be taken for gone
	lagging  bool // its watches show nothing new in the next reconcile
}

// newWorld has a labelled namespace of each name.
func newWorld(t tester, names ...string) *world {
	w := &world{server: server{now: epoch, objects: map[address]*object{}, denied: map[string]denial{}}, t: t, owners: map[string]int{}, source: sources[0]}
	for _, name := range names {
		w.createNamespace(name)
		w.setLabelled(name, true)
	}
	return w
}

func namespaceOf(name string) address {
	return address{name, plan.Key{Kind: manifest.Namespace, Name: name}}
}

func (w *world) create(at address, manager string, obj *unstructured.Unstructured) {
	if w.objects[at] == nil {
		w.store(at, w.put(at, manager, obj), true)
	}
}

func (w *world) createNamespace(name string) {
	w.owners[name] += 0
	w.create(namespaceOf(name), "kubernetes", parse(`{apiVersion: v1, kind: Namespace, metadata: {name: `+name+`, labels: {team: a, level: restricted}}}`))
}

// furnish creates what Kubernetes does for a namespace, where it is missing.
func (w *world) furnish(tenant string) {
	w.create(address{tenant, plan.Key{Kind: manifest.ServiceAccount, Name: "default"}}, "kubernetes",
		parse(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: `+tenant+`}, imagePullSecrets: [{name: platform}]}`))
}

// squat creates a foreign object, if the name is free.
func (w *world) squat(at address, marked bool) {
	obj := w.wants(compile(config{manifests: firstOf(at.Kind.Kind)}), at.tenant)[0].Object
	if obj == nil {
		return
	}
	obj.SetName(at.Name)
	obj.SetOwnerReferences(nil)
	if !marked {
		obj.SetLabels(map[string]string{manifest.KeptLabel: installName})
		obj.SetAnnotations(nil)
	}
	w.create(at, "somebody", obj)
}

func (w *world) addressOf(tenant, text string) address {
	return addressOf(tenant, w.wants(compile(config{manifests: []string{text}}), tenant)[0].Key)
}

func (w *world) labelled(name string) bool {
	return w.objects[namespaceOf(name)].GetLabels()["tenant"] != ""
}

func (w *world) setLabelled(name string, labelled bool) {
	w.edit(namespaceOf(name), "metadata: {labels: {tenant: "+map[bool]string{true: "x", false: "null"}[labelled]+"}}")
}

// deleteNamespace does the garbage collector's work too. The name is then taken again, without the label.
func (w *world) deleteNamespace(name string) {
	p, t := w.replicas[w.owners[name]], w.tenant(name)
	watched := p != nil && p.members[name].UID == t.UID && p.catchUp() == nil
	if t.Terminating = true; watched && !p.leaving[name] {
		_ = p.engine.Ensure(context.Background(), t) // the deletion does not wait for it
	}
	for _, at := range w.addresses(name) {
		obj := w.objects[at]
		collected := slices.ContainsFunc(obj.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.UID == t.UID })
		if collected {
			w.checkCollected(at)
		}
		if collected || obj.GetNamespace() != "" || at.Kind == manifest.Namespace {
			delete(w.objects, at)
		}
	}
	w.createNamespace(name)
	if p != nil && p.members[name].UID != "" && p.catchUp() == nil {
		_ = p.remove(name, tenantry.Deleted) // what is left falls to the sweep
	}
}

func (w *world) handOver(name string, replica int) {
	from := w.replicas[w.owners[name]]
	if w.owners[name] == replica || w.unsharded {
		return
	}
	if w.owners[name] = replica; from != nil && from.members[name].UID != "" {
		require.NoError(w.t, from.remove(name, tenantry.Moved))
	}
	if to := w.replicas[replica]; to != nil {
		to.engine.Took(w.tenant(name).Shard)
	}
}

func (w *world) names() []string { return slices.Sorted(maps.Keys(w.owners)) }

// tenant gives each namespace a shard of its own.
func (w *world) tenant(name string) tenantry.Tenant {
	ns := w.objects[namespaceOf(name)]
	return tenantry.Tenant{Name: name, UID: ns.GetUID(), Shard: slices.Index(w.names(), name), Labels: ns.GetLabels(), Annotations: ns.GetAnnotations()}
}

func (w *world) running() []*process {
	return slices.DeleteFunc(slices.Clone(w.replicas[:]), func(p *process) bool { return p == nil })
}

// addresses lists the objects of a tenant in a fixed order.
func (w *world) addresses(tenant string) []address {
	list := slices.DeleteFunc(slices.Collect(maps.Keys(w.objects)), func(at address) bool { return at.tenant != tenant })
	slices.SortFunc(list, func(a, b address) int { return cmp.Compare(a.String(), b.String()) })
	return list
}

// edit is somebody else's merge patch, in YAML. It does nothing if the server refuses it.
func (w *world) edit(at address, patch string) {
	obj, err := w.patch(at, "somebody", must(yaml.YAMLToJSON([]byte(patch))))
	if err == nil {
		err = validate(at, w.objects[at], obj)
	}
	if err == nil {
		w.store(at, obj, true)
	}
	w.t.Logf("somebody patches %s with %s: %v", at, patch, err)
}

func (w *world) stored() *policy.Record {
	if w.record == nil {
		return &policy.Record{}
	}
	return must(policy.ParseRecord(w.record.Data))
}

func (w *world) change(edit func(*policy.Record)) {
	r := w.stored()
	edit(r)
	w.record = w.record.DeepCopy()
	r.Store(w.record.Data)
	w.record.ResourceVersion = w.unique()
}

func (w *world) approve() {
	if len(w.stored().Held) > 0 {
		w.change(func(r *policy.Record) { w.noteApproval(r.Approve(w.now), w.now) })
	}
}

func (w *world) newProcess(replica int, c config) *process {
	return &process{world: w, config: c, id: w.unique(), replica: replica, install: compile(c), members: map[string]tenantry.Tenant{}, leaving: map[string]bool{}}
}

func (p *process) engineConfig() Config {
	return Config{
		ID: p.id, Install: p.install, Host: p, Server: p, Namespace: home, MaxDeletes: p.maxDeletes, Force: p.force, Now: func() time.Time { return p.now },
		REST: &rest.Config{Host: "http://model", Transport: p, QPS: -1, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON}},
	}
}

// stop ends a process in good order.
func (w *world) stop(replica int) {
	if p := w.replicas[replica]; p != nil {
		p.engine.SignOff(context.Background())
		w.replicas[replica] = nil
	}
}

// start replaces a replica with a new process.
func (w *world) start(replica int, c config) *process {
	w.stop(replica)
	p := w.newProcess(replica, c)
	p.engine, w.replicas[replica] = must(New(p.engineConfig())), p
	require.NoError(w.t, p.catchUp(), "a process that is ready and has just started is not superseded")
	return p
}

func compile(c config) *plan.Install {
	var objects []*unstructured.Unstructured
	for text := range strings.Lines(strings.Join(c.manifests, "\n")) {
		objects = append(objects, parse(text))
	}
	return must(plan.Compile(installName, "tenant", objects, c.keep))
}

func parse(text string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	must(0, yaml.Unmarshal([]byte(text), &obj.Object))
	return obj
}

// wants is what a tenant should have.
func (w *world) wants(install *plan.Install, name string) []plan.Want {
	source := plan.Source{Content: w.source}
	if w.source == nil {
		source.Err = fmt.Errorf("there is no source")
	}
	t, key := w.tenant(name), plan.SourceKey{Kind: manifest.Secret}
	key.Name.Namespace, key.Name.Name = "platform", "a"
	return install.Render(plan.Tenant{Name: name, UID: t.UID, Labels: t.Labels, Annotations: t.Annotations}, plan.Catalog{Sources: map[plan.SourceKey]plan.Source{key: source}})
}

func (p *process) selects(name string) bool { return p.labelled(name) != p.inverted }

func (p *process) Selects(_ string, labels map[string]string) bool {
	return (labels["tenant"] != "") != p.inverted
}
func (*process) Ready() <-chan struct{} { return ready }
func (*process) Recheck(string)         {}
func (*process) Silence(bool)           {}

func (p *process) Options() tenantry.Options {
	log := funcr.New(func(_, line string) { p.t.Logf("replica %d: %s", p.replica, line) }, funcr.Options{Verbosity: 1})
	return tenantry.Options{Coordination: map[bool]*tenantry.Coordination{true: {}}[!p.unsharded], Name: installName, Selector: map[bool]string{false: "tenant", true: "!tenant"}[p.inverted], Logger: log}
}

func (p *process) Standing(name string) tenantry.Standing {
	p.mu.Lock()
	defer p.mu.Unlock()
	owner, exists := p.owners[name]
	return tenantry.Standing{Owned: owner == p.replica || p.unsharded, Selected: exists && p.selects(name), Member: p.members[name].UID != ""}
}

func (p *process) Hold(name string) (context.Context, func(), bool) {
	return context.Background(), func() {}, p.Standing(name).Owned
}

func (p *process) Tenants() int {
	return len(slices.DeleteFunc(p.names(), func(name string) bool { return !p.Standing(name).Selected }))
}

// catchUp does what the poll of the record and the watches do.
func (p *process) catchUp() error {
	err := p.engine.record.change(context.Background(), nil)
	p.lookedAt, p.stalled = p.now, false
	for _, other := range p.running() {
		other.stalled = other.stalled || p.now.Sub(other.lookedAt) >= policy.AbandonedAfter && p.now.Sub(p.steadyFrom) >= policy.AbandonedAfter
	}
	p.engine.guard.review()
	kinds, _ := p.engine.Inventory.States()
	if p.lagging = p.lagging && policy.Sweepable(kinds); !p.lagging {
		require.NoError(p.t, p.engine.Inventory.Load(context.Background()))
	}
	return err
}

func (p *process) remove(name string, reason tenantry.Reason) error {
	err := p.engine.Remove(context.Background(), p.members[name], reason)
	if p.leaving[name] = true; err == nil || reason != tenantry.Deselected {
		delete(p.members, name)
		delete(p.leaving, name)
	}
	return err
}

// reconcile calls the engine for each tenant of the process's shards, as the lifecycle would, and then has it sweep.
func (p *process) reconcile() map[string]error {
	ctx, errs := context.Background(), map[string]error{}
	p.now = p.now.Add(tick)
	if p.away {
		require.Error(p.t, p.engine.record.change(ctx, nil))
		return nil
	}
	_ = p.catchUp() // a process that is superseded is called all the same
	for _, name := range p.names() {
		if m := p.members[name]; m.UID != "" && m.UID != p.tenant(name).UID {
			errs[name] = p.remove(name, tenantry.Deleted)
		} else if m.UID != "" && (p.leaving[name] || !p.selects(name)) {
			errs[name] = p.remove(name, tenantry.Deselected)
		}
		if p.Standing(name).Owned && p.selects(name) && !p.leaving[name] {
			p.members[name] = p.tenant(name)
			raced := p.beforeWrite != nil
			if errs[name] = p.engine.Ensure(ctx, p.members[name]); errs[name] == nil && !p.lagging && !raced && p.engine.record.forbids(true) == nil {
				p.checkSettled(name, nil)
			}
		}
	}
	_, err := p.engine.sweep(ctx)
	p.t.Logf("replica %d has reconciled: %v, and swept: %v", p.replica, errs, err)
	p.lagging = false
	require.Empty(p.t, p.violations)
	return errs
}

// pass lets the processes work for a while.
func (w *world) pass(d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); w.now = w.now.Add(pollEvery) {
		for _, p := range w.running() {
			w.noteKept()
			p.reconcile()
		}
	}
}

func kindOf(resource string) schema.GroupVersionKind {
	for kind, slot := range slots {
		if strings.ToLower(kind)+"s" == resource {
			return schema.FromAPIVersionAndKind(slot.apiVersion, kind)
		}
	}
	panic("the world has no " + resource)
}
