// Package discovery decides which namespaces are tenants. It reads one
// unfiltered Namespace watch, so that a removed label is never taken for a deletion.
package discovery

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/lifecycle"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/shard"
)

// ConditionPrefix starts the type of every component's condition.
const ConditionPrefix = "tenantry.io/"

// The defaults that decide what a component stores, and so how the CLI reads it.
const (
	DefaultName   = "tenantry"
	DefaultShards = 16
)

// System namespaces join only by name.
var System = []string{"kube-system", "kube-public", "kube-node-lease"}

// Matcher returns the test of whether selector, which may be nil, makes a namespace a tenant.
func Matcher(selector labels.Selector) func(name string, set map[string]string) bool {
	return func(name string, set map[string]string) bool {
		return selector != nil && selector.Matches(labels.Set(set)) && !slices.Contains(System, name)
	}
}

// Record is what is kept of a Namespace object. Only tenants and namespaces with
// a component's condition have one, so memory follows the tenants.
type Record struct {
	UID             types.UID
	ResourceVersion string
	Conditions      []corev1.NamespaceCondition // those of components

	namespace shard.Namespace
	matches   bool
}

// Condition finds a component's condition.
func (r Record) Condition(component string) (corev1.NamespaceCondition, bool) {
	for _, c := range r.Conditions {
		if string(c.Type) == ConditionPrefix+component {
			return c, true
		}
	}
	return corev1.NamespaceCondition{}, false
}

// Discovery tells a table which namespaces should be tenants.
type Discovery struct {
	table     tables
	log       logr.Logger
	watches   bool // false with a static list alone: tenants then have no UID
	feed      *feed.Feed
	listeners []func(namespace string)
	others    Others // may be nil
	leaving   bool   // a tenant keeps its record until it has left

	synced  chan struct{}
	refused chan error

	mu       sync.RWMutex // guards all below, and orders the changes to the table
	selector string
	matches  func(name string, labels map[string]string) bool
	deleted  map[string]time.Time // nil unless somebody asks
	listed   map[string]bool
	records  map[string]*Record
}

// New returns a discovery that is not running yet. selector, which text spells, is nil with a static list alone.
func New(feeds *feed.Env, table *shard.Table, text string, selector labels.Selector, listed []string) *Discovery {
	d := &Discovery{
		table: tables{table}, log: feeds.Log, selector: text, matches: Matcher(selector), watches: selector != nil,
		synced: make(chan struct{}), refused: make(chan error, 1),
		listed: map[string]bool{}, records: map[string]*Record{},
	}
	for _, name := range listed {
		d.listed[name] = true
	}
	d.feed = feeds.New(feed.Query{Source: "namespaces", Resource: client.Namespaces, Form: feed.Protobuf, Census: true}, sink{d})
	return d
}

// OnChange adds a listener for changes of records, before Start. It must not block.
func (d *Discovery) OnChange(fn func(namespace string)) { d.listeners = append(d.listeners, fn) }

// KeepLeaving makes a record last while its tenant leaves, and comes before Start. The caller passes
// forget every name that the table or OnChange tells it of, without holding a shard's lock.
func (d *Discovery) KeepLeaving() (forget func(namespace string)) {
	d.leaving = true
	return func(name string) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if r := d.records[name]; r != nil && !d.needs(r) {
			delete(d.records, name)
		}
	}
}

func (d *Discovery) needs(r *Record) bool {
	name := r.namespace.Name
	return r.matches || d.listed[name] || len(r.Conditions) > 0 || d.leaving && d.table.IsMember(name)
}

// Start returns once the first tenants are known. It waits out faults, but not
// the lack of a right, since nothing at all works without this watch.
func (d *Discovery) Start(ctx context.Context, services *lifecycle.Services) error {
	if !d.watches {
		d.mu.Lock()
		defer d.mu.Unlock()
		for name := range d.listed {
			d.table.Want(shard.Namespace{Name: name})
		}
		return nil
	}
	services.Go(d.feed.Run)
	select {
	case <-d.synced:
	case <-ctx.Done():
	case err := <-d.refused:
		return fmt.Errorf("tenantry: a selector needs the rights to list and watch namespaces (a static list alone needs neither): %w", err)
	}
	return nil
}

