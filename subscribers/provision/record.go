package provision

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube"
	"github.com/tenantry/tenantry/internal/manifest"
)

const (
	recordKey = "kinds"
	// recordEvery brings back a record that was deleted.
	recordEvery    = 10 * time.Minute
	requestTimeout = 30 * time.Second
)

var errNotARecord = errors.New(`it exists but has no key "` + recordKey + `", and is left alone`)

// The record is a ConfigMap that lists the kinds in use, one "apiVersion Kind" a line.
// Without it, nobody would look for the objects of a kind that has left the config.
type record struct {
	p               *provisioner
	namespace, name string

	settled chan struct{} // closed once tenants need wait no longer
	mu      sync.Mutex    // guards err
	err     error         // why they may not go on yet
}

func (r *record) String() string { return r.namespace + "/" + r.name }

// await returns nil once the configured kinds are on record, or the server has refused to store them.
func (r *record) await(ctx context.Context) error {
	select {
	case <-r.settled:
	case <-ctx.Done():
		return fmt.Errorf("ConfigMap %s has not been read: %w", r, context.Cause(ctx))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

// run keeps the record until ctx ends. It calls follow for each retired kind that it finds.
func (r *record) run(ctx context.Context, follow func(*kind)) {
	settle := sync.OnceFunc(func() { close(r.settled) })
	var passed bool
	var reported string
	for round := 1; ; round++ {
		err := r.sync(ctx, follow)
		if ctx.Err() != nil {
			return
		}
		refused := isRefusal(err)
		// An install that provisions nothing is not asked to have the right.
		unneeded := refused && len(r.p.templates) == 0 && !r.p.options.ForceSweep
		if err != nil {
			err = fmt.Errorf("cannot keep the record of provisioned kinds in ConfigMap %s: %w", r, err)
		}
		if err != nil && !unneeded && (refused || round >= patience) && err.Error() != reported {
			reported = err.Error()
			r.p.log.Error(err, "a kind that leaves the config cannot be pruned without the record; check its namespace and the rights there")
		}
		if passed = passed || err == nil || refused; passed || round >= patience {
			r.mu.Lock()
			if r.err = err; passed {
				r.err = nil
			}
			r.mu.Unlock()
			settle()
		}

		delay := dispatch.Backoff(round)
		if (err == nil || unneeded) && !slices.ContainsFunc(r.p.allKinds(), (*kind).retired) {
			delay = recordEvery
		}
		if !dispatch.Sleep(ctx, delay) {
			return
		}
	}
}

// isRefusal tells an answer that waiting will not change from a passing fault.
func isRefusal(err error) bool {
	code := kube.Code(err)
	return code == http.StatusForbidden || code == http.StatusNotFound || errors.Is(err, errNotARecord)
}

func (r *record) sync(ctx context.Context, follow func(*kind)) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	client := r.p.core.ConfigMaps(r.namespace)
	stored, err := client.Get(ctx, r.name, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	if missing {
		stored = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: r.name}, Data: map[string]string{recordKey: ""}}
	} else if err != nil {
		return err
	}
	text, ok := stored.Data[recordKey]
	if !ok {
		return errNotARecord
	}

	listed, lines := parseRecord(text)
	for _, gvk := range listed {
		if k := r.p.addRetired(gvk); k != nil {
			follow(k)
		}
	}
	var finished []*kind
	for _, k := range r.p.allKinds() {
		switch {
		case k.retired() && r.finished(ctx, k, slices.Contains(listed, k.gvk)):
			finished = append(finished, k)
		case !manifest.HoldsData(k.gvk.GroupKind()):
			lines = append(lines, k.gvk.GroupVersion().String()+" "+k.gvk.Kind+"\n")
		}
	}
	slices.Sort(lines)
	switch stored.Data[recordKey] = strings.Join(lines, ""); {
	case stored.Data[recordKey] == text:
	case missing:
		_, err = client.Create(ctx, stored, metav1.CreateOptions{FieldManager: r.p.host.Name})
	default:
		_, err = client.Update(ctx, stored, metav1.UpdateOptions{FieldManager: r.p.host.Name})
	}
	if err == nil {
		r.p.dropRetired(finished)
	}
	return err
}

// finished reports whether a retired kind has no objects left in any shard, or
// cannot be read and has been struck from the record by hand.
func (r *record) finished(ctx context.Context, k *kind, listed bool) bool {
	loaded, err := k.state(1)
	if err != nil {
		return !listed
	}
	if !loaded || len(k.tenants()) > 0 {
		return false
	}
	tenants := map[string]bool{}
	return k.census(ctx, tenants) == nil && len(tenants) == 0
}

// parseRecord also returns the lines that it does not understand, so that they are kept.
func parseRecord(text string) (kinds []schema.GroupVersionKind, others []string) {
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		if gv, err := schema.ParseGroupVersion(words[0]); len(words) == 2 && err == nil && !strings.HasPrefix(words[0], "#") {
			kinds = append(kinds, gv.WithKind(words[1]))
		} else {
			others = append(others, strings.TrimSpace(line)+"\n")
		}
	}
	return kinds, others
}
