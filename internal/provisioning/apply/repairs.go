package apply

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// The Events about repairs, over all tenants. The pacer bounds the repairs of one object, and so its log lines.
const (
	eventRate  = 1
	eventBurst = 25
)

// report tells of the steps that undid somebody's edit. An Event needs the right that comes with conditions.
func (e *Engine) report(ctx context.Context, tenant plan.Tenant, done []plan.Step) {
	for i, step := range done {
		if !step.Repairs || slices.ContainsFunc(done[:i], func(earlier plan.Step) bool { return earlier.Key == step.Key }) { // as in an adoption
			continue
		}
		message := fmt.Sprintf("%s was deleted, and has been created again", step.Key)
		if step.Op == plan.Update {
			message = fmt.Sprintf("%s was changed by %.128q, and has been repaired: %.600s", step.Key, step.Editor, strings.Join(step.Fields, ", "))
		}
		e.log.Info("Repaired", "tenant", tenant.Name, "object", step.String(), "reason", step.Reason, "fields", step.Fields, "manager", step.Editor)
		if !e.host.Options().Conditions || !e.events.AllowN(e.now(), 1) {
			continue
		}
		now := metav1.NewTime(e.now())
		_, err := e.core.Events(metav1.NamespaceDefault).Create(ctx, &corev1.Event{ // where Kubernetes keeps those of a Namespace
			ObjectMeta:     metav1.ObjectMeta{GenerateName: tenant.Name + "-"},
			InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Name: tenant.Name, UID: tenant.UID},
			Type:           corev1.EventTypeNormal, Reason: "Repaired", Message: message, Source: corev1.EventSource{Component: e.install},
			FirstTimestamp: now, LastTimestamp: now, Count: 1,
		}, metav1.CreateOptions{})
		if err != nil && ctx.Err() == nil {
			e.log.Error(err, "Cannot raise an Event", "tenant", tenant.Name)
		}
	}
}
