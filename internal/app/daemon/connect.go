package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/connrotation"
)

const requestTimeout = 10 * time.Second

var errCredentials = errors.New("refuses the credentials")

// Kubeconfig finds the cluster as kubectl does: by path, KUBECONFIG, ~/.kube/config,
// then the Pod's own account. It also returns the context's or the Pod's namespace.
func Kubeconfig(path, contextName string) (*rest.Config, string, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	rules.WarnIfAllMissing = false
	rules.MigrationRules = nil
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: contextName})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", fmt.Errorf("no kubeconfig with a current context in %v, and not running in a cluster; give --kubeconfig or set KUBECONFIG", rules.GetLoadingPrecedence())
	}
	var namespace string
	if err == nil {
		namespace, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, "", fmt.Errorf("cannot use the kubeconfig: %w; check --kubeconfig, KUBECONFIG and --context", err)
	}
	return config, namespace, nil
}

// Connect returns a client for a few requests, and a function that closes its connections.
func Connect(config *rest.Config) (*kubernetes.Clientset, func(), error) {
	return connect(config, requestTimeout)
}

func connect(config *rest.Config, timeout time.Duration) (*kubernetes.Clientset, func(), error) {
	config = rest.CopyConfig(config)
	if config.Dial == nil {
		config.Dial = (&net.Dialer{}).DialContext
	}
	dialer := connrotation.NewDialer(config.Dial)
	config.Dial, config.Timeout, config.QPS = dialer.DialContext, timeout, -1
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	return client, dialer.CloseAll, nil
}

// Reach fails at start on what later counts as an outage, because then it is more likely a wrong address.
func Reach(ctx context.Context, config *rest.Config) error {
	client, disconnect, err := Connect(config)
	if err != nil {
		return err
	}
	defer disconnect()
	err = client.Discovery().RESTClient().Get().AbsPath("/version").MaxRetries(0).Do(ctx).Error()
	if apierrors.IsUnauthorized(err) {
		return fmt.Errorf("the API server at %s %w; renew them, or check --kubeconfig and --context", config.Host, errCredentials)
	}
	if _, answered := errors.AsType[*apierrors.StatusError](err); err == nil || answered {
		return nil
	}
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	return fmt.Errorf("cannot reach the API server at %s: %w; check that it runs, and --kubeconfig and --context", config.Host, err)
}
