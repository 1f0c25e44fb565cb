package daemon

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/kubernetes"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/subscribers/provision"
)

// rightsGrace is how long a new config waits for the rights and kinds that it adds. Helm and Argo CD
// apply a ConfigMap before the roles and CRDs that come with it, and every tenant would fail meanwhile.
const rightsGrace = 30 * time.Second

// An updater takes the keys that need no restart.
type updater interface {
	Update(opts provision.Options, selector string, namespaces []string) error
	Refuse(why error)
}

// tenantsOnly is the updater of an install without a name, which provisions nothing and has no record.
type tenantsOnly struct {
	manager *tenantry.Manager
	listed  []string
}

func (t *tenantsOnly) Update(_ provision.Options, selector string, namespaces []string) error {
	if selector != "" {
		if err := t.manager.SetSelector(selector); err != nil {
			return err
		}
	}
	for _, name := range namespaces {
		_, _ = t.manager.AddNamespace(name) // the config's parser has checked it
	}
	for _, name := range t.listed {
		if !slices.Contains(namespaces, name) {
			t.manager.RemoveNamespace(name)
		}
	}
	t.listed = namespaces
	return nil
}

func (*tenantsOnly) Refuse(error) {}

// A reloader puts new configs in force, and reports those that it cannot. One goroutine uses it.
type reloader struct {
	log     logr.Logger
	target  updater
	started *config.Config                        // whose keys that need a restart are in force
	current Options                               // whose other keys are
	expect  func(context.Context, *config.Config) // is told of each config just before it comes into force

	waitingSince time.Time // zero unless a config waits for its rights
	said         string    // why the stored config is not wholly in force
	warned       []string

	refused, needsRestart prometheus.Gauge
}

func newReloader(opts Options, target updater, registry prometheus.Registerer) *reloader {
	r := &reloader{
		log: opts.Log, target: target, started: opts.Config, current: opts, warned: opts.Config.Warnings,
		expect: func(context.Context, *config.Config) {},
		refused: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "tenantry_config_refused", Help: "1 if the stored config is refused, gone or unreadable, so that an earlier one is in force.",
		}),
		needsRestart: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "tenantry_config_needs_restart", Help: "1 if the stored config has changed a key that is read only at start.",
		}),
	}
	registry.MustRegister(r.refused, r.needsRestart)
	return r
}

// offer reports whether next has been dealt with. If not, it is to be offered again soon.
func (r *reloader) offer(ctx context.Context, client kubernetes.Interface, next *config.Config) (done bool) {
	if err := r.admit(next); err != nil {
		r.refuse(err)
		return true
	}
	old, wanted := r.current.Config, r.current
	wanted.Config = next
	if old.Selector != next.Selector || !slices.Equal(old.Namespaces, next.Namespaces) || !reflect.DeepEqual(r.current.provision(), wanted.provision()) {
		if waits := r.wait(lacking(ctx, client, old, next)); waits || ctx.Err() != nil {
			return false
		}
		r.expect(ctx, next)
		if err := r.target.Update(wanted.provision(), next.Selector, next.Namespaces); err != nil {
			r.expect(ctx, old)
			r.refuse(fmt.Errorf("%s: %w", next.From, err))
			return true
		}
		r.current = wanted
		r.log.Info("applied a new config", "from", next.From.String(), "selector", next.Selector, "namespaces", len(next.Namespaces), "objects", len(next.Provision.Objects))
	}
	r.accept(next)
	return true
}

// admit refuses a config of which no part can apply without the rest.
func (r *reloader) admit(next *config.Config) error {
	switch {
	case next.Name != r.started.Name:
		return fmt.Errorf("%s: name has changed from %q to %q, which is another install and needs a restart", next.From, r.started.Name, next.Name)
	case (next.Selector == "") != (r.started.Selector == ""):
		return fmt.Errorf("%s: adding or removing the selector needs a restart", next.From)
	}
	// A config that the next start would refuse must not look good until then.
	trial := r.current
	trial.Config, trial.Log = next, logr.Discard()
	if _, _, err := newManager(trial, nil); err != nil {
		return fmt.Errorf("%s: %w", next.From, err)
	}
	return nil
}

// wait reports whether a config should go on waiting for what it lacks. In the end it
// applies without, as it would at a start, and the tenants' conditions say what is missing.
func (r *reloader) wait(lacks []string) bool {
	switch {
	case len(lacks) == 0:
		return false
	case r.waitingSince.IsZero():
		r.waitingSince = time.Now()
		r.log.Info("the new config waits for what it needs", "lacks", lacks, "atMost", rightsGrace.String())
	case time.Since(r.waitingSince) >= rightsGrace:
		r.log.Info("the new config applies without all that it needs", "lacks", lacks)
		return false
	}
	return true
}

func (r *reloader) accept(next *config.Config) {
	for _, warning := range next.Warnings {
		if !slices.Contains(r.warned, warning) {
			r.log.Info("check the config", "warning", warning)
		}
	}
	r.warned = next.Warnings
	r.refused.Set(0)
	keys := r.started.NeedsRestart(next)
	if len(keys) == 0 {
		r.needsRestart.Set(0)
		if changed := r.report(nil); changed {
			r.log.Info("the stored config is in force again")
		}
		return
	}
	r.needsRestart.Set(1)
	why := fmt.Errorf("%s: the change of %s needs a restart; the rest is in force", next.From, strings.Join(keys, ", "))
	if changed := r.report(why); changed {
		r.log.Info("the new config needs a restart", "keys", keys)
	}
}

func (r *reloader) refuse(why error) {
	r.refused.Set(1)
	if changed := r.report(why); changed {
		r.log.Error(why, "the new config is refused, and the last good one stays in force")
	}
}

// report ends any wait, and puts why in the record. It returns whether that is news.
func (r *reloader) report(why error) (changed bool) {
	r.target.Refuse(why) // even if it is no news, since an Update clears it
	before := r.said
	r.waitingSince, r.said = time.Time{}, ""
	if why != nil {
		r.said = why.Error()
	}
	return r.said != before
}
