package main

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/daemon"
)

// keyFlags override keys of the file. They are strings, so that the file's parser judges both.
var keyFlags = []struct{ flag, key, usage string }{
	{"preset", "preset", "`NAME` of a built-in config, which the file and other flags override: fission"},
	{"control-plane-namespace", "controlPlaneNamespace", "with --preset fission, bind the executor, router and buildermgr of this `NAMESPACE` in each tenant"},
	{"name", "name", "`NAME` of this install: its condition, field manager and Leases"},
	{"selector", "selector", "label `SELECTOR` that makes a namespace a tenant"},
	{"namespaces", "namespaces", "comma-separated `NAMES` that are tenants whatever their labels"},
	{"shards", "shards", "`NUMBER` of shards (default 16)"},
	{"workers", "workers", "`NUMBER` of concurrent calls per shard (default 4)"},
	{"max-loads", "maxLoads", "`NUMBER` of lists in flight (default 16)"},
	{"resync", "resync", "`DURATION` between a tenant's resyncs (default 30m)"},
	{"drain-timeout", "drainTimeout", "`DURATION` that stopping may take (default 20s)"},
	{"conditions", "conditions", "keep a condition on each Namespace (default true with a selector)"},
	{"requires", "requires", "comma-separated `NAMES` of components that a tenant waits for"},
}

// settings are the flags of every command that acts on one config.
type settings struct {
	source configFlags
	kubeconfigFlags
}

// configFlags say where a config is.
type configFlags struct{ file, from string }

func (c *configFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&c.file, "config", "c", "", "config `FILE`, or the output of helm template or kustomize build; - for standard input")
	cmd.Flags().StringVar(&c.from, "config-from", "", "`OBJECT` that holds the config: configmap/NAMESPACE/NAME or secret/NAMESPACE/NAME")
}

func (c *configFlags) load(cmd *cobra.Command, cluster kubeconfigFlags, overrides ...config.Override) (*config.Config, error) {
	if !cmd.Flags().Changed("config-from") {
		return config.Load(c.file, overrides...)
	}
	if c.file != "" {
		return nil, errors.New("--config and --config-from each give the whole config; use one of them")
	}
	ref, err := config.ParseRef(c.from)
	if err != nil {
		return nil, err
	}
	restConfig, _, err := daemon.Kubeconfig(cluster.kubeconfig, cluster.context)
	if err != nil {
		return nil, err
	}
	return daemon.LoadFrom(cmd.Context(), restConfig, ref, overrides...)
}

// kubeconfigFlags choose a cluster, as kubectl's do.
type kubeconfigFlags struct{ kubeconfig, context string }

func (k *kubeconfigFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&k.kubeconfig, "kubeconfig", "", "kubeconfig `FILE` (default $KUBECONFIG, ~/.kube/config, then the Pod's account)")
	cmd.Flags().StringVar(&k.context, "context", "", "`NAME` of the kubeconfig context")
}

func (s *settings) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	s.source.addTo(cmd)
	s.addTo(cmd)
	for _, f := range keyFlags {
		flags.String(f.flag, "", f.usage)
	}
	flags.Lookup("conditions").NoOptDefVal = "true"
}

func (s *settings) load(cmd *cobra.Command) (*config.Config, error) {
	return s.source.load(cmd, s.kubeconfigFlags, overridesOf(cmd)...)
}

func overridesOf(cmd *cobra.Command) (overrides []config.Override) {
	for _, f := range keyFlags {
		if flag := cmd.Flags().Lookup(f.flag); flag.Changed {
			overrides = append(overrides, config.Override{Flag: "--" + f.flag, Key: f.key, Value: flag.Value.String()})
		}
	}
	return overrides
}

// cluster finds the cluster, and gives c the process's own namespace if it names none.
func (s *settings) cluster(c *config.Config) (*rest.Config, error) {
	restConfig, namespace, err := daemon.Kubeconfig(s.kubeconfig, s.context)
	c.Provision.Namespace = cmp.Or(c.Provision.Namespace, namespace)
	return restConfig, err
}
