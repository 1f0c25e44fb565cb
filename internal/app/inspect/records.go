package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/kube/leaseform"
	"github.com/tenantry/tenantry/internal/namespaces/discovery"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

// A gap is records that may exist, and could not be read.
type gap struct {
	components []string // empty if none is known by name
	cause      error
}

// warnings is one line, or none if every component of the gap is among tenancies: a
// tenant's condition tells of its held deletions too.
func (g *gap) warnings(tenancies map[string]Tenant) []string {
	untold := func(component string) bool {
		_, told := tenancies[component]
		return !told
	}
	switch {
	case g == nil, len(g.components) > 0 && !slices.ContainsFunc(g.components, untold):
		return nil
	case apierrors.IsForbidden(g.cause):
		return []string{"held deletions may be missing: they need list on configmaps everywhere, or get on the ConfigMap " +
			manifest.RecordName("<name>") + " and --namespace to say where it is"}
	}
	return []string{"held deletions may be missing: cannot list configmaps: " + g.cause.Error()}
}

// WithRecords adds the records of provisioning to s. What cannot be read is only a warning,
// since the rest of the answer stands without it. c may be nil.
func (r Reader) WithRecords(ctx context.Context, s Stored, c *config.Config) Stored {
	found, err := r.listRecords(ctx, metav1.NamespaceAll)
	if err != nil {
		names, namespaces := r.leads(s, c)
		// With no tenant left and no Leases, nothing names a component, so try the default too.
		found = r.searchRecords(ctx, distinct(append([]string{discovery.DefaultName}, names...)), namespaces)
		unread := slices.DeleteFunc(names, func(name string) bool {
			return slices.ContainsFunc(found, func(cm corev1.ConfigMap) bool { return cm.Labels[policy.RecordLabel] == name })
		})
		if len(found) == 0 || len(unread) > 0 {
			s.gap = &gap{unread, err}
		}
	}
	for _, cm := range found {
		if record, err := policy.ParseRecord(cm.Data); err != nil {
			s.Warnings = append(s.Warnings, fmt.Sprintf("held deletions may be missing: ConfigMap %s/%s: %v", cm.Namespace, cm.Name, err))
		} else {
			s.Records = append(s.Records, Record{Record: record, Component: cm.Labels[policy.RecordLabel], Namespace: cm.Namespace})
		}
	}
	return s
}

func (r Reader) listRecords(ctx context.Context, namespace string) ([]corev1.ConfigMap, error) {
	list, err := r.Client.CoreV1().ConfigMaps(namespace).List(ctx, metav1.ListOptions{LabelSelector: policy.RecordLabel})
	if err != nil {
		return nil, err
	}
	// A copy under another name has the label too, but no process reads it.
	return slices.DeleteFunc(list.Items, func(cm corev1.ConfigMap) bool { return cm.Name != manifest.RecordName(cm.Labels[policy.RecordLabel]) }), nil
}

// searchRecords returns the records that can be read in namespaces: all of them, or else those of the names.
func (r Reader) searchRecords(ctx context.Context, names, namespaces []string) (found []corev1.ConfigMap) {
	for _, namespace := range namespaces {
		if listed, err := r.listRecords(ctx, namespace); err == nil {
			found = append(found, listed...)
			continue
		}
		for _, name := range names {
			if cm, err := r.Client.CoreV1().ConfigMaps(namespace).Get(ctx, manifest.RecordName(name), metav1.GetOptions{}); err == nil {
				metav1.SetMetaDataLabel(&cm.ObjectMeta, policy.RecordLabel, name) // an earlier release's has none
				found = append(found, *cm)
			}
		}
	}
	return found
}

// leads returns the components that are known, and the namespaces where their records are likely to be.
func (r Reader) leads(s Stored, c *config.Config) (names, namespaces []string) {
	namespaces = []string{r.LeaseNamespace, r.Home}
	for i := range s.Namespaces {
		names = slices.AppendSeq(names, maps.Keys(tenanciesOf(&s.Namespaces[i])))
	}
	for _, l := range s.Leases {
		names, namespaces = append(names, l.Labels[leaseform.ComponentLabel]), append(namespaces, l.Namespace)
	}
	if c != nil {
		names, namespaces = append(names, cmp.Or(c.Name, discovery.DefaultName)), append(namespaces, c.Provision.Namespace)
	}
	return distinct(names), distinct(namespaces)
}

// distinct sorts words, and drops those that are repeated or empty.
func distinct(words []string) []string {
	slices.Sort(words)
	return slices.DeleteFunc(slices.Compact(words), func(word string) bool { return word == "" })
}
