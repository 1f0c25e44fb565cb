package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/inspect"
	"github.com/tenantry/tenantry/internal/kube/leaseform"
	"github.com/tenantry/tenantry/internal/namespaces/discovery"
	"github.com/tenantry/tenantry/subscribers/provision"
)

const conditionWriters = 8

// Uninstall removes all that the config's component has stored, unless it still runs. The
// removal is nil if it never began, and otherwise says what was done, also beside an error.
func Uninstall(ctx context.Context, opts Options, deleteObjects bool) (*inspect.Removal, error) {
	if err := Reach(ctx, opts.REST); err != nil {
		return nil, err
	}
	client, disconnect, err := Connect(opts.REST)
	if err != nil {
		return nil, err
	}
	defer disconnect()
	u := uninstaller{client, opts.Config, cmp.Or(opts.Config.Name, discovery.DefaultName)}
	leases, err := u.idleLeases(ctx)
	if err != nil {
		return nil, err
	}
	report := &provision.Report{}
	if opts.Config.Name != "" {
		report, err = provision.Uninstall(ctx, opts.REST, opts.manager(), opts.provision(), deleteObjects)
	}
	if report == nil {
		return nil, err
	}
	removal := &inspect.Removal{Component: u.name, Objects: inspect.DiffOf(report, opts.Config), Record: report.DeletedRecord}
	if err == nil {
		removal.Conditions, err = u.removeConditions(ctx)
	}
	if err == nil {
		removal.Leases, err = u.deleteLeases(ctx, leases)
	}
	if err == nil && len(report.Problems) > 0 {
		err = errors.New("some objects still have our marks, so the record stays")
	}
	if err != nil {
		return removal, fmt.Errorf("%w; run this again to go on", err)
	}
	return removal, nil
}

type uninstaller struct {
	client kubernetes.Interface
	config *config.Config
	name   string
}

// idleLeases returns the component's Leases, and fails if a replica still renews one.
// A config without coordination may once have had it, so it looks beside the record if it may.
func (u uninstaller) idleLeases(ctx context.Context) ([]coordinationv1.Lease, error) {
	namespace := cmp.Or(cmp.Or(u.config.Coordination, &config.Coordination{}).Namespace, u.config.Provision.Namespace)
	list, err := u.client.CoordinationV1().Leases(namespace).List(ctx, metav1.ListOptions{LabelSelector: leaseform.ComponentLabel + "=" + u.name})
	if apierrors.IsForbidden(err) && u.config.Coordination == nil {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot list the Leases in %s: %w", namespace, err)
	}
	for _, c := range (inspect.Stored{Leases: list.Items, At: time.Now()}).Status().Components {
		if i := slices.IndexFunc(c.Replicas, func(r inspect.Replica) bool { return r.Live }); i >= 0 {
			return nil, fmt.Errorf("replica %q of %s still runs, and would put everything back; stop it first, and if it was killed, wait for its Lease in %s to expire",
				c.Replicas[i].Identity, u.name, namespace)
		}
	}
	return list.Items, nil
}

func (u uninstaller) deleteLeases(ctx context.Context, leases []coordinationv1.Lease) (deleted int, err error) {
	for _, l := range leases {
		unchanged := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &l.UID, ResourceVersion: &l.ResourceVersion}}
		switch err := u.client.CoordinationV1().Leases(l.Namespace).Delete(ctx, l.Name, unchanged); {
		case err == nil:
			deleted++
		case apierrors.IsConflict(err):
			return deleted, fmt.Errorf("the Lease %s/%s has changed meanwhile, so a replica runs and must be stopped", l.Namespace, l.Name)
		case !apierrors.IsNotFound(err):
			return deleted, fmt.Errorf("cannot delete the Lease %s/%s: %w", l.Namespace, l.Name, err)
		}
	}
	return deleted, nil
}

// removeConditions looks at every Namespace, since one that has left unseen still has its condition.
func (u uninstaller) removeConditions(ctx context.Context) (int, error) {
	namespaces, err := inspect.Reader{Client: u.client}.Namespaces(ctx)
	if apierrors.IsForbidden(err) && u.config.Selector == "" {
		return 0, nil // a static list keeps none
	} else if err != nil {
		return 0, err
	}
	ours := corev1.NamespaceConditionType(discovery.ConditionPrefix + u.name)
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":%q,"$patch":"delete"}]}}`, ours)
	var removed atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(conditionWriters)
	for _, ns := range namespaces {
		if !slices.ContainsFunc(ns.Status.Conditions, func(c corev1.NamespaceCondition) bool { return c.Type == ours }) {
			continue
		}
		group.Go(func() error {
			_, err := u.client.CoreV1().Namespaces().Patch(ctx, ns.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: u.name}, "status")
			if err == nil {
				removed.Add(1)
			} else if !apierrors.IsNotFound(err) {
				return fmt.Errorf("cannot remove the condition of %s: %w", ns.Name, err)
			}
			return nil
		})
	}
	err = group.Wait()
	return int(removed.Load()), err
}
