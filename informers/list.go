package informers

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/tenantry/tenantry/informers/internal/store"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
)

// List reads one namespace's objects from the server, through the load gate, and caches nothing.
func List[T Object](ctx context.Context, env *Env, namespace string, o Options) ([]T, error) {
	k, err := newKind[T](env.Scheme, o)
	if err != nil {
		return nil, fmt.Errorf("tenantry: cannot list %s: %w", reflect.TypeFor[T](), err)
	}
	query, codec := k.query(k.name()), newCodec[T](k)
	query.Resource, err = env.Feeds.Client.Resolve(ctx, k.GVK)
	if err != nil {
		return nil, err
	}
	if query.Resource.Namespaced {
		query.Namespace = namespace
	}
	var l *listing[T]
	for retry := new(feed.Retry); ; retry.Note(err) {
		err = env.Feeds.List(ctx, query, retry, func() feed.Load {
			l = &listing[T]{codec: codec}
			return l
		})
		if err == nil {
			return l.objects, l.err
		}
		// A server that is merely slow gets more time with each try.
		if !errors.Is(err, feed.ErrStalled) || ctx.Err() != nil {
			return nil, err
		}
	}
}

type listing[T Object] struct {
	codec   *store.Codec[T]
	objects []T
	err     error
}

func (l *listing[T]) Add(o *wire.Object) {
	object, err := l.codec.Decode(o)
	if err != nil {
		l.err = fmt.Errorf("cannot decode a %s: %w", l.codec.GVK.Kind, err)
		return
	}
	l.objects = append(l.objects, object)
}

func (*listing[T]) Commit(string) {}
