package tenancy

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/tenantry/tenantry/internal/extend"
)

// followExecutor makes the router serve a tenant only while its executor does, if that is
// asked for. Options.Requires would hold back a join, but not stop a tenant that is active.
func (c *component) followExecutor() (err error) {
	c.gated, err = boolEnv("ROUTER_REQUIRE_EXECUTOR")
	if !c.gated {
		return err
	}
	changed := workqueue.NewTyped[string]() // the Namespace watch must not wait for the hooks
	extend.Discovery(c.manager).OnChange(changed.Add)
	c.manager.Go(func(ctx context.Context) {
		context.AfterFunc(ctx, changed.ShutDown)
		for {
			namespace, closed := changed.Get()
			if closed {
				return
			}
			c.reset(namespace)
			changed.Done(namespace)
		}
	})
	return nil
}

func (c *component) executorServes(namespace string) bool {
	if !c.gated {
		return true
	}
	record, _ := extend.Discovery(c.manager).Record(namespace)
	condition, _ := record.Condition(strings.ToLower(executor))
	// A degraded tenant is still served. Each one whose accounts Helm made is degraded.
	return condition.Status == corev1.ConditionTrue || condition.Reason == "Degraded"
}
