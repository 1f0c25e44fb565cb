// Package demo shows the daemon at work on a throwaway local cluster. The daemon is
// a process of its own, and every figure comes from its metrics or from the cluster.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"time"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenantry/tenantry/internal/localcluster"
)

const (
	maxTenants = 50_000
	churnRate  = 20 // label changes a second
)

// Options sizes the demo.
type Options struct {
	Tenants  int
	Duration time.Duration // of the churn
	Stay     bool          // keep running after the summary, until ctx ends
}

type demo struct {
	Options
	screen     *screen
	cluster    *localcluster.Cluster
	kubeconfig string // the admin's, for the user to try kubectl with
	namespaces *namespaces
	daemon     *daemon
	summary    summary
}

// Run runs the demo, and stops everything that it started before it returns. The
// calling program must have the daemon as its command "run".
func Run(ctx context.Context, opts Options, out io.Writer) (err error) {
	if opts.Tenants < 1 || opts.Tenants > maxTenants {
		return fmt.Errorf("--tenants is %d; it must be from 1 to %d", opts.Tenants, maxTenants)
	}
	if opts.Duration < 0 {
		return fmt.Errorf("--duration is %s; it must be 0s or more", opts.Duration)
	}
	d := &demo{Options: opts, screen: newScreen(out)}
	steps := []step{
		{"Starting etcd and kube-apiserver on loopback", d.startCluster},
		{fmt.Sprintf("Creating %d tenants, and some namespaces that are not", opts.Tenants), d.createNamespaces},
		{"Starting the daemon, with only the rights that its config needs", d.onboard},
		{fmt.Sprintf("Taking labels off and putting them back for %s", opts.Duration), d.churn},
		{"Deleting a RoleBinding behind the daemon's back", d.repair},
	}
	defer func() { err = errors.Join(err, d.stop()) }()
	for i, s := range steps {
		d.screen.heading("[%d/%d] %s", i+1, len(steps), s.title)
		if err := s.run(ctx); ctx.Err() != nil {
			return errors.New("interrupted")
		} else if err != nil {
			return err
		}
	}
	if err := d.report(ctx); err != nil {
		return err
	}
	return d.stay(ctx)
}

type step struct {
	title string
	run   func(context.Context) error
}

func (d *demo) startCluster(ctx context.Context) (err error) {
	// Only someone who stays can delete a namespace, and the controller manager is slow to build.
	d.cluster, err = localcluster.Start(ctx, localcluster.Options{ControllerManager: d.Stay, Progress: d.screen.out})
	if err != nil {
		return err
	}
	d.kubeconfig = filepath.Join(d.cluster.Dir(), "kubeconfig")
	if err := localcluster.WriteKubeconfig(d.kubeconfig, d.cluster.AdminConfig()); err != nil {
		return err
	}
	d.screen.detail("Kubernetes %s is ready. While the demo runs, you can try:", d.cluster.Version())
	d.screen.detail("kubectl --kubeconfig %s get rolebindings -A -l %s", d.kubeconfig, ownerSelector)
	return nil
}

func (d *demo) createNamespaces(ctx context.Context) (err error) {
	d.namespaces, err = createNamespaces(ctx, d.cluster.Admin(), d.Tenants, func(done, all int) {
		d.screen.progress("created", done, all)
	})
	return err
}

func (d *demo) onboard(ctx context.Context) (err error) {
	if d.daemon, err = startDaemon(ctx, d.cluster); err != nil {
		return err
	}
	for _, need := range d.daemon.needs {
		d.screen.detail("may %s", need)
	}
	d.screen.detail("it runs with --force-sweep, or the churn below would be held as a mass departure")
	d.screen.detail("its status page is at http://%s/", d.daemon.adminAddress)
	err = d.await(ctx, func(ctx context.Context) error {
		active, err := d.checkActive(ctx)
		d.screen.progress("active", active, d.Tenants)
		return err
	})
	if err != nil {
		return err
	}
	d.summary.allActive = time.Since(d.daemon.started)
	if err := d.settle(ctx); err != nil {
		return err
	}
	d.screen.detail("each tenant has its ServiceAccount, RoleBinding and condition, and no other namespace does")
	d.summary.before, err = d.daemon.idleMetrics(ctx)
	return err
}

