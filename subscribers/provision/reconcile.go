package provision

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry/internal/manifest"
	"github.com/tenantry/tenantry/internal/part"
)

// reconcile is both Start and Resync. It sends no request if the views show that all is well.
func (p *provisioner) reconcile(ctx context.Context, t part.Tenant) error {
	m, err := p.join(ctx, t)
	if err != nil || t.Terminating {
		return err
	}
	if err := p.record.await(ctx); err != nil {
		return err
	}
	var failures, flaws []error
	views := map[*kind]map[string]summary{}
	for _, k := range p.allKinds() {
		switch err := k.await(ctx, m.generation); {
		case err == nil:
			views[k] = k.of(t.Name)
		case !k.retired():
			failures = append(failures, err)
		case !notServed(err):
			flaws = append(flaws, fmt.Errorf("%w; %s objects are no longer in the config but cannot be pruned: allow it, or remove the kind from ConfigMap %s", err, k.gvk.Kind, p.record))
		}
	}

	wanted := map[ref]bool{}
	for _, template := range p.templates {
		r := p.refTo(template, t.Name)
		wanted[r] = true
		view, complete := views[r.kind]
		if !complete {
			continue
		}
		switch err := m.ensure(ctx, r, template, lookup(view, r.name)); {
		case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
			return nil
		case part.IsDegraded(err):
			flaws = append(flaws, errors.Unwrap(err))
		case err != nil:
			failures = append(failures, err)
		}
	}
	if len(failures) > 0 {
		// Nothing is pruned, since it may be what a failed object is meant to replace.
		return joinErrors(failures)
	}
	m.distrustViews = false
	return part.Degraded(joinErrors(append(flaws, p.prune(ctx, m, views, wanted)...)))
}

// ensure brings one object in line with its template. current is what the view shows, if anything.
func (m *member) ensure(ctx context.Context, r ref, template manifest.Template, current *summary) (err error) {
	namespaced := r.kind.located().Namespaced
	if err := template.CheckScope(namespaced); err != nil {
		return err
	}
	owner := r.kind.p.host.Name
	for attempt := range attempts {
		if current == nil || attempt > 0 || m.distrustViews || !current.intact {
			if current, err = r.fetch(ctx, m.name); err != nil {
				return err
			}
		}
		if current != nil {
			switch mine := current.belongsTo(m.name, m.known[r]); {
			case !mine && current.ours:
				return fmt.Errorf("%s belongs to tenant %s; change the names in the config so that no two tenants get the same", r, current.tenant)
			case !mine:
				return part.Degraded(fmt.Errorf("%s exists but was not created by %s, and is left alone; delete it, or remove it from the config", r, owner))
			case current.deleting:
				return fmt.Errorf("%s is being deleted; it is created again once its finalizers are done", r)
			}
			m.known[r] = current.uid
			if current.intact && current.tenant == m.name && current.namespaceUID == m.uid {
				return nil
			}
		}
		if !m.mayWrite() {
			return fmt.Errorf("%s is changed as fast as it is repaired; look in its managedFields for the other writer", r)
		}
		want := render(template, owner, m.name, m.uid, namespaced)
		uid, err := r.apply(ctx, m.name, want, current)
		if err == nil {
			m.known[r] = uid
			m.wrote()
			return nil
		}
		if current != nil && apierrors.IsInvalid(err) && immutable.MatchString(err.Error()) {
			err = r.makeRoom(ctx, m.name, want, *current, err)
		}
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	return fmt.Errorf("cannot apply %s: %w", r, errContended)
}

// prune deletes the tenant's objects that are no longer in the config.
func (p *provisioner) prune(ctx context.Context, m *member, views map[*kind]map[string]summary, wanted map[ref]bool) (errs []error) {
	for k, view := range views {
		for name, s := range view {
			if r := (ref{k, name}); !wanted[r] && !s.deleting {
				m.known[r] = s.uid
			}
		}
	}
	for _, r := range deletionOrder(maps.Keys(m.known)) {
		if wanted[r] {
			continue
		}
		if p.holdsEverything() {
			return []error{fmt.Errorf("%s is kept because the config lists no objects at all; if that is meant, restart with --force-sweep", r)}
		}
		if err := r.discard(ctx, m.name, lookup(views[r.kind], r.name), m.known[r]); err != nil {
			errs = append(errs, err)
			continue
		}
		delete(m.known, r)
	}
	return errs
}

func lookup(view map[string]summary, name string) *summary {
	if s, ok := view[name]; ok {
		return &s
	}
	return nil
}

// joinErrors keeps to one line, which a condition's message and a log can hold.
func joinErrors(errs []error) error {
	const shown = 3
	if len(errs) == 0 {
		return nil
	}
	var others []string
	for _, err := range errs[1:min(len(errs), shown)] {
		others = append(others, "; also: "+err.Error())
	}
	if len(errs) > shown {
		others = append(others, fmt.Sprintf("; and %d more", len(errs)-shown))
	}
	return fmt.Errorf("%w%s", errs[0], strings.Join(others, ""))
}
