package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
)

const accountName = "site-server"

// addAccounts keeps a ServiceAccount in every tenant. That is a write, and the
// cache runs on standby replicas too, so it has to wait for the election.
func addAccounts(mgr ctrl.Manager) error {
	tenants, err := ctrlcache.ManagerOf(mgr.GetCache())
	if err != nil {
		return err
	}
	// A plain runnable starts only on the leader. Replicas that share the tenants elect none, and all start it.
	return mgr.Add(manager.RunnableFunc(func(context.Context) error {
		return tenants.Subscribe(accounts(mgr.GetClient()))
	}))
}

func accounts(c client.Writer) tenantry.Subscriber {
	account := func(t tenantry.Tenant) *corev1.ServiceAccount {
		return &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: t.Name, Name: accountName}}
	}
	return tenantry.Subscriber{
		Name: "accounts",
		Add: func(ctx context.Context, t tenantry.Tenant) error {
			if t.Terminating {
				return nil // nothing can be created there, and a failing Add would hold back its events
			}
			return client.IgnoreAlreadyExists(c.Create(ctx, account(t)))
		},
		Remove: func(ctx context.Context, t tenantry.Tenant, why tenantry.Reason) error {
			if why != tenantry.Deselected {
				return nil // the namespace is gone, or its next owner carries on
			}
			return client.IgnoreNotFound(c.Delete(ctx, account(t)))
		},
	}
}
