package informers_test

import (
	"net/http"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/tenantry/tenantry/internal/testing/simapi"
)

// raceAJoin shuffles one joiner's LIST with lagging events and a relist. Single
// steps, spread over all namespaces, would seldom line these up.
func (m *model[T]) raceAJoin(t *rapid.T) {
	namespace := rapid.SampledFrom(drawn).Draw(t, "namespace")
	m.label(namespace, false)
	m.check(t)
	m.deliverExcept(t, nil)
	m.changeIn(t, namespace)
	m.changeIn(t, namespace)
	m.label(namespace, true)
	m.check(t)
	joining := m.server.HeldLists()
	for _, l := range joining {
		l.Snapshot()
	}
	change := func() { m.changeIn(t, namespace) }
	moves := []func(){
		change, change,
		func() { m.advanceWatch(t) },
		func() { m.advanceWatch(t) },
		func() {
			for _, l := range joining {
				l.Deliver()
			}
		},
	}
	if rapid.Bool().Draw(t, "relist") {
		moves = append(moves, func() {
			pick(t, "watch", m.server.Watches(m.ofKind), func(w *simapi.Watch) { w.Fail(simapi.Failure{Code: http.StatusGone}) })
			time.Sleep(time.Second)
			m.deliverExcept(t, joining)
		})
	}
	for _, i := range rapid.Permutation([]int{0, 1, 2, 3, 4, 5}[:len(moves)]).Draw(t, "order") {
		moves[i]()
		m.check(t)
	}
}

func (m *model[T]) deliverExcept(t *rapid.T, spared []*simapi.List) {
	for _, l := range m.server.HeldLists() {
		if !slices.Contains(spared, l) {
			l.Deliver()
		}
	}
	m.check(t)
}
