package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

var errNoName = errors.New("the config has no name, so it provisions nothing; give the daemon's config, or its --name")

// conflictBackoff lasts about 15 s, since every replica writes to the record while holds come in.
var conflictBackoff = wait.Backoff{Duration: 10 * time.Millisecond, Factor: 1.1, Jitter: 1, Steps: 50}

// Approve lets the deletions that c's install holds now go ahead. It returns the record as
// it was just before, so its holds are those that were approved.
func Approve(ctx context.Context, c *config.Config, restConfig *rest.Config) (before *policy.Record, err error) {
	if c.Name == "" {
		return nil, errNoName
	}
	if err := Reach(ctx, restConfig); err != nil {
		return nil, err
	}
	client, disconnect, err := Connect(restConfig)
	if err != nil {
		return nil, err
	}
	defer disconnect()

	err = retry.RetryOnConflict(conflictBackoff, func() error {
		stored, record, err := readRecord(ctx, c, client)
		if err != nil {
			return err
		}
		before = record.Clone()
		if approved := record.Approve(time.Now()); len(approved) == 0 {
			return nil
		}
		record.Store(stored.Data)
		if _, err := client.CoreV1().ConfigMaps(stored.Namespace).Update(ctx, stored, metav1.UpdateOptions{}); err != nil {
			return fmt.Errorf("cannot store the approval in ConfigMap %s/%s: %w", stored.Namespace, stored.Name, err)
		}
		return nil
	})
	switch {
	case err == nil:
		return before, nil
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("%w; check that the daemon has run on this cluster with this name, and that provision.namespace says where it keeps its record", err)
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("%w; approving needs get and update on that ConfigMap", err)
	case apierrors.IsConflict(err):
		return nil, fmt.Errorf("%w; nothing was approved", err)
	}
	return nil, err
}

func readRecord(ctx context.Context, c *config.Config, client kubernetes.Interface) (*corev1.ConfigMap, *policy.Record, error) {
	namespace, name := c.Provision.Namespace, manifest.RecordName(c.Name)
	stored, err := client.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	var record *policy.Record
	if err == nil {
		record, err = policy.ParseRecord(stored.Data)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the record, ConfigMap %s/%s: %w", namespace, name, err)
	}
	return stored, record, nil
}
