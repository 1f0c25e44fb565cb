package client

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
)

// OwnNamespace is the Pod's namespace, or "default" outside a cluster. It reads no kubeconfig,
// which need not be the one that the program connects with.
func OwnNamespace() string {
	namespace, _, _ := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{}, &clientcmd.ConfigOverrides{}).Namespace()
	return cmp.Or(namespace, metav1.NamespaceDefault)
}
