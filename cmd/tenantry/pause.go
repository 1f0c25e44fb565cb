package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/app/daemon"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

func newPauseCommand() *cobra.Command {
	var reason string
	cmd := annotating("pause", &reason, "is paused. Tenantry writes nothing to its objects until: tenantry resume")
	cmd.Short = "Stop every write to a namespace's objects, those of a leave included"
	cmd.Long = cmd.Short + `.

It sets the annotation ` + manifest.PausedAnnotation + `, and needs patch on the Namespace. Every install obeys it,
except one that has only a list of namespaces, and so does not read them.`
	cmd.Example = `  tenantry pause team-a --reason "incident 4711"`
	cmd.Flags().StringVar(&reason, "reason", "no reason was given", "`TEXT` that status, explain and diff show")
	return cmd
}

func newResumeCommand() *cobra.Command {
	cmd := annotating("resume", nil, "is not paused. Tenantry puts back what differs from the config; to see how it does: tenantry explain")
	cmd.Short = "Let Tenantry write to a paused namespace again"
	cmd.Long = cmd.Short + `. Edits that the config does not have are then undone,
so look at "tenantry diff" first. It needs patch on the Namespace.`
	cmd.Example = "  tenantry resume team-a"
	return cmd
}

// annotating returns a command that sets a Namespace's pause to reason, or with nil removes it.
func annotating(verb string, reason *string, result string) *cobra.Command {
	var cluster kubeconfigFlags
	cmd := &cobra.Command{
		Use: verb + " NAMESPACE",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("name one namespace, as in: tenantry %s team-a", verb)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			restConfig, _, err := daemon.Kubeconfig(cluster.kubeconfig, cluster.context)
			if err != nil {
				return err
			}
			client, disconnect, err := daemon.Connect(restConfig)
			if err != nil {
				return err
			}
			defer disconnect()
			patch, err := json.Marshal(map[string]map[string]map[string]*string{"metadata": {"annotations": {manifest.PausedAnnotation: reason}}})
			if err != nil {
				return err
			}
			ns, err := client.CoreV1().Namespaces().Patch(cmd.Context(), args[0], types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "tenantry-pause"})
			if err != nil {
				return fmt.Errorf("cannot %s %q: %w", verb, args[0], err)
			}
			fmt.Fprintln(cmd.OutOrStdout(), ns.Name, result, ns.Name)
			return nil
		},
	}
	cluster.addTo(cmd)
	return cmd
}
