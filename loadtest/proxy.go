package loadtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

type proxyScenario struct {
	events int
	binary string

	kubeconfig, metrics, admin string
}

func newProxyCommand() *cobra.Command {
	var s proxyScenario
	defaults := settings{load: fixture.Load{Tenants: 500, Others: 4500, Objects: fixture.Reference().Objects}, runs: 1, timeout: 5 * time.Minute}
	cmd := defaults.command("proxy", "Compare a stock client-go program through the proxy with the same on the server", s.run)
	flags := cmd.Flags()
	flags.IntVar(&s.events, "events", 1000, "changes whose delay is measured")
	flags.StringVar(&s.binary, "daemon", "", "`path` of the tenantry program; by default it is built, which needs Go and the clone")
	flags.Lookup("contenders").Hidden, flags.Lookup("profiles").Hidden, flags.Lookup("runs").Hidden = true, true, true
	return cmd
}

func (s *proxyScenario) run(ctx context.Context, a *arena) error {
	if s.events < 1 || a.load.Objects < 1 || a.load.Others < 1 {
		return errors.New("--events, --objects and --others must be 1 or more")
	}
	direct, err := liveBytes(ctx, a, contender.ClusterWideList, a.fixture.Kubeconfig)
	if err == nil {
		err = s.start(ctx, a)
	}
	if err != nil {
		return err
	}
	through, err := liveBytes(ctx, a, contender.ClusterWideList, s.kubeconfig)
	if err != nil {
		return err
	}
	heap, stacks, err := s.memory(ctx)
	if err != nil {
		return err
	}
	before, err := s.lists(ctx)
	if err != nil {
		return err
	}
	for _, restarted := range []contender.Name{contender.ClusterWideList, contender.ClusterWideStreaming} {
		if _, err := liveBytes(ctx, a, restarted, s.kubeconfig); err != nil {
			return err
		}
	}
	after, err := s.lists(ctx)
	if err != nil {
		return err
	}
	p99, err := s.delays(ctx, a)
	if err != nil {
		return err
	}
	join, err := s.slowestJoin(ctx, a)
	if err != nil {
		return err
	}
	own := heap + stacks
	var results report.Results[[2]float64]
	results.Add("the program on the server", [2]float64{direct, p99[0]})
	results.Add("the program through the proxy", [2]float64{through, p99[1]})
	results.Add("the proxy", [2]float64{own, math.NaN()})
	a.describe()
	a.sheet.Describe("Of the proxy's live memory, %.1f MiB is stacks", stacks/(1<<20))
	results.Print(&a.sheet,
		report.Column[[2]float64]{Title: "Live MiB", Digits: 1, Of: func(f [2]float64) float64 { return f[0] / (1 << 20) }},
		report.Column[[2]float64]{Title: "Write to event,\np99 ms", Digits: 2, Of: func(f [2]float64) float64 { return f[1] }})
	return a.sheet.Judge([]report.Target{
		{Name: "live memory of both processes, against the program on the server", Value: (through + own) / direct, Max: 0.25, Cost: true},
		{Name: "live memory of the proxy, against the program with the tenants' objects", Value: own / through, Max: 0.25, Cost: true},
		{Name: "milliseconds added to an event's p99", Value: p99[1] - p99[0], Max: 2, Cost: true},
		{Name: "seconds from a label to the tenant's Pods, at the slowest", Value: join.Seconds(), Max: 1, Cost: true},
		{Name: "LISTs that two restarts of the program send the server", Value: after - before},
	})
}

func liveBytes(ctx context.Context, a *arena, name contender.Name, kubeconfig string) (float64, error) {
	spec := a.spec(name, a.fixture.Tenants)
	spec.Kubeconfig = kubeconfig
	process, _, err := a.started(ctx, spec)
	if err != nil {
		return 0, err
	}
	defer process.Kill()
	usage, err := a.idle(ctx, process)
	return float64(usage.LiveBytes), err
}

// start runs a proxy, which ends with the cluster.
func (s *proxyScenario) start(ctx context.Context, a *arena) error {
	addresses, err := localcluster.FreeAddresses(3)
	if err = errors.Join(err, buildDaemon(ctx, a, &s.binary)); err != nil {
		return err
	}
	s.kubeconfig, s.metrics, s.admin = filepath.Join(a.fixture.Cluster.Dir(), "proxy.kubeconfig"), addresses[1], addresses[2]
	process, err := a.fixture.Cluster.Spawn("proxy", exec.Command(s.binary, "proxy", "--selector", a.fixture.Tenants.Selector, "--on-leave", "delete",
		"--kubeconfig", a.fixture.Kubeconfig, "--write-kubeconfig", s.kubeconfig, "--serve", addresses[0], "--listen", s.metrics, "--admin-listen", s.admin))
	if err != nil {
		return err
	}
	return process.Await(ctx, a.timeout, func(ctx context.Context) error { return askReadyz(ctx, s.metrics) })
}

