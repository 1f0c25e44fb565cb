// Package receipts makes sure of a subscriber's Remove. Before Add, it stores a receipt: a Lease that names
// the subscriber and the tenant. It deletes that after Remove. A receipt whose namespace is no tenant thus
// stands for a Remove that is owed, and whoever takes its shard next makes that call.
package receipts

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/cespare/xxhash/v2"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/leaseform"
	"github.com/tenantry/tenantry/internal/lifecycle"
	"github.com/tenantry/tenantry/internal/namespaces/discovery"
	"github.com/tenantry/tenantry/shard"
)

// The stored form. Later releases must read all of it.
const (
	ownerLabel           = "tenantry.io/receipt"
	subscriberAnnotation = "tenantry.io/subscriber"
	tenantAnnotation     = "tenantry.io/tenant"
	uidAnnotation        = "tenantry.io/tenant-uid"
)

// Config sets up a Keeper. Every field is required.
type Config struct {
	Owner     string        // tells this component's receipts from others'
	Namespace func() string // that holds them
	Feeds     *feed.Env
	Table     *shard.Table
	Parts     *lifecycle.Parts
	Services  *lifecycle.Services
	Discovery *discovery.Discovery
}

// A key names one receipt.
type key struct{ subscriber, tenant string }

// A Keeper has one component's receipts. It does nothing until its first subscriber.
type Keeper struct {
	config    Config
	start     sync.Once
	namespace string
	leases    coordinationclient.LeaseInterface
	answered  chan struct{} // closed once the receipts are loaded, or that has failed
	woken     chan struct{}

	mu          sync.Mutex // guards all below
	stored      map[key]types.UID
	loaded      bool
	trouble     error        // why they are not
	added       map[key]bool // Add has been tried in the present membership
	subscribers map[string]*subscriber
}

// New does no I/O.
func New(config Config) *Keeper {
	return &Keeper{
		config: config, answered: make(chan struct{}), woken: make(chan struct{}, 1),
		stored: map[key]types.UID{}, added: map[key]bool{}, subscribers: map[string]*subscriber{},
	}
}

func (k *Keeper) begin() {
	k.namespace = k.config.Namespace()
	k.leases = coordinationclient.NewForConfigOrDie(k.config.Feeds.Client.RESTConfig()).Leases(k.namespace) // that config is our own
	query := feed.Query{
		Source: "receipts", Resource: leaseform.Resource, Namespace: k.namespace,
		Labels: ownerLabel + "=" + k.config.Owner, Form: feed.Protobuf, Shared: true,
	}
	k.config.Parts.OnTake(func(int) { k.wake() })
	k.config.Services.Go(k.config.Feeds.New(query, sink{k}).Run)
	k.config.Services.Go(k.settleDebts)
}

func (k *Keeper) nameOf(r key) string {
	return k.config.Owner + "-" + strconv.FormatUint(xxhash.Sum64String(r.subscriber), 36) + "-" + r.tenant
}

func (k *Keeper) explain(err error) error {
	return fmt.Errorf("cannot keep the Lease that makes sure of Remove, which takes the rights to get, list, watch, create and delete Leases in namespace %q: %w", k.namespace, err)
}

// find waits for the first load.
func (k *Keeper) find(ctx context.Context, r key) (uid types.UID, found bool, err error) {
	select {
	case <-k.answered:
	case <-ctx.Done():
		return "", false, k.explain(context.Cause(ctx))
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.loaded {
		return "", false, k.explain(k.trouble)
	}
	uid, found = k.stored[r]
	return uid, found, nil
}

// store returns the UID on the receipt, which is another than the given one if an earlier namespace's is still there.
func (k *Keeper) store(ctx context.Context, r key, uid types.UID) (types.UID, error) {
	if known, found, err := k.find(ctx, r); found || err != nil {
		return known, err
	}
	lease, err := k.leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name:        k.nameOf(r),
		Labels:      map[string]string{ownerLabel: k.config.Owner},
		Annotations: map[string]string{subscriberAnnotation: r.subscriber, tenantAnnotation: r.tenant, uidAnnotation: string(uid)},
	}}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		lease, err = k.leases.Get(ctx, k.nameOf(r), metav1.GetOptions{})
	}
	if err != nil {
		return "", k.explain(err)
	}
	_, uid = read(lease)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.stored[r] = uid
	return uid, nil
}

func (k *Keeper) discard(ctx context.Context, r key) error {
	if err := k.leases.Delete(ctx, k.nameOf(r), metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return k.explain(err)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.stored, r)
	return nil
}

func read(l *coordinationv1.Lease) (key, types.UID) {
	return key{l.Annotations[subscriberAnnotation], l.Annotations[tenantAnnotation]}, types.UID(l.Annotations[uidAnnotation])
}

// another reports whether two UIDs are of different namespaces. With a static list alone there are none.
func another(a, b types.UID) bool { return a != "" && b != "" && a != b }
