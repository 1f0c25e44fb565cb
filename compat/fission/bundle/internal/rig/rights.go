package rig

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"text/template"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

// GrantExtra applies the rights that come with the bundle. A later GrantChart waits for them too.
func (c *Cluster) GrantExtra(ctx context.Context) error {
	return c.createFrom(ctx, filepath.Join(c.module, "rights.yaml"))
}

// GrantChart gives each component what Fission's chart gives it in a namespace that the
// chart lists. The empty namespace stands for a chart that lists them all.
func (c *Cluster) GrantChart(ctx context.Context, namespace string) error {
	dir := filepath.Join(c.source, "charts", "fission-all", "templates")
	chart, err := template.ParseFiles(filepath.Join(dir, "_fission-component-roles.tpl"), filepath.Join(dir, "_fission-kubernetes-roles.tpl"))
	if err != nil {
		return err
	}
	for _, name := range components {
		var rules []rbacv1.PolicyRule
		for _, suffix := range []string{"-rules", "-kuberules"} {
			more, err := renderRules(chart, name+suffix)
			if err != nil {
				return fmt.Errorf("the chart's %s%s: %w", name, suffix, err)
			}
			rules = append(rules, more...)
		}
		if _, err := c.Grant(ctx, "system:serviceaccount:"+Home+":fission-"+name, namespace, rules...); err != nil {
			return err
		}
	}
	return nil
}

func renderRules(chart *template.Template, name string) ([]rbacv1.PolicyRule, error) {
	var text bytes.Buffer
	if err := chart.ExecuteTemplate(&text, name, map[string]any{}); err != nil { // every option is off
		return nil, err
	}
	var role rbacv1.Role
	err := yaml.Unmarshal(text.Bytes(), &role)
	return role.Rules, err
}
