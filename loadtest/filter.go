package loadtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/report"
	"github.com/tenantry/tenantry/subscribers/provision"
)

func newFilterCommand() *cobra.Command {
	defaults := settings{load: fixture.Load{Tenants: 20, Others: 200, Objects: 20}, runs: 1, timeout: 2 * time.Minute, sharding: true}
	var starts int
	cmd := defaults.command("filter", "Compare the bytes and the server's CPU with its own filter and without",
		func(ctx context.Context, a *arena) error { return runFilter(ctx, a, starts) })
	cmd.Flags().IntVar(&starts, "starts", 30, "starts of a Manager for each figure")
	cmd.Flags().Lookup("contenders").Hidden, cmd.Flags().Lookup("profiles").Hidden, cmd.Flags().Lookup("runs").Hidden = true, true, true
	return cmd
}

// A tap counts the bytes that arrive for one resource. If plain, it takes the filter off each request.
type tap struct {
	next     http.RoundTripper
	resource string
	plain    bool
	bytes    *atomic.Int64
}

func (t tap) RoundTrip(request *http.Request) (*http.Response, error) {
	if query := request.URL.Query(); t.plain && query.Has("shardSelector") {
		query.Del("shardSelector")
		request = request.Clone(request.Context())
		request.URL.RawQuery = query.Encode()
	}
	response, err := t.next.RoundTrip(request)
	if err == nil && request.URL.Path == "/api/v1/"+t.resource {
		response.Body = tapped{response.Body, t.bytes}
	}
	return response, err
}

type tapped struct {
	io.ReadCloser
	bytes *atomic.Int64
}

func (t tapped) Read(p []byte) (int, error) {
	n, err := t.ReadCloser.Read(p)
	t.bytes.Add(int64(n))
	return n, err
}

func (t tap) on(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return tap{next, t.resource, t.plain, t.bytes} })
	return config
}

type filterFigures struct{ kilobytes, serverSeconds float64 }

func runFilter(ctx context.Context, a *arena, starts int) error {
	if !a.fixture.Cluster.HasSharding() {
		return errors.New("this Kubernetes has no ShardedListAndWatch; use 1.37")
	}
	config, err := clientcmd.BuildConfigFromFlags("", a.fixture.Kubeconfig)
	if err != nil {
		return err
	}
	var results report.Results[filterFigures]
	var targets []report.Target
	bytes := report.Column[filterFigures]{Title: "kB received", Of: func(f filterFigures) float64 { return f.kilobytes }}
	cpu := report.Column[filterFigures]{Title: "Server CPU s", Digits: 2, Of: func(f filterFigures) float64 { return f.serverSeconds }}
	all := a.fixture.Everyone().Namespaces
	// The last is near where the filter stops being used.
	for i, tenants := range []int{a.load.Tenants, len(all) / 5, len(all) * 7 / 20} {
		row := fmt.Sprint(tenants, " tenants")
		figures, err := startInTurns(ctx, a, config, all[:tenants], starts)
		if err != nil {
			return err
		}
		results.Add(row, figures[false])
		results.Add(row+", unfiltered", figures[true])
		targets = append(targets, results.Ratio(row, cpu, 1, "no filter", row+", unfiltered"))
		if i == 0 {
			targets = append(targets, results.Ratio(row, bytes, 0.1, "no filter", row+", unfiltered"))
		}
	}
	busiest, alone, err := changeUnderReplicas(ctx, a, config, all[:min(len(all), 5*a.load.Tenants)])
	if err != nil {
		return err
	}
	a.describe()
	results.Print(&a.sheet, bytes, cpu)
	return a.sheet.Judge(append(targets, report.Target{Name: "bytes that the busiest of three provisioning replicas receives, against no filter", Value: busiest / alone, Max: 0.45, Cost: true}))
}

func selectorOf(namespaces []string) string {
	return fmt.Sprintf("%s in (%s)", corev1.LabelMetadataName, strings.Join(namespaces, ","))
}

