package plan_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

const installName = "tenantry"

var epoch = time.Date(2026, time.January, 5, 9, 0, 30, 0, time.UTC)

// tester is a *testing.T or a *rapid.T.
type tester interface {
	require.TestingT
	Logf(format string, args ...any)
}

// A world is a cluster and the processes of one install, which drive the planner as the
// provision subscriber does. Every write of theirs passes the checks in rules_test.go.
type world struct {
	server
	ledger
	t          tester
	namespaces map[string]*namespace
	record     map[string]string // all that outlasts a process
	source     map[string]any    // the content of what is copied; nil while it is missing
	replicas   [2]*process       // nil while one is down

	// beforeWrite, if set, runs between a plan and its step. An error takes the step's place.
	beforeWrite func(address) error
	writes      []string // that the server has accepted
}

type namespace struct {
	uid      types.UID
	labelled bool
	replica  int // that owns its shard

	labels, annotations map[string]string // that the config may read
}

// A config is the file that a process starts with.
type config struct {
	manifests  []string // in YAML, one to a line
	inverted   bool     // the selector picks the namespaces without the label
	keep       bool
	maxDeletes int
	force      bool
}

// A process holds what a restart loses.
type process struct {
	*world
	config
	replica int
	install *plan.Install
	gate    plan.Gate
	claim   plan.Claim
	members map[string]*member
	settled map[address]*plan.Live
}

// A member is a namespace that a process has planned for.
type member struct {
	known   map[plan.Key]types.UID
	since   time.Time
	leaving bool
	unseen  bool
}

// newWorld has a labelled namespace of each name.
func newWorld(t tester, names ...string) *world {
	w := &world{
		server: server{now: epoch, objects: map[address]*object{}, denied: map[string]denial{}},
		ledger: ledger{kept: map[types.UID]bool{}, promised: map[types.UID]bool{}, condemned: map[types.UID]bool{}},
		t:      t, namespaces: map[string]*namespace{}, record: emptyRecord(), source: sources[0],
	}
	for _, name := range names {
		w.createNamespace(name).labelled = true
	}
	return w
}

func emptyRecord() map[string]string {
	data := map[string]string{}
	new(plan.Record).Store(data)
	return data
}

func (w *world) createNamespace(name string) *namespace {
	w.namespaces[name] = &namespace{uid: types.UID("uid-" + w.unique()), labels: map[string]string{"team": "a"}, annotations: map[string]string{}}
	return w.namespaces[name]
}

// deleteNamespace does the garbage collector's work too. The name is then taken again, without the label.
func (w *world) deleteNamespace(name string) {
	ns := w.namespaces[name]
	p := w.replicas[ns.replica]
	watched := p != nil && p.selects(name) && p.sync(nil) == nil
	if watched {
		p.settle(name, plan.Terminating)
	}
	for _, at := range w.addresses(name) {
		obj := w.objects[at]
		collected := slices.ContainsFunc(obj.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.UID == ns.uid })
		if collected {
			w.checkCollected(at)
		}
		if collected || obj.GetNamespace() != "" || at.Kind == manifest.Namespace {
			delete(w.objects, at)
		}
	}
	if watched {
		p.settle(name, plan.Gone)
	}
	w.handOver(name, ns.replica)
	w.createNamespace(name).replica = ns.replica
}

func (w *world) handOver(name string, replica int) {
	w.namespaces[name].replica = replica
	for _, p := range w.running() {
		delete(p.members, name)
	}
}

func (w *world) names() []string { return slices.Sorted(maps.Keys(w.namespaces)) }

func (w *world) running() []*process {
	return slices.DeleteFunc(slices.Clone(w.replicas[:]), func(p *process) bool { return p == nil })
}

// addresses lists the objects of a tenant in a fixed order.
func (w *world) addresses(tenant string) (list []address) {
	for at := range w.objects {
		if at.tenant == tenant {
			list = append(list, at)
		}
	}
	slices.SortFunc(list, func(a, b address) int {
		return cmp.Or(cmp.Compare(a.Kind.Kind, b.Kind.Kind), cmp.Compare(a.Name, b.Name))
	})
	return list
}

// edit is somebody else's merge patch, in YAML. It does nothing if the server refuses it.
func (w *world) edit(at address, patch string) {
	_, err := w.patch(at, "somebody", must(yaml.YAMLToJSON([]byte(patch))))
	w.t.Logf("somebody patches %s with %s: %v", at, patch, err)
}

func (w *world) stored() *plan.Record { return must(plan.ParseRecord(w.record)) }

