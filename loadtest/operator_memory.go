package loadtest

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

func newOperatorMemoryCommand() *cobra.Command {
	defaults := settings{
		load: fixture.Load{Tenants: 1000, Objects: fixture.Reference().Objects, Varied: true}, runs: 1, timeout: 3 * time.Minute,
		contenders: []string{"operator"},
	}
	var rest time.Duration
	cmd := defaults.command("operator-memory", "Compare the memory of a stock manager with that of three replicas, on varied objects",
		func(ctx context.Context, a *arena) error { return runOperatorMemory(ctx, a, rest) })
	cmd.Flags().DurationVar(&rest, "rest", 25*time.Second, "time between the last Reconcile and the measurement")
	return cmd
}

func runOperatorMemory(ctx context.Context, a *arena, rest time.Duration) error {
	leases := rbacv1.PolicyRule{APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}, Verbs: []string{"get", "list", "watch", "create", "update", "delete"}}
	if err := a.fixture.Grant(ctx, contender.LeaseNamespace, leases); err != nil {
		return err
	}
	var results report.Results[start]
	err := a.inTurn(func(name contender.Name) error {
		fullest, err := fullestReplica(ctx, a, name, rest)
		results.Add(string(name), start{Usage: fullest})
		return err
	})
	if err != nil {
		return err
	}
	a.describe()
	results.Print(&a.sheet, liveMemory, peakRSS, clientCPU)
	const stock = "the stock manager"
	return a.sheet.Judge([]report.Target{
		results.Ratio(string(contender.OperatorShared), liveMemory, 0.5, stock, string(contender.OperatorStock)),
		results.Ratio(string(contender.OperatorOwnTenants), liveMemory, 0.35, stock, string(contender.OperatorStock)),
	})
}

// fullestReplica runs three replicas, or the stock manager alone, whose standbys would hold as much.
func fullestReplica(ctx context.Context, a *arena, name contender.Name, rest time.Duration) (fullest contender.Usage, err error) {
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	if err := a.fixture.Cluster.Admin().CoordinationV1().Leases(contender.LeaseNamespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
		return fullest, err
	}
	spec, processes := a.spec(name, a.fixture.Tenants), make([]*contender.Process, 3)
	if spec.Objects = 0; name == contender.OperatorStock {
		processes = processes[:1]
	}
	for i := range processes {
		if processes[i], _, err = a.started(ctx, spec); err != nil {
			return fullest, err
		}
		defer processes[i].Kill()
	}
	var shares []share
	err = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		latest, err := sharesOf(ctx, processes)
		if err != nil {
			return false, err
		}
		shares = latest
		return a.areDone(shares), nil
	})
	if err != nil {
		return fullest, fmt.Errorf("while waiting until each replica has tenants and has reconciled their objects, at %+v: %w", shares, err)
	}
	dispatch.Sleep(ctx, rest)
	for _, p := range processes {
		usage, err := p.Measure(ctx)
		if err != nil {
			return fullest, err
		}
		if usage.LiveBytes > fullest.LiveBytes {
			fullest = usage
		}
	}
	return fullest, nil
}

// A share is what one process serves, and how much it has done.
type share struct{ tenants, reconciles int }

func sharesOf(ctx context.Context, processes []*contender.Process) (shares []share, err error) {
	for _, p := range processes {
		status, err := p.Status(ctx)
		if err != nil {
			return nil, err
		}
		shares = append(shares, share{len(status.Tenants), status.Seen})
	}
	return shares, nil
}

func (a *arena) areDone(shares []share) bool {
	var all share
	for _, s := range shares {
		if len(shares) > 1 && (s.tenants == 0 || s.reconciles < s.tenants*a.load.Objects) {
			return false
		}
		all = share{all.tenants + s.tenants, all.reconciles + s.reconciles}
	}
	return all.reconciles >= a.fixture.Tenants.Objects.Count && (len(shares) == 1 || all.tenants == a.load.Tenants)
}
