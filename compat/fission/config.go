// Package fission gives a [tenantry.Manager] the names of the namespace manager in a
// multi-tenant fork of Fission. It holds no lifecycle of its own: the manager, the
// resolver and the subscribers all read the Manager's. It does not import Fission.
//
// The fork's source is not public, so the signatures are inferred from its audit.
// docs/library/fission.md shows a migration.
package fission

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/provisioning/preset"
)

// RemovalStrategy says what becomes of a leaving tenant's objects in the cluster.
// Under either, the process lets go of the tenant and every RemoveFunc is called.
type RemovalStrategy uint8

// The strategies.
const (
	// DispatchRemove cleans up: the accounts are deleted, and a RemoveFunc may delete what it made.
	DispatchRemove RemovalStrategy = iota
	// TrackOnly forgets the tenant and leaves the cluster as it is.
	TrackOnly
)

// Config sets up a NamespaceManager. Start from [ConfigFromEnv].
type Config struct {
	tenantry.Options
	// FunctionNamespace and BuilderNamespace take the workloads of the namespace
	// "default". They are tenants too, since they need watches and accounts.
	FunctionNamespace, BuilderNamespace string
	// RemovalStrategy defaults to DispatchRemove.
	RemovalStrategy RemovalStrategy
	// Accounts, if set, keeps Fission's accounts in every tenant. It needs a Name.
	// Set it in one component, or leave it to the daemon's preset.
	Accounts *Accounts

	// AdoptExistingResources re-stamps what earlier executors left in a tenant, at each
	// activation and before any AddFunc.
	AdoptExistingResources bool
	// CleanupOldExecutorObjects then deletes what was not adopted: without adoption, all
	// that has an older stamp. It needs Coordination or Alone.
	CleanupOldExecutorObjects bool
	// Alone promises that no other executor runs at the same time, not even during an update.
	Alone bool
	// KeepPod says whether to adopt a Pod, and is the place to rebuild a function cache.
	// Default: keep those that are ready.
	KeepPod func(context.Context, tenantry.Tenant, *corev1.Pod) (bool, error)
}

// ConfigFromEnv selects the label fission.io/managed=true, and reads
// FISSION_DEFAULT_NAMESPACE, FISSION_RESOURCE_NAMESPACES, FISSION_FUNCTION_NAMESPACE,
// FISSION_BUILDER_NAMESPACE and ADOPT_EXISTING_RESOURCES.
func ConfigFromEnv() (Config, error) {
	namespaces, err := preset.FromEnv(os.Getenv)
	if err != nil {
		return Config{}, fmt.Errorf("fission: %w", err)
	}
	c := Config{
		Options:           tenantry.Options{Selector: preset.Selector, Namespaces: namespaces.Static},
		FunctionNamespace: namespaces.Function, BuilderNamespace: namespaces.Builder,
	}
	// Read as false, a slip of the keyboard would have the clean-up delete every warm Pod.
	if value := strings.TrimSpace(os.Getenv("ADOPT_EXISTING_RESOURCES")); value != "" {
		c.AdoptExistingResources, err = strconv.ParseBool(value)
		if err != nil {
			return Config{}, fmt.Errorf("fission: ADOPT_EXISTING_RESOURCES is %.40q; use true or false", value)
		}
	}
	return c, nil
}

func (c Config) validate() error {
	redirects := c.FunctionNamespace != "" || c.BuilderNamespace != ""
	switch {
	case c.RemovalStrategy > TrackOnly:
		return fmt.Errorf("fission: Config.RemovalStrategy is %d; use DispatchRemove or TrackOnly", c.RemovalStrategy)
	case c.CleanupOldExecutorObjects && c.Coordination == nil && !c.Alone:
		return errors.New("fission: Config.CleanupOldExecutorObjects could delete the objects of an executor that still runs; set Coordination, or Alone")
	case redirects && c.Coordination != nil && c.Shards != 1:
		return errors.New(`fission: Coordination could give "default" and its function or builder namespace to different replicas; set Shards to 1, or drop the redirect`)
	}
	return nil
}
