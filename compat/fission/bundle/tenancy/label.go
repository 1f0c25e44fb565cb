package tenancy

import (
	"context"
	"slices"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/tenantry/tenantry/internal/namespaces/discovery"
)

const (
	managedLabel = "fission.io/managed"
	enabledLabel = "fission.io/enabled"
	// joinedBy marks the FissionTenants that the label made. Only those go when it does.
	joinedBy       = "tenantry.io/joined-by"
	namespaceField = "spec.namespace"
)

// FollowLabel has Fission's tenant controller keep a FissionTenant for each namespace with fission.io/managed=true.
func FollowLabel(ctx context.Context, mgr ctrl.Manager) error {
	if !On() {
		return nil
	}
	namespaceOf := func(object client.Object) string {
		tenant, _ := object.(*fv1.FissionTenant)
		return tenant.Spec.Namespace
	}
	err := mgr.GetFieldIndexer().IndexField(ctx, &fv1.FissionTenant{}, namespaceField, func(o client.Object) []string { return []string{namespaceOf(o)} })
	if err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).Named("tenantry-managed-label").For(&corev1.Namespace{}).
		Watches(&fv1.FissionTenant{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []ctrl.Request {
			return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: namespaceOf(o)}}}
		})).
		Complete(labelReconciler{mgr.GetClient()})
}

type labelReconciler struct{ client.Client }

func (r labelReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var namespace corev1.Namespace
	if err := r.Get(ctx, request.NamespacedName, &namespace); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err) // its FissionTenant goes by the owner reference
	}
	var tenants fv1.FissionTenantList
	if err := r.List(ctx, &tenants, client.MatchingFields{namespaceField: namespace.Name}); err != nil {
		return ctrl.Result{}, err
	}
	managed := namespace.Labels[managedLabel] == "true" && !slices.Contains(discovery.System, namespace.Name)
	if managed && len(tenants.Items) == 0 && namespace.DeletionTimestamp == nil {
		return ctrl.Result{}, r.Create(ctx, &fv1.FissionTenant{
			ObjectMeta: metav1.ObjectMeta{
				Name: namespace.Name, Annotations: map[string]string{joinedBy: managedLabel},
				OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: namespace.Name, UID: namespace.UID}},
			},
			Spec: fv1.FissionTenantSpec{Namespace: namespace.Name},
		})
	}
	if managed || namespace.Labels[enabledLabel] == "true" {
		return ctrl.Result{}, nil
	}
	for i := range tenants.Items {
		if tenant := &tenants.Items[i]; tenant.Annotations[joinedBy] == managedLabel && tenant.DeletionTimestamp == nil {
			if err := r.Delete(ctx, tenant, client.Preconditions{UID: &tenant.UID}); client.IgnoreNotFound(err) != nil {
				return ctrl.Result{}, err
			}
		}
	}
	return ctrl.Result{}, nil
}
