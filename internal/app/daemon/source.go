package daemon

import (
	"context"
	"fmt"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/app/config"
)

// watchTimeout bounds how long a watch that has gone silent can hide a change.
const watchTimeout = 5 * time.Minute

// LoadFrom reads a config from the cluster, and applies the overrides.
func LoadFrom(ctx context.Context, restConfig *rest.Config, ref config.Ref, overrides ...config.Override) (*config.Config, error) {
	if err := Reach(ctx, restConfig); err != nil {
		return nil, err
	}
	client, disconnect, err := Connect(restConfig)
	if err != nil {
		return nil, err
	}
	defer disconnect()
	stored, err := readStored(ctx, client, ref)
	if err != nil {
		return nil, err
	}
	return stored.Parse(overrides...)
}

func readStored(ctx context.Context, client kubernetes.Interface, ref config.Ref) (config.Stored, error) {
	data, err := readKeys(ctx, client, ref)
	switch {
	case apierrors.IsNotFound(err):
		err = fmt.Errorf("cannot read the config from %s: %w; create it, or check the kind, namespace and name given to --config-from", ref, err)
	case err != nil:
		err = fmt.Errorf("cannot read the config from %s: %w", ref, err)
	}
	return config.Stored{Ref: ref, Data: data}, err
}

func readKeys(ctx context.Context, client kubernetes.Interface, ref config.Ref) (map[string][]byte, error) {
	if ref.Secret {
		secret, err := client.CoreV1().Secrets(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return secret.Data, nil
	}
	configMap, err := client.CoreV1().ConfigMaps(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	data := map[string][]byte{}
	maps.Copy(data, configMap.BinaryData)
	for key, text := range configMap.Data {
		data[key] = []byte(text)
	}
	return data, nil
}

// watchStored may start in the past, so its events say only that the object is worth reading again.
// Since it selects by name, RBAC can limit it to that name.
func watchStored(ctx context.Context, client kubernetes.Interface, ref config.Ref) (watch.Interface, error) {
	open := client.CoreV1().ConfigMaps(ref.Namespace).Watch
	if ref.Secret {
		open = client.CoreV1().Secrets(ref.Namespace).Watch
	}
	events, err := open(ctx, metav1.ListOptions{
		FieldSelector:   fields.OneTermEqualSelector(metav1.ObjectNameField, ref.Name).String(),
		ResourceVersion: "0", TimeoutSeconds: new(int64(watchTimeout.Seconds())),
	})
	if err != nil {
		return nil, fmt.Errorf("cannot watch the config in %s: %w", ref, err)
	}
	return events, nil
}