func (d *demo) churn(ctx context.Context) error {
	// Few enough that tenants come back, and do not only leave.
	pool := d.namespaces.tenants[:min(d.Tenants, 100)]
	pace := rate.NewLimiter(churnRate, 1)
	changes := int(d.Duration.Seconds() * churnRate)
	for i := range changes {
		if err := pace.Wait(ctx); err != nil {
			return err
		}
		name := pool[rand.IntN(len(pool))]
		if err := d.namespaces.setLabelled(ctx, name, !d.namespaces.labelled.Has(name)); err != nil {
			return err
		}
		d.screen.progress("label changes", i+1, changes)
	}
	if err := d.settle(ctx); err != nil {
		return err
	}
	away := d.Tenants - d.namespaces.labelled.Len()
	d.screen.detail("tenants now away: %d; their objects and conditions are gone", away)

	for _, name := range pool {
		if err := d.namespaces.setLabelled(ctx, name, true); err != nil {
			return err
		}
	}
	if err := d.settle(ctx); err != nil {
		return err
	}
	d.screen.detail("with every label back, so is every object and condition")
	d.summary.labelChanges = changes + away
	return nil
}

func (d *demo) repair(ctx context.Context) error {
	tenant := d.namespaces.tenants[d.Tenants-1]
	bindings := d.cluster.Admin().RbacV1().RoleBindings(tenant)
	const timeout = time.Minute
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// A watch, because polling would measure its own interval.
	list, err := bindings.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	events, err := bindings.Watch(ctx, metav1.ListOptions{LabelSelector: ownerSelector, ResourceVersion: list.ResourceVersion})
	if err != nil {
		return err
	}
	defer events.Stop()

	began := time.Now()
	if err := bindings.Delete(ctx, objectName, metav1.DeleteOptions{}); err != nil {
		return err
	}
	for event := range events.ResultChan() {
		if event.Type == watch.Added {
			d.summary.repair = time.Since(began)
			d.screen.detail("%s/%s was back after %s", tenant, objectName, round(d.summary.repair))
			return nil
		}
	}
	return d.daemon.process.Explain(fmt.Errorf("RoleBinding %s/%s was not back within %s", tenant, objectName, timeout))
}

func (d *demo) report(ctx context.Context) (err error) {
	if d.summary.after, err = d.daemon.idleMetrics(ctx); err != nil {
		return err
	}
	d.screen.heading("\n%s", d.summary.render())
	if leaks := d.summary.after.leaks; leaks > 0 {
		return d.daemon.process.Explain(fmt.Errorf("tenantry_leaks is %d after the churn", leaks))
	}
	return nil
}

func (d *demo) stay(ctx context.Context) error {
	if !d.Stay {
		d.screen.heading("To keep the cluster and try it with kubectl, add --stay (or: make demo STAY=1).")
		return nil
	}
	tenant := d.namespaces.tenants[0]
	d.screen.heading("Running until Ctrl-C. In another terminal:")
	d.screen.detail("export KUBECONFIG=%s", d.kubeconfig)
	d.screen.detail("kubectl wait --for=condition=%s namespace/%s", conditionType, tenant)
	d.screen.detail("kubectl label namespace %s %s-", tenant, labelKey)
	d.screen.detail("kubectl get serviceaccounts,rolebindings -n %s", tenant)
	d.screen.detail("curl http://%s/metrics", d.daemon.address)
	d.screen.detail("tenantry status")
	d.screen.detail("tenantry explain %s", tenant)
	d.screen.detail("tail -f %s", d.daemon.process.LogPath())
	d.screen.heading("The status page is at http://%s/", d.daemon.adminAddress)
	select {
	case <-ctx.Done():
	case <-d.daemon.process.Done(): // stop reports why
	}
	return nil
}

// stop ends the daemon first, so that its orderly shutdown is part of what the demo checks.
func (d *demo) stop() error {
	if d.cluster == nil {
		return nil
	}
	var err error
	if d.daemon != nil {
		err = d.daemon.process.Terminate(30 * time.Second)
	}
	if err = errors.Join(err, d.cluster.Stop()); err == nil {
		d.screen.heading("Stopped every process, and removed the cluster's files.")
	}
	return err
}

// settle waits until both the daemon and the cluster agree with the labels.
func (d *demo) settle(ctx context.Context) error {
	return d.await(ctx, func(ctx context.Context) error {
		if _, err := d.checkActive(ctx); err != nil {
			return err
		}
		return d.namespaces.verify(ctx)
	})
}

func (d *demo) await(ctx context.Context, check func(context.Context) error) error {
	return d.daemon.process.Await(ctx, 2*time.Minute+time.Duration(d.Tenants)*200*time.Millisecond, check)
}

// checkActive fails unless the daemon has as many tenants as there are labels, all active.
func (d *demo) checkActive(ctx context.Context) (active int, err error) {
	m, err := d.daemon.metrics(ctx)
	if err != nil {
		return 0, err
	}
	active = total(m.activeByShard)
	if want := d.namespaces.labelled.Len(); active != want || m.tenants != want {
		return active, fmt.Errorf("%d namespaces are labelled, but it has %d tenants, %d of them active", want, m.tenants, active)
	}
	return active, nil
}