// memory is measured as a contender's is, straight after two collections.
func (s *proxyScenario) memory(ctx context.Context) (heap, stacks float64, err error) {
	url := "http://" + s.admin + "/debug/pprof/heap?gc=1&debug=1"
	if _, err := scrape(ctx, url); err != nil {
		return 0, 0, err
	}
	values, err := scrape(ctx, url, "# HeapAlloc =", "# Stack =")
	if err != nil {
		return 0, 0, err
	}
	return values[0], values[1], nil
}

func (s *proxyScenario) lists(ctx context.Context) (float64, error) {
	values, err := scrape(ctx, "http://"+s.metrics+"/metrics", `tenantry_api_requests_total{code="200",verb="list"}`)
	if err != nil {
		return 0, err
	}
	return values[0], nil
}

// scrape reads the numbers with which some lines of a page go on.
func scrape(ctx context.Context, url string, lines ...string) ([]float64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	page, err := io.ReadAll(response.Body)
	if err = errors.Join(err, response.Body.Close()); err != nil {
		return nil, err
	}
	values := make([]float64, len(lines))
	for i, start := range lines {
		_, rest, _ := strings.Cut(string(page), "\n"+start+" ")
		if _, err := fmt.Sscan(rest, &values[i]); err != nil {
			return nil, fmt.Errorf("%s has no line %s: %w", url, start, err)
		}
	}
	return values, nil
}

// delays times each change from its write to a watch on the server, and to one through the proxy. It returns their p99 in milliseconds.
func (s *proxyScenario) delays(ctx context.Context, a *arena) (p99 [2]float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	var arrivals [2]chan time.Time
	var pods []corev1.Pod
	for i, kubeconfig := range []string{a.fixture.Kubeconfig, s.kubeconfig} {
		var watcher watch.Interface
		if pods, watcher, err = watchPods(ctx, kubeconfig); err != nil { // the proxy's Pods, in the end
			return p99, err
		}
		defer watcher.Stop()
		arrivals[i] = make(chan time.Time, s.events+1)
		go func() {
			defer close(arrivals[i])
			for range watcher.ResultChan() {
				arrivals[i] <- time.Now()
			}
		}()
	}
	var delays [2][]time.Duration
	for n := range s.events {
		pod, began := &pods[n*7%len(pods)], time.Now()
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"change":"%d"}}}`, n)
		if _, err := a.fixture.Cluster.Admin().CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			return p99, err
		}
		for i := range arrivals {
			at, open := <-arrivals[i]
			if !open {
				return p99, errors.New("a watch has ended")
			}
			delays[i] = append(delays[i], at.Sub(began))
		}
	}
	for i := range delays {
		slices.Sort(delays[i])
		p99[i] = delays[i][len(delays[i])*99/100].Seconds() * 1000
	}
	return p99, nil
}

// slowestJoin labels namespaces in turn, and times each until an open watch through the proxy has its first Pod.
func (s *proxyScenario) slowestJoin(ctx context.Context, a *arena) (slowest time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	_, watcher, err := watchPods(ctx, s.kubeconfig)
	if err != nil {
		return 0, err
	}
	defer watcher.Stop()
	for _, namespace := range a.fixture.Others.Namespaces[:min(a.load.Others, 50)] {
		began := time.Now()
		if err := a.fixture.Relabel(ctx, namespace, true); err != nil {
			return 0, err
		}
		for arrived := false; !arrived; {
			pod, ok := (<-watcher.ResultChan()).Object.(*corev1.Pod)
			if !ok {
				return 0, fmt.Errorf("the watch ended before it had a Pod of %s", namespace)
			}
			arrived = pod.Namespace == namespace
		}
		slowest = max(slowest, time.Since(began))
	}
	return slowest, nil
}

// watchPods lists all Pods, and watches from there.
func watchPods(ctx context.Context, kubeconfig string) ([]corev1.Pod, watch.Interface, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, nil, err
	}
	config.ContentType = "application/vnd.kubernetes.protobuf"
	all := kubernetes.NewForConfigOrDie(config).CoreV1().Pods("")
	list, err := all.List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return nil, nil, err
	}
	watcher, err := all.Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	return list.Items, watcher, err
}
