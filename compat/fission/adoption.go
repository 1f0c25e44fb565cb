package fission

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/subscribers/adopt"
)

// InstanceID returns the id to give the tenant's executor. Its objects then count as
// this instance's own, and the next one adopts them.
func (m *NamespaceManager) InstanceID(t tenantry.Tenant) string {
	if m.adopter == nil {
		return m.instance
	}
	return m.adopter.StampFor(t)
}

func registerAdoption(manager *tenantry.Manager, c Config) (*adopt.Adopter, error) {
	options := adopt.Fission()
	options.Alone = c.Alone
	switch {
	case !c.AdoptExistingResources && !c.CleanupOldExecutorObjects:
		return nil, nil
	case !c.AdoptExistingResources:
		options.Kinds = []adopt.Kind{
			adopt.For(discard[*corev1.Pod]), adopt.For(discard[*appsv1.Deployment]),
			adopt.For(discard[*corev1.Service]), adopt.For(discard[*autoscalingv2.HorizontalPodAutoscaler]),
		}
	case c.KeepPod != nil:
		options.Kinds[0] = adopt.For(func(ctx context.Context, t tenantry.Tenant, pod *corev1.Pod) (bool, error) {
			keep, err := c.KeepPod(ctx, t, pod)
			return keep || !c.CleanupOldExecutorObjects, err
		})
	case !c.CleanupOldExecutorObjects:
		options.Kinds[0] = adopt.For[corev1.Pod](nil)
	}
	adopter, err := adopt.Register(manager, options)
	if err != nil {
		return nil, fmt.Errorf("fission: %w", err)
	}
	return adopter, nil
}

func discard[T tenantry.Object](context.Context, tenantry.Tenant, T) (keep bool, err error) {
	return false, nil
}
