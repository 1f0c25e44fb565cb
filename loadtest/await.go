package loadtest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/probe"
)

// awaitNone polls until look finds nothing wrong, or until the time limit. Running out
// of time is a result and not an error, so it only prints some of what was still wrong.
func (a *arena) awaitNone(ctx context.Context, look func() (wrong []string, err error)) (inTime bool, err error) {
	for deadline := time.Now().Add(a.timeout); ; {
		wrong, err := look()
		if err != nil || len(wrong) == 0 {
			return err == nil, err
		}
		if time.Now().After(deadline) {
			fmt.Fprintf(a.progress, "  did not finish in %s; %d left, such as:\n", a.timeout, len(wrong))
			for _, line := range wrong[:min(len(wrong), 3)] {
				fmt.Fprintf(a.progress, "    %s\n", line)
			}
			return false, nil
		}
		if !dispatch.Sleep(ctx, 250*time.Millisecond) {
			return false, ctx.Err()
		}
	}
}

// awaitArrivals waits until each target has reached the handlers with a mark sent at or
// after since. It returns every arrival, of any object, and how many targets did not come.
func (a *arena) awaitArrivals(ctx context.Context, process *contender.Process, targets []probe.Target, since time.Time) (all []probe.Arrival, lacking int, err error) {
	pending := map[types.UID]string{}
	for _, t := range targets {
		pending[t.UID] = fmt.Sprintf("the change to %s %s/%s has not arrived", t.Resource.Resource, t.Namespace, t.Name)
	}
	_, err = a.awaitNone(ctx, func() ([]string, error) {
		arrivals, err := process.Arrivals(ctx)
		for _, arrival := range arrivals {
			if !arrival.Sent.Before(since) {
				delete(pending, arrival.UID)
			}
		}
		all = append(all, arrivals...)
		return slices.Collect(maps.Values(pending)), err
	})
	return all, len(pending), err
}

// probes returns an object of each resource in each of the namespaces, and the means to mark them.
func (a *arena) probes(ctx context.Context, namespaces []string, resources ...schema.GroupVersionResource) (*probe.Writer, []probe.Target, error) {
	writer, err := probe.NewWriter(a.fixture.Cluster.AdminConfig())
	if err != nil {
		return nil, nil, err
	}
	targets, err := writer.OnePerKind(ctx, namespaces, resources...)
	return writer, targets, err
}

// idle waits until a contender has nothing left to do, such as opening its watches, and returns what it has used.
func (a *arena) idle(ctx context.Context, process *contender.Process) (contender.Usage, error) {
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	return process.Measure(ctx)
}
