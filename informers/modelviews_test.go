package informers_test

import (
	"context"
	"fmt"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tenantry/tenantry"
)

func (m *model[T]) openView(t *rapid.T, o tenantry.WatchOptions) {
	view, err := tenantry.Watch[T](m.manager, o)
	require.NoError(t, err)
	m.views = append(m.views, &modelView[T]{View: view, reader: reader{
		reached: map[key]int{},
		list: func(namespace string) (objects []tenantry.Object, err error) {
			typed, err := view.List(namespace)
			for _, object := range typed {
				objects = append(objects, object)
			}
			return objects, err
		},
	}})
}

// changeView opens a view, on the first one's source or on another, or closes one.
func (m *model[T]) changeView(t *rapid.T) {
	if len(m.views) > 1 {
		m.mu.Lock()
		for _, h := range m.views[1].handlers {
			h.closed = true
		}
		m.mu.Unlock()
		m.views[1].Close()
		_, err := m.views[1].List("a")
		require.ErrorIs(t, err, tenantry.ErrClosed)
		if m.views = m.views[:1]; rapid.Bool().Draw(t, "leave closed") {
			return
		}
	}
	o := m.options
	o.Packed = rapid.Bool().Draw(t, "packed")
	m.openView(t, o)
	m.addHandler(t, m.views[1])
}

func (m *model[T]) addHandler(t *rapid.T, v *modelView[T]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	h := &handler{oracle: m.oracle, known: map[key]knowledge{}, running: map[string]bool{}}
	var err error
	h.registration, err = v.Handle(fmt.Sprint("handler-", len(m.handlers)), func(ctx context.Context, e tenantry.Event[T]) error {
		return h.handle(ctx, e.Tenant, e.Object, e.Deleted)
	})
	require.NoError(t, err)
	m.handlers, v.handlers = append(m.handlers, h), append(v.handlers, h)
}

func (h *handler) recover() {
	if h.blocked != nil {
		close(h.blocked)
	}
	h.blocked, h.failing = nil, false
}

func (m *model[T]) changeHandler(t *rapid.T) {
	how := rapid.SampledFrom([]string{"block", "fail", "recover", "add", "close"}).Draw(t, "how")
	if how == "add" {
		m.addHandler(t, m.views[len(m.views)-1])
		return
	}
	pick(t, "handler", m.handlers, func(h *handler) {
		m.mu.Lock()
		defer m.mu.Unlock()
		switch h.recover(); how {
		case "block":
			h.blocked, m.troubled = make(chan struct{}), true
		case "fail":
			h.failing, m.troubled = true, true
		case "close":
			h.closed = true
			h.registration.Close()
		}
	})
}
