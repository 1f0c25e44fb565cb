package rig

import (
	"bytes"
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

var rightsKinds = []string{"ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"}

// InstallChart renders Fission's own chart, applies its accounts and rights, and has later processes
// started with its variables. Those that come from a Secret are left out, which turns internal authentication off.
func (c *Cluster) InstallChart(ctx context.Context, values ...string) error {
	rendered, err := c.Command(ctx, nil, "helm", "template", "fission", filepath.Join(c.source, "charts", "fission-all"),
		"--namespace", Home, "--no-hooks", "--kube-version", "1.34.0", "--set", strings.Join(values, ","))
	if err != nil {
		return err
	}
	var rights []byte
	c.env = map[string][]string{}
	for documents := yaml.NewYAMLToJSONDecoder(bytes.NewReader(rendered)); ; {
		var document runtime.RawExtension
		var kind metav1.TypeMeta
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err = errors.Join(err, yaml.Unmarshal(document.Raw, &kind)); err != nil {
			return err
		}
		if slices.Contains(rightsKinds, kind.Kind) {
			rights = append(rights, document.Raw...)
		} else if kind.Kind == "Deployment" {
			if err := c.noteEnv(document.Raw); err != nil {
				return err
			}
		}
	}
	_, err = c.Kubectl(ctx, rights, "apply", "--server-side", "--validate=false", "-f", "-")
	return err
}

func (c *Cluster) noteEnv(manifest []byte) error {
	var d appsv1.Deployment
	if err := yaml.Unmarshal(manifest, &d); err != nil {
		return err
	}
	component := strings.TrimPrefix(d.Spec.Template.Spec.ServiceAccountName, "fission-")
	for _, variable := range d.Spec.Template.Spec.Containers[0].Env {
		if variable.ValueFrom == nil {
			c.env[component] = append(c.env[component], variable.Name+"="+variable.Value)
		}
	}
	return nil
}

// GrantExtra applies the rights that come with the bundle.
func (c *Cluster) GrantExtra(ctx context.Context) error {
	_, err := c.Kubectl(ctx, nil, "apply", "-f", filepath.Join(c.Module, "rights.yaml"))
	return err
}
