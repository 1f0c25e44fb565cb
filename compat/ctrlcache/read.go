package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry"
)

// A read finds the shared objects for one Get or List.
type read struct {
	ctx        context.Context
	cache      *tenantCache
	kind       *kind
	frozen     bool // it reads the snapshots
	flags      listFlag
	consistent bool // the caller has not waived reading its own writes
}

// overtaken reports whether tenants may have begun to stop during the read.
func (r read) overtaken() bool { return !r.frozen && r.cache.frozen.Load() }

// open returns a piece's objects once it has synced, if the namespace may be read.
func (r read) open(p *piece, namespace string) (objects, error) {
	c, k := r.cache, r.kind
	switch {
	case p == nil:
		return nil, errNotCached
	case r.frozen && p.last.Load() == nil:
		return nil, c.stoppedError()
	case r.frozen:
		return p.last.Load(), nil
	}
	if err := c.awaitReadable(r.ctx, k, p); err != nil {
		return nil, err
	}
	if p.follows && namespace != "" && r.outlastsCache(p, namespace) {
		if p.stock {
			return p.store, nil
		}
		return caughtUp{p.store, r.ctx, c, k, p, 0}, nil
	}
	if p.follows && !c.roster.shows(namespace) {
		// A read that comes just after Start waits, as it does in controller-runtime.
		if err := c.awaitFor(r.ctx, k, p, c.roster.settled); err != nil {
			return nil, err
		}
		if namespace != "" && !c.roster.shows(namespace) {
			return nil, r.hidden(namespace)
		}
	}
	if version := k.claimed.Load(); version != 0 && r.consistent && !p.stock {
		return caughtUp{p.store, r.ctx, c, k, p, version}, nil
	}
	return p.store, nil
}

// errNotCached is about a namespace that the options leave out for a kind.
var errNotCached = fmt.Errorf("%w", tenantry.ErrNotTenant)

// outlastsCache reports whether a tenant that is leaving must be read from the server. Its last calls may
// come after the cache has dropped it, or be made by a process that never had it.
func (r read) outlastsCache(p *piece, namespace string) bool {
	cached := r.flags&fromServer == 0 && r.cache.roster.shows(namespace) && (p.stock || p.view.Reached(namespace) != 0)
	return !cached && r.cache.tenancy.leaving(namespace)
}

// hidden says why a namespace that is not visible cannot be read.
func (r read) hidden(namespace string) error {
	if r.cache.tenancy.deleted(namespace) {
		return errDeleted
	}
	return fmt.Errorf("cannot read %s in namespace %q: %w", r.kind.gvk.Kind, namespace, r.cache.tenancy.unreadable(namespace))
}

// explain adds what the cache knows to an error of a piece's objects.
func (r read) explain(err error, from objects, namespace string) error {
	switch {
	case errors.Is(err, tenantry.ErrNotTenant):
		return r.hidden(namespace)
	case errors.Is(err, tenantry.ErrNotSynced):
		if cause := from.Trouble(namespace); cause != nil {
			return r.kind.notSynced(cause)
		}
	}
	return err
}

func (r read) get(p *piece, name client.ObjectKey) (client.Object, error) {
	from, err := r.open(p, name.Namespace)
	if err != nil {
		return nil, err
	}
	if r.kind.namespaced && name.Namespace == "" {
		return nil, errAbsent
	}
	object, err := from.Get(name.Namespace, name.Name)
	if err != nil {
		return nil, r.explain(err, from, name.Namespace)
	}
	return object, nil
}

func (r read) list(o *client.ListOptions) ([]client.Object, error) {
	k := r.kind
	if o.Namespace != "" || len(k.pieces) == 1 {
		p := k.pieces[0]
		if o.Namespace != "" {
			p = k.pieceOf(o.Namespace)
		}
		return r.listIn(p, o.Namespace, o.FieldSelector)
	}
	var all []client.Object
	for _, p := range k.pieces {
		found, err := r.listIn(p, "", o.FieldSelector)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	slices.SortFunc(all, byName)
	return all, nil
}

func (r read) listIn(p *piece, namespace string, selector fields.Selector) ([]client.Object, error) {
	from, err := r.open(p, namespace)
	if err != nil {
		return nil, err
	}
	if namespace == "" && p.follows && r.flags&allowPartial == 0 {
		if r.frozen {
			err = p.last.Load().gap
		} else {
			err = r.awaitWhole(p)
		}
		if err != nil {
			return nil, err
		}
	}
	found, err := r.kind.find(from, namespace, selector)
	switch {
	case err != nil:
		return nil, r.explain(err, from, namespace)
	case namespace != "" && !r.kind.namespaced: // a view ignores the namespace, but controller-runtime does not
		return nil, nil
	case namespace != "" || !p.follows:
		return found, nil
	case len(found) == 0:
		// A kind that cannot be loaded in any tenant must not look as if it had no objects.
		if cause := from.Trouble(""); cause != nil {
			return nil, r.kind.notSynced(cause)
		}
	default:
		found = r.visible(found)
	}
	return found, nil
}

// visible drops the objects of hidden tenants. It asks once per namespace, so a
// tenant that joins meanwhile is listed whole or not at all.
func (r read) visible(sorted []client.Object) []client.Object {
	var namespace string
	var shown bool
	kept := sorted[:0]
	for _, object := range sorted {
		if next := object.GetNamespace(); next != namespace {
			namespace, shown = next, (r.frozen || r.cache.roster.shows(next)) && r.covers(next)
		}
		if shown {
			kept = append(kept, object)
		}
	}
	return kept
}

// find returns the objects that match a field selector, which may be nil.
func (k *kind) find(from objects, namespace string, selector fields.Selector) ([]client.Object, error) {
	if selector == nil {
		return from.List(namespace)
	}
	terms, indexes := selector.Requirements(), k.indexes.all()
	inexact := func(term fields.Requirement) bool {
		return term.Operator != selection.Equals && term.Operator != selection.DoubleEquals
	}
	if len(terms) == 0 || slices.ContainsFunc(terms, inexact) {
		return nil, errors.New("non-exact field matches are not supported by the cache")
	}
	// The stock cache words a missing index in two ways, and stops looking once nothing is left.
	if indexes[terms[0].Field] == nil {
		return nil, fmt.Errorf("Index with name %s does not exist", fieldIndex+terms[0].Field) //nolint:staticcheck // callers match on it
	}
	found, err := from.ByIndex(namespace, fieldIndex+terms[0].Field, terms[0].Value)
	for _, term := range terms[1:] {
		if len(found) > 0 && indexes[term.Field] == nil {
			return nil, fmt.Errorf("index with name %s does not exist", fieldIndex+term.Field)
		}
		found = k.having(found, fieldIndex+term.Field, term.Value)
	}
	return found, err
}

// having keeps, in place, the objects that have a value in an index.
func (k *kind) having(found []client.Object, index, value string) []client.Object {
	values := k.indexes.all()[strings.TrimPrefix(index, fieldIndex)]
	return slices.DeleteFunc(found, func(object client.Object) bool { return !slices.Contains(values(object), value) })
}