// startInTurns loads the tenants' Pods again and again, with the filter and without.
func startInTurns(ctx context.Context, a *arena, config *rest.Config, tenants []string, starts int) (map[bool]filterFigures, error) {
	figures := map[bool]filterFigures{}
	for i := range 2 * starts {
		t := tap{resource: "pods", plain: i%2 == 1, bytes: new(atomic.Int64)}
		before, _ := a.fixture.Cluster.APIServerCPU()
		mgr, err := tenantry.New(t.on(config), tenantry.Options{Selector: selectorOf(tenants)})
		if err == nil {
			_, err = tenantry.Watch[*corev1.Pod](mgr, tenantry.WatchOptions{Scope: tenantry.ScopeCluster})
		}
		if err != nil {
			return nil, err
		}
		running, stop := context.WithTimeout(ctx, a.timeout)
		mgr.Go(func(ctx context.Context) {
			select {
			case <-mgr.Ready():
			case <-ctx.Done():
			}
			stop()
		})
		err = mgr.Run(running)
		stop()
		after, unread := a.fixture.Cluster.APIServerCPU()
		if err := errors.Join(err, unread, ctx.Err()); err != nil {
			return nil, err
		}
		figures[t.plain] = filterFigures{float64(t.bytes.Load()) / 1000, figures[t.plain].serverSeconds + (after - before).Seconds()}
	}
	return figures, nil
}

// changeUnderReplicas has three replicas provision the tenants, and counts what each receives while every object is
// edited. They are five times the tenants, since a few fall unevenly on the shards. A fourth watch, without a filter, receives it all.
func changeUnderReplicas(ctx context.Context, a *arena, config *rest.Config, tenants []string) (busiest, alone float64, err error) {
	all := []string{"get", "list", "watch", "create", "update", "patch", "delete"}
	if err := a.fixture.Grant(ctx, "", rbacv1.PolicyRule{APIGroups: []string{"", "coordination.k8s.io"}, Resources: []string{"serviceaccounts", "configmaps", "leases"}, Verbs: all}); err != nil {
		return 0, 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	account := &unstructured.Unstructured{}
	account.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ServiceAccount"))
	account.SetName("runner")
	var taps []tap
	var replicas []*tenantry.Manager
	for range 3 {
		taps = append(taps, tap{resource: "serviceaccounts", bytes: new(atomic.Int64)})
		mgr, err := tenantry.New(taps[len(taps)-1].on(config), tenantry.Options{Name: "filter", Selector: selectorOf(tenants), Coordination: &tenantry.Coordination{Namespace: "default"}})
		if err == nil {
			err = provision.Register(mgr, provision.Options{Objects: []*unstructured.Unstructured{account}})
		}
		if err != nil {
			return 0, 0, err
		}
		replicas = append(replicas, mgr)
		running.Go(func() { _ = mgr.Run(ctx) }) // a failure shows as tenants that are not served
	}
	err = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
		served := 0
		for _, mgr := range replicas {
			if len(mgr.Tenants()) == 0 {
				return false, nil
			}
			served += len(mgr.Tenants())
		}
		return served == len(tenants), nil
	})
	if err != nil {
		return 0, 0, fmt.Errorf("the replicas do not share the tenants: %w", err)
	}
	return editAccounts(ctx, a, config, tenants, taps)
}

func editAccounts(ctx context.Context, a *arena, config *rest.Config, tenants []string, replicas []tap) (busiest, alone float64, err error) {
	whole := tap{resource: "serviceaccounts", bytes: new(atomic.Int64)}
	plain, err := dynamic.NewForConfig(whole.on(config))
	if err != nil {
		return 0, 0, err
	}
	watcher, err := plain.Resource(corev1.SchemeGroupVersion.WithResource("serviceaccounts")).Watch(ctx, metav1.ListOptions{LabelSelector: "tenantry.io/owner=filter"})
	if err != nil {
		return 0, 0, err
	}
	defer watcher.Stop()
	for range tenants {
		<-watcher.ResultChan()
	}
	for _, t := range append(replicas[:len(replicas):len(replicas)], whole) {
		t.bytes.Store(0)
	}
	for round := range 10 {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"round":"%d"}}}`, round)
		for _, tenant := range tenants {
			if _, err := a.fixture.Cluster.Admin().CoreV1().ServiceAccounts(tenant).Patch(ctx, "runner", types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
				return 0, 0, err
			}
			<-watcher.ResultChan()
		}
	}
	for _, t := range replicas {
		busiest = max(busiest, float64(t.bytes.Load()))
	}
	return busiest, float64(whole.bytes.Load()), nil
}
