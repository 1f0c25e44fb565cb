package provision

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// storage is never in the record, and keeps its marks when it leaves the config.
var storage = []schema.GroupVersionKind{
	corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), corev1.SchemeGroupVersion.WithKind("PersistentVolume"),
	manifest.Definition.WithVersion("v1"),
}

// Uninstall takes our marks off every object, and then deletes the record. The objects stay, and
// so do the fields that were patched, unless deleteObjects is set. Even then, storage and what
// was to be kept stay. It fails if a process of this install still runs.
//
// If the report has problems, the record stays, and another call goes on from there.
func Uninstall(ctx context.Context, config *rest.Config, manager tenantry.Options, opts Options, deleteObjects bool) (*Report, error) {
	s, err := takeSnapshot(ctx, config, manager, opts, storage)
	if err != nil {
		return nil, err
	}
	defer s.close()
	if s.unread != nil && !s.record.notNeeded() && !errors.Is(s.unread, plan.ErrNotARecord) {
		return nil, s.unread
	}
	if err := s.checkStopped(ctx); err != nil {
		return nil, err
	}
	if err := s.addKept(ctx); err != nil {
		return nil, err
	}
	var mu sync.Mutex // guards s.report
	var group errgroup.Group
	group.SetLimit(sweepWorkers)
	for _, name := range s.namespaces() {
		in, w, _ := s.input(ctx, name) // a kind that the server does not know has no objects
		in.Situation, in.Keep, in.Since = plan.Uninstalled, !deleteObjects, in.Now
		group.Go(func() error {
			u := &uninstaller{writer: w, in: in}
			problems := plan.Settle(ctx, in, u).Problems
			mu.Lock()
			defer mu.Unlock()
			s.report.Changes = append(s.report.Changes, u.done...)
			s.note(in, problems)
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil || len(s.report.Problems) > 0 || !s.recorded {
		return s.report, err
	}
	if err := s.core.ConfigMaps(s.record.namespace).Delete(ctx, s.record.name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return s.report, fmt.Errorf("cannot delete ConfigMap %s: %w", s.record, err)
	}
	s.report.DeletedRecord = s.record.String()
	return s.report, nil
}

// checkStopped poses as a rival, to which any process that runs answers in the record.
func (s *snapshot) checkStopped(ctx context.Context) error {
	if s.stored.Generation == 0 {
		return nil
	}
	var beat int
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		stored, r, err := s.record.read(ctx)
		if err == nil {
			beat, r.RivalAt = r.Beat, time.Now().UTC()
			_, err = s.record.write(ctx, stored, r)
		}
		return err
	})
	for began := time.Now(); err == nil && time.Since(began) < pollEvery+2*pollWhileHeld && dispatch.Sleep(ctx, pollWhileHeld/2); {
		var r *plan.Record
		if _, r, err = s.record.read(ctx); err == nil && r.Beat != beat {
			return fmt.Errorf("a process named %s still runs, and would put everything back; stop it first", s.install.Name)
		}
	}
	if err = errors.Join(err, ctx.Err()); err != nil {
		return fmt.Errorf("cannot find out from ConfigMap %s whether a process still runs: %w", s.record, err)
	}
	return nil
}

// addKept puts the objects that were released into the views, which otherwise lack them.
func (s *snapshot) addKept(ctx context.Context) error {
	for _, k := range s.kinds.all() {
		resource, resolved := k.located()
		if !resolved || k.key.Patch {
			continue
		}
		var kept []*plan.Live
		query := feed.Query{Resource: resource, Labels: manifest.KeptLabel + "=" + s.install.Name}
		err := s.list(ctx, query, func() { kept = nil }, func(raw *wire.Object) error {
			if live := k.read(raw); live != nil {
				kept = append(kept, live)
			}
			return nil
		})
		if err != nil {
			return err
		}
		for _, live := range kept {
			k.view.put(live)
		}
	}
	return nil
}

// An uninstaller is a writer whose deletes were approved by the command that asked for them.
type uninstaller struct {
	*writer
	in   *plan.Input
	done []Change
}

func (u *uninstaller) Admit(_ context.Context, ready []plan.Step, later int) ([]plan.Step, plan.Hold, error) {
	granted, hold := plan.Gate{Force: true}.Admit(&plan.Record{}, plan.Request{Ready: len(ready), Later: later}, time.Now())
	return ready[:granted], hold, nil
}

func (u *uninstaller) Do(ctx context.Context, step plan.Step) (*plan.Live, error) {
	live, err := u.writer.Do(ctx, step)
	if err == nil {
		u.done = append(u.done, changeOf(u.in, step))
	}
	return live, err
}