// List adds a namespace to the static list, and reports whether it is new there.
func (d *Discovery) List(name string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.listed[name] {
		return false
	}
	d.listed[name] = true
	switch r, known := d.records[name]; {
	case known:
		d.table.Want(r.namespace)
	case d.watches:
		// Nothing is kept of other namespaces, so it takes a load to find this one.
		if !d.table.IsMember(name) { // one that is still leaving would take this for its deletion
			d.table.Want(shard.Namespace{Name: name, Missing: true})
		}
		d.feed.Reload()
	default:
		d.table.Want(shard.Namespace{Name: name})
	}
	return true
}

// Unlist takes a namespace off the static list, and reports whether it was on it.
func (d *Discovery) Unlist(name string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.listed[name] {
		return false
	}
	delete(d.listed, name)
	if d.records[name] == nil || !d.records[name].matches {
		d.table.Drop(name, part.Deselected)
	}
	return true
}

// Record returns what is known of a Namespace object.
func (d *Discovery) Record(namespace string) (Record, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if r := d.records[namespace]; r != nil {
		return *r, true
	}
	return Record{}, false
}

// Names returns the namespaces that have a record.
func (d *Discovery) Names() []string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Collect(maps.Keys(d.records))
}

func (d *Discovery) read(o *wire.Object) (Record, bool) {
	var ns corev1.Namespace
	o.Trim()
	if err := wire.Unmarshal(o.Format, o.Raw, &ns); err != nil {
		d.log.Error(err, "Cannot decode a Namespace")
		return Record{}, false
	}
	delete(ns.Annotations, corev1.LastAppliedConfigAnnotation) // it is large, and says nothing new
	r := Record{
		UID: ns.UID, ResourceVersion: ns.ResourceVersion,
		namespace: shard.Namespace{Name: ns.Name, UID: ns.UID, Labels: ns.Labels, AnnotationValues: ns.Annotations, Terminating: ns.DeletionTimestamp != nil},
	}
	for key, value := range ns.Annotations {
		r.namespace.Annotations += xxhash.Sum64String(key + "=" + value) // a sum has no order
	}
	for _, c := range ns.Status.Conditions {
		if strings.HasPrefix(string(c.Type), ConditionPrefix) {
			r.Conditions = append(r.Conditions, c)
		}
	}
	return r, true
}

func (d *Discovery) exists(r Record) {
	name := r.namespace.Name
	d.mu.Lock()
	old, had := d.records[name]
	delete(d.deleted, name)
	r.matches = d.matches(name, r.namespace.Labels)
	tenant := r.matches || d.listed[name]
	needed := d.needs(&r)
	if needed {
		d.records[name] = &r
	} else {
		delete(d.records, name)
	}
	switch {
	case tenant:
		d.table.Want(r.namespace)
	case had && old.UID != r.UID:
		d.table.Drop(name, part.Deleted)
	case had && old.matches:
		d.table.Drop(name, part.Deselected)
	}
	d.mu.Unlock()
	if had || needed {
		d.changed(name)
	}
}

func (d *Discovery) gone(name string) {
	d.mu.Lock()
	_, had := d.records[name]
	delete(d.records, name)
	if had || d.table.IsMember(name) {
		d.noteDeleted(name)
	}
	if d.listed[name] {
		d.table.Want(shard.Namespace{Name: name, Missing: true})
	} else {
		d.table.Drop(name, part.Deleted) // it may be deselected and still leaving
	}
	d.mu.Unlock()
	if had {
		d.changed(name)
	}
	if d.others != nil {
		d.others.Gone(name)
	}
}

func (d *Discovery) changed(name string) {
	for _, fn := range d.listeners {
		fn(name)
	}
}
