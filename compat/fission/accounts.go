package fission

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/provisioning/preset"
	"github.com/tenantry/tenantry/subscribers/provision"
)

// Accounts asks for fission-fetcher and fission-builder in every tenant, with their Roles
// and bindings. They are repaired when they drift. An account of the same name that
// somebody else made, such as Helm, is left alone and reported: the tenant is degraded.
type Accounts struct {
	// ControlPlaneNamespace, if set, also gives the fission-executor, fission-router and
	// fission-buildermgr of that namespace their rights in each tenant.
	ControlPlaneNamespace string
	// RecordNamespace is [provision.Options.Namespace].
	RecordNamespace string
	// ForceSweep is [provision.Options.ForceSweep].
	ForceSweep bool
}

func provideAccounts(manager *tenantry.Manager, c Config) error {
	if c.Accounts == nil {
		return nil
	}
	objects, err := preset.Objects(c.Accounts.ControlPlaneNamespace)
	if err == nil {
		err = provision.Register(manager, provision.Options{
			Objects: objects, KeepOnLeave: c.RemovalStrategy == TrackOnly,
			Namespace: c.Accounts.RecordNamespace, ForceSweep: c.Accounts.ForceSweep,
		})
	}
	if err != nil {
		return fmt.Errorf("fission: Config.Accounts: %w", err)
	}
	return nil
}

// EnsureNamespaceSA returns once a tenant has been given its accounts, which is before
// any AddFunc. It returns the cause if the last attempt failed; the manager retries by
// itself. For any other namespace the error is [tenantry.ErrNotTenant].
func (m *NamespaceManager) EnsureNamespaceSA(ctx context.Context, namespace string) error {
	if !m.accounts {
		return errors.New("fission: EnsureNamespaceSA needs Config.Accounts; set it, or drop the call if the daemon keeps the accounts")
	}
	err := wait.PollUntilContextCancel(ctx, pollPeriod, true, func(context.Context) (bool, error) {
		record, member := extend.Table(m.manager).Status(namespace)
		if !member || record.Reason != "" {
			if s := m.manager.Standing(namespace); s.Selected && s.Owned {
				return false, nil // it joins again once it has left
			}
			return false, tenantry.ErrNotTenant
		}
		i := slices.IndexFunc(record.Parts, func(p tenantry.PartStatus) bool { return p.Name == provision.Name })
		if i >= 0 && record.Parts[i].State == NamespacePartStateFailed {
			return false, errors.New(record.Parts[i].Error)
		}
		return i >= 0 && record.Parts[i].State == NamespacePartStateReady, nil
	})
	if err != nil {
		return fmt.Errorf("fission: no accounts in %q: %w", namespace, err)
	}
	return nil
}
