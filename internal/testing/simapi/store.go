package simapi

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// maxHistory is how many changes of one kind are kept before the older half is compacted.
const maxHistory = 1 << 14

// record is one version of one object. It never changes.
type record struct {
	namespace, name string
	uid             types.UID
	labels          labels.Set
	raw             []byte
}

// change is one write. before is nil for a creation, and after for a deletion.
type change struct {
	version       uint64
	before, after *record
}

// table is the state of one kind. The server's lock guards it.
type table struct {
	kind      Kind
	objects   map[string]map[string]*record // by namespace and name
	watches   map[string][]*Watch           // by namespace; empty for cluster-wide
	history   []change
	compacted uint64 // a watch cannot start from before this version
}

// Put creates or replaces an object, and sets its UID and resourceVersion. Its
// namespace need not exist. It panics on a kind that is not served.
func (s *Server) Put(o Object) {
	t := s.tables[must(s.KindOf(o)).GVK]
	s.mu.Lock()
	defer s.mu.Unlock()
	s.put(t, o)
}

func (s *Server) put(t *table, o Object) {
	s.version++
	namespace, name := o.GetNamespace(), o.GetName()
	before := t.objects[namespace][name]
	if o.SetUID(types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012x", s.version))); before != nil {
		o.SetUID(before.uid)
	}
	o.SetResourceVersion(s.formatVersion(s.version))
	after := &record{namespace, name, o.GetUID(), maps.Clone(o.GetLabels()), t.kind.store(o)}
	if t.objects[namespace] == nil {
		t.objects[namespace] = map[string]*record{}
	}
	t.objects[namespace][name] = after
	t.publish(namespace, change{s.version, before, after})
}

// Delete removes an object, if it exists. A Namespace's contents go before it.
func (s *Server) Delete(k Kind, namespace, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delete(k, namespace, name)
}

func (s *Server) delete(k Kind, namespace, name string) {
	for _, inner := range s.kinds {
		if t := s.tables[inner.GVK]; k == Namespaces && inner.Namespaced {
			for _, content := range slices.Sorted(maps.Keys(t.objects[name])) {
				s.remove(t, name, content)
			}
		}
	}
	s.remove(s.tables[k.GVK], namespace, name)
}

func (s *Server) remove(t *table, namespace, name string) {
	before := t.objects[namespace][name]
	if before == nil {
		return
	}
	if delete(t.objects[namespace], name); len(t.objects[namespace]) == 0 {
		delete(t.objects, namespace)
	}
	s.version++
	t.publish(namespace, change{version: s.version, before: before})
}

// Compact forgets all history: a watch from an earlier version gets 410. Open
// watches go on.
func (s *Server) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tables {
		t.history, t.compacted = nil, s.version
	}
}

// Backup returns what puts the objects and the version back to what they are now, as a restore of etcd does.
func (s *Server) Backup() (restore func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	version, saved := s.version, map[*table]map[string]map[string]*record{}
	for _, t := range s.tables {
		saved[t] = map[string]map[string]*record{}
		for namespace, objects := range t.objects {
			saved[t][namespace] = maps.Clone(objects)
		}
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.version = version
		for t, objects := range saved {
			t.objects, t.history, t.compacted = objects, nil, version
		}
	}
}

func (t *table) publish(namespace string, c change) {
	if len(t.history) == maxHistory {
		t.compacted = t.history[maxHistory/2-1].version
		t.history = slices.Delete(t.history, 0, maxHistory/2)
	}
	t.history = append(t.history, c)
	for _, w := range t.watches[""] {
		w.offer(c)
	}
	if namespace != "" {
		for _, w := range t.watches[namespace] {
			w.offer(c)
		}
	}
}

// selected returns a query's objects in the order of a real list.
func (t *table) selected(q *query) (records []*record) {
	namespaces := []string{q.Namespace}
	if q.Namespace == "" {
		namespaces = slices.Collect(maps.Keys(t.objects))
	}
	for _, namespace := range namespaces {
		for _, r := range t.objects[namespace] {
			if q.matches(r) {
				records = append(records, r)
			}
		}
	}
	slices.SortFunc(records, func(a, b *record) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name))
	})
	return records
}

// formatVersion makes opaque versions sort backwards, so that no order can be read into them.
func (s *Server) formatVersion(version uint64) string {
	if s.options.OpaqueVersions {
		return "v" + strconv.FormatUint(^version, 36)
	}
	return strconv.FormatUint(version, 10)
}

func (s *Server) parseVersion(text string) (uint64, error) {
	if s.options.OpaqueVersions {
		version, err := strconv.ParseUint(strings.TrimPrefix(text, "v"), 36, 64)
		return ^version, err
	}
	return strconv.ParseUint(text, 10, 64)
}