func (w *world) approve() {
	r := w.stored()
	w.noteApproval(r.Approve(w.now), w.now)
	r.Store(w.record)
}

func (w *world) newProcess(replica int, c config) *process {
	p := &process{world: w, config: c, replica: replica, install: compile(c), members: map[string]*member{}, settled: map[address]*plan.Live{}}
	p.gate = plan.Gate{Config: p.install.Config("", []string{fmt.Sprint(c.inverted)}, c.maxDeletes), Empty: len(c.manifests) == 0, Force: c.force}
	return p
}

// start replaces a replica with a new process.
func (w *world) start(replica int, c config) *process {
	p := w.newProcess(replica, c)
	w.replicas[replica] = p
	require.NoError(w.t, p.sync(nil), "the process that started last is the newest")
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

func (p *process) selects(name string) bool { return p.namespaces[name].labelled != p.inverted }

func (p *process) wants(name string) []plan.Want {
	ns := p.namespaces[name]
	return p.install.Render(plan.Tenant{Name: name, UID: ns.uid, Labels: ns.labels, Annotations: ns.annotations}, p.world)
}

func (w *world) Namespaced(kind schema.GroupKind) bool { return !manifest.ClusterScoped(kind) }

func (w *world) Source(schema.GroupKind, types.NamespacedName) (map[string]any, error) {
	if w.source == nil {
		return nil, errors.New("the source does not exist")
	}
	return w.source, nil
}

// sync reads the record, lets edit change it unless a newer config has taken over, and stores it.
func (p *process) sync(edit func(*plan.Record)) error {
	r, config := p.stored(), p.gate.Config
	defer r.Store(p.record)
	surveys := p.claim.Wins(r, config, p.now) && !p.keep && (r.Config.Tenants != config.Tenants || r.Keeping)
	if p.claim = p.claim.Next(r, config, p.now); p.claim.Superseded {
		return plan.ErrStop
	}
	if surveys {
		p.gate.Survey(r, p.census())
	}
	if edit != nil {
		edit(r)
	}
	return nil
}

func watched(live *plan.Live) bool { return live.Ours && live.Labelled }

// pending reports whether a watch shows something of the object that takes a step once it is not wanted.
func (o *object) pending() bool {
	return watched(o.live) && o.live.Pending() || watched(o.patched) && o.patched.Pending()
}

func (w *world) hasPending(name string) bool {
	return slices.ContainsFunc(w.addresses(name), func(at address) bool { return w.objects[at].pending() })
}

func (p *process) census() plan.Census {
	counts := map[string]int{}
	for at, obj := range p.objects {
		if obj.pending() && !manifest.HoldsData(at.Kind) {
			counts[at.tenant]++
		}
	}
	c := plan.Census{Strays: maps.Clone(counts)}
	maps.DeleteFunc(c.Strays, func(name string, _ int) bool { return p.selects(name) })
	c.Tenants = len(counts) - len(c.Strays)
	return c
}

// reconcile settles the tenants of the process's shards, and then sweeps its strays.
func (p *process) reconcile() map[string]plan.Outcome {
	outcomes := map[string]plan.Outcome{}
	if p.sync(nil) != nil {
		return outcomes
	}
	var strays []string
	r := p.stored()
	surveys := r.Keeping
	for _, name := range p.names() {
		m, listed := p.members[name], r.Held[name].Count+r.Approved[name] > 0
		switch {
		case p.namespaces[name].replica != p.replica:
		case p.selects(name):
			outcomes[name] = p.settle(name, plan.Staying)
		case p.hasPending(name) || listed || m != nil && !m.leaving:
			strays = append(strays, name)
			surveys = surveys || m == nil && !listed
		default:
			delete(p.members, name)
		}
	}
	if surveys && !p.keep {
		require.NoError(p.t, p.sync(func(r *plan.Record) { p.gate.Survey(r, p.census()) }))
	}
	for _, name := range strays {
		outcomes[name] = p.settle(name, plan.Left)
	}
	return outcomes
}

// input is what the process knows of a namespace, which is enough for plan.Make.
func (p *process) input(name string, situation plan.Situation) *plan.Input {
	m, leaving := p.members[name], situation == plan.Left || situation == plan.Gone
	if m == nil || m.leaving && !leaving {
		m = &member{known: map[plan.Key]types.UID{}, since: p.now, leaving: leaving, unseen: leaving}
		p.members[name] = m
	} else if leaving && !m.leaving {
		m.leaving, m.since = true, p.now
	}
	in := &plan.Input{
		Install: p.install, Tenant: name, Situation: situation, Keep: m.unseen && p.stored().Keeping,
		Want: p.wants(name), Have: map[plan.Key]*plan.Live{}, Known: m.known, Since: m.since, Now: p.now,
	}
	if m.unseen {
		in.Want = p.install.Render(plan.Tenant{Name: name}, p.world) // a sweep does not read the Namespace
	}
	for _, at := range p.addresses(name) {
		for _, live := range []*plan.Live{p.objects[at].live, p.objects[at].patched} {
			if settled := p.settled[address{name, live.Key}]; settled != nil && settled.ResourceVersion == live.ResourceVersion {
				live = settled
			}
			if watched(live) {
				in.Have[live.Key] = live
			}
		}
	}
	return in
}

func wantOf(wants []plan.Want, key plan.Key) *plan.Want {
	if i := slices.IndexFunc(wants, func(want plan.Want) bool { return want.Key == key }); i >= 0 {
		return &wants[i]
	}
	return nil
}

func (p *process) settle(name string, situation plan.Situation) plan.Outcome {
	in := p.input(name, situation)
	outcome := plan.Settle(context.Background(), in, &cluster{p, in})
	for _, want := range outcome.Settled {
		p.settled[address{name, want.Key}] = in.Have[want.Key].Settled(want.Fingerprint)
	}
	in.Remember()
	return outcome
}

// A cluster is the plan.Cluster of one call of Settle.
type cluster struct {
	*process
	in *plan.Input
}

func (c *cluster) Read(_ context.Context, key plan.Key) (*plan.Live, error) {
	return c.objects[addressOf(c.in.Tenant, key)].as(key), nil
}

func (c *cluster) Rehearse(_ context.Context, step plan.Step) error {
	at := addressOf(c.in.Tenant, step.Key)
	return validate(at, c.objects[at], c.applied(at, managerOf(step.Key), step.Object))
}

func (c *cluster) Try(_ context.Context, step plan.Step) (err error) {
	for _, obj := range step.Trials() {
		err = errors.Join(err, validate(address{c.in.Tenant, step.Key}, nil, withDefaults(obj.DeepCopy())))
	}
	return err
}

func (c *cluster) Admit(_ context.Context, ready []plan.Step, later int) ([]plan.Step, plan.Hold, error) {
	var granted int
	var hold plan.Hold
	request := plan.Request{Namespace: c.in.Tenant, Ready: len(ready), Later: later, Unseen: c.members[c.in.Tenant].unseen}
	err := c.sync(func(r *plan.Record) { granted, hold = c.gate.Admit(r, request, c.now) })
	return ready[:granted], hold, err
}

func (c *cluster) Do(_ context.Context, step plan.Step) (*plan.Live, error) {
	at := addressOf(c.in.Tenant, step.Key)
	if c.beforeWrite != nil {
		if err := c.beforeWrite(at); err != nil {
			return nil, err
		}
	}
	old := c.objects[at]
	if old == nil && step.Op != plan.Create && step.Op != plan.Update {
		return nil, nil
	}
	_, err := c.send(at, step)
	c.t.Logf("replica %d: %s %s, since %s: %v", c.replica, step.Op, at, step.Reason, err)
	if err != nil {
		return nil, err
	}
	c.writes = append(c.writes, fmt.Sprint(step.Op, " ", at))
	c.checkWrite(at, step, old)
	return c.objects[at].as(step.Key), nil
}

func (c *cluster) send(at address, step plan.Step) (live *plan.Live, err error) {
	switch step.Op {
	case plan.Create, plan.Update:
		base := step.Live
		if step.Seize != nil {
			meta := metav1.ObjectMeta{UID: base.UID, ResourceVersion: base.ResourceVersion, ManagedFields: step.Seize}
			if base, err = c.patch(at, installName, must(json.Marshal(map[string]any{"metadata": meta}))); err != nil {
				return nil, err
			}
		}
		return c.apply(at, managerOf(step.Key), base, step.Object)
	case plan.Release:
		if step.Object == nil {
			return c.patch(at, managerOf(step.Key), step.MergePatch)
		}
		step.Object.SetAPIVersion(c.objects[at].GetAPIVersion())
		return c.apply(at, managerOf(step.Key), step.Live, step.Object)
	case plan.Delete, plan.Recreate:
		if err := c.precondition(at, step.Live); err != nil {
			return nil, err
		}
		if c.denied[at.Kind.Kind] == undeletable {
			return nil, apierrors.NewForbidden(resourceOf(at), at.Name, errors.New("it is protected"))
		}
		return c.delete(at), nil
	}
	panic("the world does not know the op " + step.Op)
}
