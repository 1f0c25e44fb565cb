package rights

import (
	"context"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Missing asks the server which of the needs its client lacks, and returns them with only the verbs that are denied.
func (n Needs) Missing(ctx context.Context, client kubernetes.Interface) (Needs, error) {
	var missing Needs
	for _, need := range n {
		verbs, err := denied(ctx, client, need.Namespace, need.Rule)
		if err != nil {
			return nil, fmt.Errorf("cannot ask the server about rights: %w", err)
		}
		if len(verbs) > 0 && !coveredOtherwise(ctx, client, need) {
			need.Rule.Verbs = verbs
			missing = append(missing, need)
		}
	}
	return missing, nil
}

// coveredOtherwise follows the server's two other ways past its check against escalation.
func coveredOtherwise(ctx context.Context, client kubernetes.Interface, need Need) bool {
	holds := func(rules ...rbacv1.PolicyRule) bool {
		return !slices.ContainsFunc(rules, func(r rbacv1.PolicyRule) bool {
			verbs, err := denied(ctx, client, need.Namespace, r)
			return err != nil || len(verbs) > 0
		})
	}
	if need.Instead != nil {
		return holds(*need.Instead)
	}
	r := need.Rule
	if !slices.Equal(r.Verbs, []string{"bind"}) || !slices.Equal(r.Resources, []string{"clusterroles"}) || len(r.ResourceNames) != 1 {
		return false
	}
	role, err := client.RbacV1().ClusterRoles().Get(ctx, r.ResourceNames[0], metav1.GetOptions{})
	return err == nil && len(role.Rules) > 0 && holds(role.Rules...)
}

func denied(ctx context.Context, client kubernetes.Interface, namespace string, r rbacv1.PolicyRule) ([]string, error) {
	var verbs []string
	for _, verb := range r.Verbs {
		for _, question := range questions(namespace, verb, r) {
			review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
				&authorizationv1.SelfSubjectAccessReview{Spec: question}, metav1.CreateOptions{})
			if err != nil {
				return nil, err
			}
			if !review.Status.Allowed {
				verbs = append(verbs, verb)
				break
			}
		}
	}
	return verbs, nil
}

func questions(namespace, verb string, r rbacv1.PolicyRule) []authorizationv1.SelfSubjectAccessReviewSpec {
	var all []authorizationv1.SelfSubjectAccessReviewSpec
	for _, path := range r.NonResourceURLs {
		all = append(all, authorizationv1.SelfSubjectAccessReviewSpec{
			NonResourceAttributes: &authorizationv1.NonResourceAttributes{Path: path, Verb: verb},
		})
	}
	names := r.ResourceNames
	if len(names) == 0 {
		names = []string{""}
	}
	for _, group := range r.APIGroups {
		for _, path := range r.Resources {
			resource, subresource, _ := strings.Cut(path, "/")
			for _, name := range names {
				all = append(all, authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
					Namespace: namespace, Verb: verb, Group: group, Resource: resource, Subresource: subresource, Name: name,
				}})
			}
		}
	}
	return all
}

// String reads like "get, update configmaps named a in namespace b, to record the kinds in use".
func (n Need) String() string {
	targets := slices.Clone(n.Rule.NonResourceURLs)
	for _, group := range n.Rule.APIGroups {
		for _, resource := range n.Rule.Resources {
			targets = append(targets, strings.TrimSuffix(resource+"."+group, "."))
		}
	}
	text := strings.Join(n.Rule.Verbs, ", ") + " " + strings.Join(targets, ", ")
	if len(n.Rule.ResourceNames) > 0 {
		text += " named " + strings.Join(n.Rule.ResourceNames, ", ")
	}
	if n.Namespace == "" {
		return text + " cluster-wide, " + n.Why
	}
	return text + " in namespace " + n.Namespace + ", " + n.Why
}
