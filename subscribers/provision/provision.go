// Package provision keeps a set of objects in every tenant: ServiceAccounts, Roles,
// bindings, quotas, any kind. It repairs drift at once, prunes what leaves the set, and
// cleans up after tenants that leave. It changes an object that it did not create only if
// the manifest says so.
//
// docs/daemon/provisioning.md describes the behaviour.
package provision

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/provisioning/apply"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// Name is the subscriber's name, in snapshots, conditions and metrics.
const Name = "provision"

// Options says what to provision.
type Options struct {
	// Objects are copied into every tenant, with their variables replaced, as their
	// tenantry.io/ annotations direct. A cluster-scoped object needs $(NAMESPACE) in its name.
	Objects []*unstructured.Unstructured
	// KeepOnLeave leaves the objects in place when a namespace stops being a tenant.
	KeepOnLeave bool
	// Namespace holds the record: a ConfigMap with the kinds in use and the deletions that
	// are held. It defaults to the manager's coordination namespace, then the Pod's own,
	// then "default".
	Namespace string
	// ForceSweep allows the deletions that are otherwise held as likely mistakes: of everything
	// because Objects is empty, after a mass departure, and after the record was lost.
	ForceSweep bool
	// MaxDeletes bounds the deletes in one hour, over all replicas. More are held until
	// "tenantry approve". Zero is no limit, and a negative number holds every delete.
	MaxDeletes int
}

// Register subscribes provisioning to mgr, ahead of the caches. mgr needs an explicit
// Options.Name, which identifies the objects as its own from one process to the next.
func Register(mgr *tenantry.Manager, opts Options) error {
	_, err := start(mgr, opts, false)
	return err
}

func configure(mgr *tenantry.Manager, opts Options, selector string, listed []string) (apply.Config, error) {
	o := mgr.Options()
	if !extend.Named(mgr) {
		return apply.Config{}, errors.New("provisioning needs an explicit Options.Name, since installs of one name prune each other's objects")
	}
	if faults := validation.IsDNS1123Label(opts.Namespace); opts.Namespace != "" && len(faults) > 0 {
		return apply.Config{}, fmt.Errorf("provision: Namespace %q: %s", opts.Namespace, faults[0])
	}
	install, err := plan.Compile(o.Name, selector, opts.Objects, opts.KeepOnLeave)
	if err != nil {
		return apply.Config{}, fmt.Errorf("provision: %w", err)
	}
	return apply.Config{
		Install: install, Host: host{mgr, listed}, Server: server{extend.Feeds(mgr), extend.Feeds(mgr).Client}, REST: mgr.RESTConfig(), MaxDeletes: opts.MaxDeletes, Force: opts.ForceSweep, Now: time.Now,
		Namespace: cmp.Or(opts.Namespace, cmp.Or(o.Coordination, &tenantry.Coordination{}).Namespace, client.OwnNamespace()),
		Filter:    func(bool) string { return withoutOthersTenants(mgr) },
	}, nil
}

// withoutOthersTenants names what to leave out, so that a new namespace needs no new filter.
func withoutOthersTenants(mgr *tenantry.Manager) string {
	if !extend.Feeds(mgr).Filters() {
		return ""
	}
	tenants := extend.Discovery(mgr).Names()
	all := len(tenants)
	return extend.Feeds(mgr).Except(slices.DeleteFunc(tenants, func(name string) bool { return mgr.Standing(name).Owned }), all)
}

type host struct {
	*tenantry.Manager
	listed []string
}

func (h host) Options() tenantry.Options {
	o := h.Manager.Options()
	o.Namespaces = h.listed
	return o
}

func (h host) Tenants() int             { return extend.Table(h.Manager).Selected() }
func (h host) Recheck(namespace string) { h.Resync(namespace, Name) }

func (h host) Silence(superseded bool) { extend.Silence(h.Manager, superseded) }

type server struct {
	*feed.Env
	*client.Client
}
