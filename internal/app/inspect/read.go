package inspect

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tenantry/tenantry/internal/kube/leaseform"
)

// A Reader reads what components have stored.
type Reader struct {
	Client kubernetes.Interface
	// LeaseNamespace is where to look for Leases. If it is empty they are read everywhere,
	// or else in Home.
	LeaseNamespace, Home string
}

// All reads every Namespace, and the Leases.
func (r Reader) All(ctx context.Context) (Stored, error) {
	namespaces, err := r.Namespaces(ctx)
	if err != nil {
		return Stored{}, err
	}
	return r.withLeases(ctx, namespaces)
}

// Namespaces reads every Namespace.
func (r Reader) Namespaces(ctx context.Context) (all []corev1.Namespace, err error) {
	for page := (metav1.ListOptions{Limit: 2000}); ; {
		list, err := r.Client.CoreV1().Namespaces().List(ctx, page)
		if err != nil {
			return nil, fmt.Errorf("cannot list namespaces: %w", err)
		}
		all, page.Continue = append(all, list.Items...), list.Continue
		if page.Continue == "" {
			return all, nil
		}
	}
}

// One reads one Namespace, and the Leases.
func (r Reader) One(ctx context.Context, namespace string) (Stored, error) {
	ns, err := r.Client.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{})
	if err != nil {
		return Stored{}, fmt.Errorf("cannot read the namespace: %w", err)
	}
	return r.withLeases(ctx, []corev1.Namespace{*ns})
}

func (r Reader) withLeases(ctx context.Context, namespaces []corev1.Namespace) (Stored, error) {
	s, ours := Stored{Namespaces: namespaces}, metav1.ListOptions{LabelSelector: leaseform.ComponentLabel}
	list, err := r.Client.CoordinationV1().Leases(r.LeaseNamespace).List(ctx, ours)
	if apierrors.IsForbidden(err) && r.LeaseNamespace == "" {
		s.Warnings = []string{"you may list Leases in " + r.Home + " but not everywhere, so replicas and shards may be missing; try --namespace"}
		list, err = r.Client.CoordinationV1().Leases(r.Home).List(ctx, ours)
	}
	switch s.At = time.Now(); {
	case apierrors.IsForbidden(err):
		// The conditions alone still say why a tenant is stuck.
		s.Warnings = []string{"you may not list Leases in " + cmp.Or(r.LeaseNamespace, r.Home) + ", so replicas and shards are missing; --namespace says where they are"}
	case err != nil:
		return Stored{}, fmt.Errorf("cannot list Leases: %w", err)
	case len(list.Items) == 0 && r.LeaseNamespace != "":
		s.Warnings = []string{"there are no Leases in " + r.LeaseNamespace + "; --namespace is where the components run, not a tenant"}
	default:
		s.Leases = list.Items
	}
	return s, nil
}
