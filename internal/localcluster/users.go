package localcluster

import (
	"context"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Admin returns an unthrottled client in system:masters. That group skips the
// escalation checks and flow control, so use it only to set up and to inspect.
func (c *Cluster) Admin() kubernetes.Interface { return c.admin }

// AdminConfig returns a copy of the config behind Admin.
func (c *Cluster) AdminConfig() *rest.Config { return rest.CopyConfig(c.adminConfig) }

// UserConfig returns a config with client-go's defaults for a user who has no rights until granted some.
func (c *Cluster) UserConfig(user string, groups ...string) (*rest.Config, error) {
	pair, err := c.authority.issueClient(user, groups)
	if err != nil {
		return nil, err
	}
	config := c.anonymousConfig()
	config.CertData, config.KeyData = pair.cert, pair.key
	return config, nil
}

// ServiceAccountConfig returns a config with a token, good for an hour, of an existing ServiceAccount.
func (c *Cluster) ServiceAccountConfig(ctx context.Context, namespace, name string) (*rest.Config, error) {
	token, err := c.admin.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot get a token for %s/%s: %w", namespace, name, err)
	}
	config := c.anonymousConfig()
	config.BearerToken = token.Status.Token
	return config, nil
}

func (c *Cluster) anonymousConfig() *rest.Config {
	return &rest.Config{Host: "https://" + c.address, TLSClientConfig: rest.TLSClientConfig{CAData: c.authority.pem()}}
}

// WriteKubeconfig saves a config from this package as a self-contained file that only its owner can read.
func WriteKubeconfig(path string, config *rest.Config) error {
	const name = "tenantry-local"
	err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{name: {
			ClientCertificateData: config.CertData, ClientKeyData: config.KeyData, Token: config.BearerToken,
		}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
	if err != nil {
		return fmt.Errorf("cannot write the kubeconfig: %w", err)
	}
	return nil
}

// A Grant is a role with its binding to one user.
type Grant struct {
	admin           kubernetes.Interface
	user, namespace string
	name            string // of both the role and the binding
}

// Grant gives a user rights in a namespace, or cluster-wide if namespace is empty.
// It returns once the authorizer, which works from a cache, applies them.
func (c *Cluster) Grant(ctx context.Context, user, namespace string, rules ...rbacv1.PolicyRule) (*Grant, error) {
	g := &Grant{admin: c.admin, user: user, namespace: namespace, name: "grant-" + rand.String(10)}
	// The user may hold any of the rules through another grant. This one is unique, so
	// it shows when the authorizer has seen this very grant come or go.
	marker := rbacv1.PolicyRule{APIGroups: []string{markerGroup}, Resources: []string{g.name}, Verbs: []string{"get"}}
	err := g.create(ctx, append([]rbacv1.PolicyRule{marker}, rules...))
	if err == nil {
		err = g.await(ctx, true)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot grant rights to %s: %w", user, err)
	}
	return g, nil
}

// markerGroup is an API group that no server has.
const markerGroup = "grants.tenantry.invalid"

// Revoke takes the rights away, and returns once the authorizer agrees. Open watches go on.
func (g *Grant) Revoke(ctx context.Context) error {
	var err error
	if rbac := g.admin.RbacV1(); g.namespace == "" {
		err = rbac.ClusterRoleBindings().Delete(ctx, g.name, metav1.DeleteOptions{})
	} else {
		err = rbac.RoleBindings(g.namespace).Delete(ctx, g.name, metav1.DeleteOptions{})
	}
	if err == nil || apierrors.IsNotFound(err) {
		err = g.await(ctx, false)
	}
	if err != nil {
		return fmt.Errorf("cannot revoke the rights of %s: %w", g.user, err)
	}
	return nil
}

func (g *Grant) create(ctx context.Context, rules []rbacv1.PolicyRule) error {
	rbac, opts := g.admin.RbacV1(), metav1.CreateOptions{}
	meta := metav1.ObjectMeta{Name: g.name}
	subjects := []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: g.user}}
	role := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: g.name}
	if g.namespace != "" {
		if _, err := rbac.Roles(g.namespace).Create(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: rules}, opts); err != nil {
			return err
		}
		_, err := rbac.RoleBindings(g.namespace).Create(ctx, &rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: role}, opts)
		return err
	}
	role.Kind = "ClusterRole"
	if _, err := rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, opts); err != nil {
		return err
	}
	_, err := rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: role}, opts)
	return err
}

func (g *Grant) await(ctx context.Context, allowed bool) error {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               g.user,
		ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: g.namespace, Verb: "get", Group: markerGroup, Resource: g.name},
	}}
	return wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		answer, err := g.admin.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		return err == nil && answer.Status.Allowed == allowed, err
	})
}
