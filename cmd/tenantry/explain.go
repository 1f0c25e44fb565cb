package main

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/daemon"
	"github.com/tenantry/tenantry/internal/app/inspect"
	"github.com/tenantry/tenantry/subscribers/provision"
)

func newExplainCommand() *cobra.Command {
	var (
		flags  lookFlags
		source configFlags
	)
	cmd := &cobra.Command{
		Use:   "explain NAMESPACE",
		Short: "Say whether a namespace is a tenant, who serves it, and what is failing",
		Long: `Say, for each component, whether a namespace is its tenant, which shard and replica serve it,
which part is failing and why, and which deletions are held there. It needs get on the namespace,
list on leases for the owner, and for held deletions the same right as status.

With --config it also lists the tenant's objects: which manifest each follows, why one is
skipped or failing, and what a leave would do to it. That needs the rights of diff.

As with kubectl describe, the exit code is 0 whatever the answer, and 1 if the namespace cannot be read.`,
		Example: `  tenantry explain team-a
  tenantry explain team-a --config tenantry.yaml   # also its objects, or why it is not a tenant
  tenantry explain team-a -o json`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one namespace, as in: tenantry explain team-a")
			}
			return nil
		},
		ValidArgsFunction: func(cmd *cobra.Command, args []string, _ string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
			if len(args) == 0 {
				// A shell has no place for the error.
				stored, _ := flags.look(cmd, func(r inspect.Reader) (inspect.Stored, error) { return r.All(cmd.Context()) })
				for _, ns := range stored.Namespaces {
					names = append(names, ns.Name)
				}
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var c *config.Config
			if source != (configFlags{}) {
				if c, err = source.load(cmd, flags.kubeconfigFlags); err != nil {
					return err
				}
			}
			stored, err := flags.look(cmd, func(r inspect.Reader) (inspect.Stored, error) {
				s, err := r.One(cmd.Context(), args[0])
				if err != nil {
					return s, err
				}
				return r.WithRecords(cmd.Context(), s, c), nil
			})
			if err != nil {
				return err
			}
			explanation := stored.Explain(c)
			if c != nil && stored.ShouldHaveObjects(c) {
				report, err := flags.preview(cmd, c, args[0])
				explanation.AddObjects(&stored.Namespaces[0], c, report, err)
			}
			return show(cmd, flags.format, explanation, explanation.Warnings, inspect.Printer.Explanation)
		},
	}
	flags.addFlags(cmd)
	source.addTo(cmd)
	return cmd
}

func (l *lookFlags) preview(cmd *cobra.Command, c *config.Config, namespace string) (*provision.Report, error) {
	restConfig, home, err := daemon.Kubeconfig(l.kubeconfig, l.context)
	if err != nil {
		return nil, err
	}
	c.Provision.Namespace = cmp.Or(c.Provision.Namespace, l.leaseNamespace, home)
	return daemon.Preview(cmd.Context(), daemon.Options{Config: c, REST: restConfig}, namespace)
}
