package localcluster

import (
	"context"
	"errors"
	"os"
	"time"
)

// Backup copies etcd's data, for which it restarts the control plane. Each call of restore restarts it on that copy.
func (c *Cluster) Backup(ctx context.Context) (restore func(context.Context) error, err error) {
	data, backup := c.group.path("etcd"), c.group.path("etcd-backup")
	err = c.whileDown(ctx, func() error { return os.CopyFS(backup, os.DirFS(data)) })
	return func(ctx context.Context) error {
		return c.whileDown(ctx, func() error { return errors.Join(os.RemoveAll(data), os.CopyFS(data, os.DirFS(backup))) })
	}, err
}

func (c *Cluster) whileDown(ctx context.Context, do func() error) error {
	c.KillAPIServer()
	_ = c.etcd.Terminate(time.Minute) // etcd ends by raising the signal again, which counts as an error
	if err := do(); err != nil {
		return err
	}
	if err := c.startEtcd(ctx); err != nil {
		return err
	}
	return c.StartAPIServer(ctx)
}
