package loadtest

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/probe"
	"github.com/tenantry/tenantry/loadtest/internal/relay"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

type cutScenario struct{ down time.Duration }

func newCutCommand() *cobra.Command {
	var s cutScenario
	defaults := settings{
		load: fixture.Load{Tenants: 20, Objects: 8}, runs: 3, timeout: 2 * time.Minute,
		contenders: []string{"tenantry", string(contender.PerNamespaceList)},
	}
	cmd := defaults.command("cut", "Cut the connection to a server that stays up, and count the LISTs that follow", s.run)
	cmd.Flags().DurationVar(&s.down, "down", 700*time.Millisecond, "time until connections are accepted again")
	return cmd
}

func (s *cutScenario) run(ctx context.Context, a *arena) error {
	if s.down <= 0 {
		return errors.New("--down must be above 0")
	}
	writer, targets, err := a.probes(ctx, a.fixture.Tenants.Namespaces, probe.BuiltIn...)
	if err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", a.fixture.Kubeconfig)
	if err != nil {
		return err
	}
	link, err := relay.Start(ctx, strings.TrimPrefix(config.Host, "https://"))
	if err != nil {
		return err
	}
	defer link.Close()
	config.Host = "https://" + link.Address
	kubeconfig := filepath.Join(a.fixture.Cluster.Dir(), "relayed.kubeconfig")
	if err := localcluster.WriteKubeconfig(kubeconfig, config); err != nil {
		return err
	}

	var results recoveries
	err = a.inTurn(func(name contender.Name) error {
		spec := a.spec(name, a.fixture.Tenants)
		spec.Kubeconfig = kubeconfig
		r, err := s.once(ctx, a, spec, link, writer, targets)
		results.add(name, r)
		return err
	})
	if err != nil {
		return err
	}
	a.describe()
	a.sheet.Describe("The connection is cut for %s, and then %d objects change. Tenantry's one LIST is of a single Namespace, for etcd's revision.", s.down, len(targets))
	lists := recoveryColumn{Title: "Answered\nLISTs", Of: func(r recovery) float64 { return float64(r.Loads) }}
	results.exact.Print(&a.sheet, freshAfter, lists)
	var limits []report.Target
	for _, row := range tenantryRows {
		limits = slices.Concat(limits, results.exact.AtMost(row, 1, lists))
	}
	return a.sheet.Judge(limits)
}

func (s *cutScenario) once(ctx context.Context, a *arena, spec contender.Spec, link *relay.Relay, writer *probe.Writer, targets []probe.Target) (r recovery, err error) {
	process, err := a.settledAsIs(ctx, spec)
	if err != nil {
		return r, err
	}
	defer process.Kill()
	if err := link.Cut(ctx, s.down); err != nil {
		return r, err
	}
	back := time.Now()
	if err := writer.WriteAll(ctx, targets); err != nil {
		return r, err
	}
	arrivals, lacking, err := a.awaitArrivals(ctx, process, targets, back)
	if err != nil {
		return r, err
	}
	r.finished, r.fresh = lacking == 0, lastFirstArrival(arrivals).Sub(back)
	r.Status, err = process.Status(ctx)
	return r, err
}
