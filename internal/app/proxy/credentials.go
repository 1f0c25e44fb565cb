package proxy

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
)

// entry names the cluster, the user and the context of the written kubeconfig.
const entry = "tenantry-proxy"

type credentials struct {
	token       string
	certificate tls.Certificate
}

// provide writes what a client needs. It reuses what an earlier run wrote, since a client that is running has read that.
func provide(opts Options, address net.Addr) (c credentials, err error) {
	host, port, _ := net.SplitHostPort(address.String())
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	keyPath := opts.Kubeconfig + ".key"
	var chain, key []byte
	switch old, err := clientcmd.LoadFromFile(opts.Kubeconfig); {
	case errors.Is(err, fs.ErrNotExist), err == nil && api.IsConfigEmpty(old):
	case err != nil, len(old.Clusters) != 1, len(old.AuthInfos) != 1, old.Clusters[entry] == nil, old.AuthInfos[entry] == nil:
		return c, fmt.Errorf("%s exists, and the proxy did not write it; give --write-kubeconfig a file of its own", opts.Kubeconfig)
	default:
		c.token, chain = old.AuthInfos[entry].Token, old.Clusters[entry].CertificateAuthorityData
		key, _ = os.ReadFile(keyPath) // without it, the certificate is made anew
	}
	c.token = cmp.Or(c.token, rand.Text())
	if c.certificate, err = tls.X509KeyPair(chain, key); err != nil || c.certificate.Leaf.VerifyHostname(host) != nil {
		chain, key, err = cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: host, AlternateDNS: []string{"localhost"}, MaxAge: 10 * 365 * 24 * time.Hour})
		if err == nil {
			c.certificate, err = tls.X509KeyPair(chain, key)
		}
		if err != nil {
			return c, err
		}
	}
	kubeconfig, err := clientcmd.Write(api.Config{
		Clusters:  map[string]*api.Cluster{entry: {Server: "https://" + net.JoinHostPort(host, port), CertificateAuthorityData: chain}},
		AuthInfos: map[string]*api.AuthInfo{entry: {Token: c.token}},
		Contexts:  map[string]*api.Context{entry: {Cluster: entry, AuthInfo: entry, Namespace: opts.Namespace}}, CurrentContext: entry,
	})
	if err != nil {
		return c, err
	}
	mode := fs.FileMode(0o600)
	if os.Getenv("KUBERNETES_SERVICE_HOST") != "" { // only its Pod sees a volume, and the controller may be another user
		mode = 0o644
	}
	err = write(keyPath, key, 0o600)
	if opts.Account != "" {
		for name, content := range map[string][]byte{"token": []byte(c.token), "ca.crt": chain, "namespace": []byte(opts.Namespace)} {
			err = errors.Join(err, write(filepath.Join(opts.Account, name), content, mode))
		}
	}
	if err == nil { // last, since a client may wait for it
		err = write(opts.Kubeconfig, kubeconfig, mode)
	}
	return c, err
}

// write replaces a file whole.
func write(path string, content []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	partial := path + "." + rand.Text()
	if err := os.WriteFile(partial, content, mode); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	return os.Rename(partial, path)
}
