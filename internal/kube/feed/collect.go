package feed

import (
	"context"
	"errors"
	"fmt"

	"github.com/tenantry/tenantry/internal/kube/wire"
)

// A Lister is an *Env.
type Lister interface {
	List(ctx context.Context, q Query, retry *Retry, begin func() Load) error
}

type loadFuncs struct {
	add    func(*wire.Object)
	commit func(resourceVersion string)
}

func (l loadFuncs) Add(o *wire.Object)            { l.add(o) }
func (l loadFuncs) Commit(resourceVersion string) { l.commit(resourceVersion) }

// LoadOf makes a Load of two functions.
func LoadOf(add func(*wire.Object), commit func(resourceVersion string)) Load {
	return loadFuncs{add, commit}
}

// Collect lists once, and returns what read makes of each object.
func Collect[T any](ctx context.Context, from Lister, q Query, read func(*wire.Object) (T, error)) (items []T, err error) {
	var unread error
	add := func(o *wire.Object) {
		if item, err := read(o); err == nil {
			items = append(items, item)
		} else {
			unread = fmt.Errorf("cannot decode %s/%s: %w", o.Namespace, o.Name, err)
		}
	}
	err = from.List(ctx, q, &Retry{}, func() Load {
		items = nil
		return LoadOf(add, func(string) {})
	})
	return items, errors.Join(err, unread)
}
