package demo

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
)

// These follow from config.yaml.
const (
	labelKey      = "fission.io/managed"
	objectName    = "runner"
	ownerSelector = "tenantry.io/owner=tenantry"
	conditionType = "tenantry.io/tenantry"
)

// namespaces plays the cluster's administrator: it hands out labels, and checks the result.
type namespaces struct {
	admin    kubernetes.Interface
	tenants  []string
	labelled sets.Set[string] // those of tenants that have the label now
}

// createNamespaces creates the tenants, and a tenth as many that the daemon must leave alone.
func createNamespaces(ctx context.Context, admin kubernetes.Interface, tenants int, progress func(done, all int)) (*namespaces, error) {
	n := &namespaces{admin: admin}
	all := tenants + max(1, tenants/10)
	var (
		mu   sync.Mutex // guards done, and keeps calls of progress apart
		done int
	)
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(16)
	for i := range all {
		meta := metav1.ObjectMeta{Name: fmt.Sprintf("other-%04d", i-tenants)}
		if i < tenants {
			meta = metav1.ObjectMeta{Name: fmt.Sprintf("tenant-%04d", i), Labels: map[string]string{labelKey: "true"}}
			n.tenants = append(n.tenants, meta.Name)
		}
		workers.Go(func() error {
			if _, err := admin.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: meta}, metav1.CreateOptions{}); err != nil {
				return fmt.Errorf("cannot create namespace %s: %w", meta.Name, err)
			}
			mu.Lock()
			defer mu.Unlock()
			done++
			progress(done, all)
			return nil
		})
	}
	n.labelled = sets.New(n.tenants...)
	return n, workers.Wait()
}

func (n *namespaces) setLabelled(ctx context.Context, name string, labelled bool) error {
	if n.labelled.Has(name) == labelled {
		return nil
	}
	value, record := "null", n.labelled.Delete
	if labelled {
		value, record = `"true"`, n.labelled.Insert
	}
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%s}}}`, labelKey, value)
	if _, err := n.admin.CoreV1().Namespaces().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("cannot change the label of %s: %w", name, err)
	}
	record(name)
	return nil
}

// verify fails unless the objects and the condition are in the labelled namespaces and in no others.
func (n *namespaces) verify(ctx context.Context) error {
	named := metav1.ListOptions{FieldSelector: "metadata.name=" + objectName}
	accounts, err := n.admin.CoreV1().ServiceAccounts(metav1.NamespaceAll).List(ctx, named)
	if err != nil {
		return err
	}
	bindings, err := n.admin.RbacV1().RoleBindings(metav1.NamespaceAll).List(ctx, named)
	if err != nil {
		return err
	}
	all, err := n.admin.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}

	withAccount, withBinding, withCondition, active := sets.New[string](), sets.New[string](), sets.New[string](), sets.New[string]()
	for _, account := range accounts.Items {
		withAccount.Insert(account.Namespace)
	}
	for _, binding := range bindings.Items {
		withBinding.Insert(binding.Namespace)
	}
	for _, namespace := range all.Items {
		for _, condition := range namespace.Status.Conditions {
			if condition.Type != conditionType {
				continue
			}
			withCondition.Insert(namespace.Name)
			if condition.Status == corev1.ConditionTrue {
				active.Insert(namespace.Name)
			}
		}
	}
	return errors.Join(
		n.compare("the ServiceAccount", withAccount),
		n.compare("the RoleBinding", withBinding),
		n.compare("the condition", withCondition),
		n.compare("a true condition", active))
}

func (n *namespaces) compare(what string, have sets.Set[string]) error {
	if lacking := sets.List(n.labelled.Difference(have)); len(lacking) > 0 {
		return fmt.Errorf("%d tenants lack %s, such as %s", len(lacking), what, lacking[0])
	}
	if extra := sets.List(have.Difference(n.labelled)); len(extra) > 0 {
		return fmt.Errorf("%d namespaces that are not tenants have %s, such as %s", len(extra), what, extra[0])
	}
	return nil
}
