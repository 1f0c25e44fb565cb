package rights

import (
	"context"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// A Spare is a ClusterRole that is bound to the daemon, and in which it keeps a copy of its cluster-wide
// rights. Helm and Argo CD withdraw a right together with the manifest, before anything has been pruned.
// The server lets nobody write a rule that they do not hold, so the daemon gains nothing by it.
type Spare struct {
	Client kubernetes.Interface
	Name   string
}

// Fill copies in those of the needs that the client holds. It returns the role as it then is.
func (s Spare) Fill(ctx context.Context, needs Needs) (*rbacv1.ClusterRole, error) {
	role, err := s.Client.RbacV1().ClusterRoles().Get(ctx, s.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot read ClusterRole %s: %w", s.Name, err)
	}
	rules := slices.Clone(role.Rules)
	for _, r := range without(needs.ByNamespace()[""], role.Rules) {
		verbs, err := denied(ctx, s.Client, "", r)
		if err != nil {
			return nil, fmt.Errorf("cannot ask the server about rights: %w", err)
		}
		if len(verbs) == 0 {
			rules = append(rules, r)
		}
	}
	return s.write(ctx, role, rules)
}

// Surplus returns the rules of role that are not among the needs.
func (n Needs) Surplus(role *rbacv1.ClusterRole) []rbacv1.PolicyRule {
	return without(role.Rules, n.ByNamespace()[""])
}

// Trim takes the surplus out. It fails if the role has changed since it was read.
func (s Spare) Trim(ctx context.Context, role *rbacv1.ClusterRole, needs Needs) error {
	_, err := s.write(ctx, role, without(role.Rules, needs.Surplus(role)))
	return err
}

func (s Spare) write(ctx context.Context, role *rbacv1.ClusterRole, rules []rbacv1.PolicyRule) (*rbacv1.ClusterRole, error) {
	if len(rules) == len(role.Rules) {
		return role, nil
	}
	role = role.DeepCopy()
	role.Rules = rules
	role, err := s.Client.RbacV1().ClusterRoles().Update(ctx, role, metav1.UpdateOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot write ClusterRole %s: %w", s.Name, err)
	}
	return role, nil
}

func without(rules, others []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	return slices.DeleteFunc(slices.Clone(rules), func(r rbacv1.PolicyRule) bool {
		return slices.ContainsFunc(others, func(other rbacv1.PolicyRule) bool { return equality.Semantic.DeepEqual(r, other) })
	})
}
