// Package localcluster runs a real etcd and kube-apiserver on loopback, with RBAC
// on, for the demo, the integration tests and the load tests. It gets the binaries
// by itself, and never reads the user's kubeconfig.
package localcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"
)

// startTimeout allows for several clusters starting at once on a busy machine.
const startTimeout = 3 * time.Minute

// Options says which cluster to run. The zero value works.
type Options struct {
	// Version is "1.34" or "1.37". It defaults to $TENANTRY_KUBE_VERSION, and then
	// to the first source at hand: $KUBEBUILDER_ASSETS, conda-forge if micromamba
	// is on PATH, Go modules.
	Version string
	// ControllerManager adds the controllers that finish deleting namespaces, collect
	// garbage, and fill aggregated ClusterRoles such as "view", which are otherwise empty.
	ControllerManager bool
	// DefaultAccounts has the controller manager give each namespace its "default"
	// ServiceAccount. It implies ControllerManager.
	DefaultAccounts bool
	// NodeFacingIP prepares the cluster for a kubelet that reaches this machine at that address.
	// The API server then listens on every address, so use it only in a network namespace
	// of your own. It implies ControllerManager, with all the default controllers.
	NodeFacingIP net.IP
	// Sharding turns on ShardedListAndWatch, if this version has it. HasSharding tells.
	Sharding bool
	// RequestTimeout replaces the API server's own, of a minute.
	RequestTimeout time.Duration
	// Progress is told about slow steps.
	Progress io.Writer
}

func (o Options) withDefaults() Options {
	o.Version = cmp.Or(o.Version, os.Getenv(VersionEnv))
	o.ControllerManager = o.ControllerManager || o.DefaultAccounts || o.NodeFacingIP != nil
	if o.Progress == nil {
		o.Progress = io.Discard
	}
	return o
}

// A Cluster is a running control plane. It starts no nodes, so Pods stay Pending.
type Cluster struct {
	binaries    string
	timeout     time.Duration // of a request
	sharding    bool
	nodeFacing  net.IP // nil unless a node can join
	group       *group
	authority   *authority
	address     string // of the API server
	etcdURL     string
	peerURL     string
	etcd        *Process
	version     string
	adminConfig *rest.Config
	admin       kubernetes.Interface

	mu     sync.Mutex // guards server
	server *Process   // nil while the API server is down
}

// Start returns a cluster that is ready for use. ctx bounds only the start: the
// cluster runs until Stop, or until this process ends in any way.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	binaries, err := Fetch(ctx, opts)
	if err != nil {
		return nil, err
	}
	if opts.Sharding { // a server refuses a gate that it does not know
		help, _ := exec.CommandContext(ctx, filepath.Join(binaries, apiServer), "--help").Output()
		opts.Sharding = strings.Contains(string(help), "ShardedListAndWatch")
	}
	const attempts = 3
	for attempt := 1; ; attempt++ {
		c := &Cluster{binaries: binaries, timeout: cmp.Or(opts.RequestTimeout, time.Minute), nodeFacing: opts.NodeFacingIP, sharding: opts.Sharding}
		if c.group, err = newGroup(); err != nil {
			return nil, fmt.Errorf("cannot start the local cluster: %w", err)
		}
		if err = c.start(ctx, opts); err == nil {
			return c, nil
		}
		err = errors.Join(err, c.Stop())
		// Another process can take a port between our choosing it and the server binding it.
		if attempt == attempts || !strings.Contains(err.Error(), "address already in use") {
			return nil, fmt.Errorf("cannot start the local cluster: %w", err)
		}
	}
}

// Stop ends every process of the cluster and removes its folder. It can be called again.
func (c *Cluster) Stop() error { return c.group.close() }

// Version returns the API server's version, such as v1.37.2.
func (c *Cluster) Version() string { return c.version }

// Dir returns a private folder that is removed with the cluster.
func (c *Cluster) Dir() string { return c.group.dir }

// Spawn starts cmd as a process that ends with the cluster at the latest. Output
// that cmd does not direct elsewhere goes to a log.
func (c *Cluster) Spawn(name string, cmd *exec.Cmd) (*Process, error) {
	return c.group.spawn(name, cmd)
}

// KillAPIServer ends the API server with SIGKILL. etcd keeps the data.
func (c *Cluster) KillAPIServer() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.server != nil {
		c.server.Kill()
		c.server = nil
	}
}

// StartAPIServer brings a killed API server back at its old address, and waits until it is ready.
func (c *Cluster) StartAPIServer(ctx context.Context) error {
	server, err := c.spawnAPIServer()
	if err != nil {
		return err
	}
	return server.Await(ctx, startTimeout, func(ctx context.Context) error {
		if err := c.admin.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error(); err != nil {
			return err
		}
		// A controller inside the server creates it, and readiness does not wait for that.
		_, err := c.admin.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
		return err
	})
}

// SignalAPIServer sends a running API server a signal. SIGSTOP stalls it until SIGCONT.
func (c *Cluster) SignalAPIServer(sig os.Signal) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.server.Signal(sig)
}

// SignalEtcd does the same to etcd.
func (c *Cluster) SignalEtcd(sig os.Signal) error { return c.etcd.Signal(sig) }

// RestartAPIServer is KillAPIServer and then StartAPIServer.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	c.KillAPIServer()
	return c.StartAPIServer(ctx)
}

func (c *Cluster) start(ctx context.Context, opts Options) error {
	addresses, err := FreeAddresses(3)
	if err != nil {
		return err
	}
	c.address, c.etcdURL, c.peerURL = addresses[0], "http://"+addresses[1], "http://"+addresses[2]
	if err := c.createCredentials(); err != nil {
		return err
	}
	if err := c.startEtcd(ctx); err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	version, err := c.admin.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	c.version = version.GitVersion
	if opts.withDefaults().ControllerManager {
		return c.startControllerManager(ctx, opts)
	}
	return nil
}

func (c *Cluster) createCredentials() (err error) {
	if c.authority, err = newAuthority(); err != nil {
		return err
	}
	serving, err := c.authority.issueServer(c.nodeFacing)
	if err != nil {
		return err
	}
	tokenKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	files := map[string][]byte{"ca.crt": c.authority.pem(), "server.crt": serving.cert, "server.key": serving.key, "tokens.key": tokenKey}
	for name, content := range files {
		if err := os.WriteFile(c.group.path(name), content, 0o600); err != nil {
			return err
		}
	}
	if c.adminConfig, err = c.UserConfig("admin", "system:masters"); err != nil {
		return err
	}
	c.adminConfig.QPS = -1
	c.adminConfig.WarningHandler = rest.NoWarnings{}
	c.admin, err = kubernetes.NewForConfig(c.adminConfig)
	return err
}

func (c *Cluster) startEtcd(ctx context.Context) (err error) {
	c.etcd, err = c.run(etcd,
		"--data-dir="+c.group.path("etcd"),
		"--listen-client-urls="+c.etcdURL,
		"--advertise-client-urls="+c.etcdURL,
		"--listen-peer-urls="+c.peerURL,
		"--initial-advertise-peer-urls="+c.peerURL,
		"--initial-cluster=default="+c.peerURL,
		"--unsafe-no-fsync")
	if err != nil {
		return err
	}
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}
	return c.etcd.Await(ctx, startTimeout, func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.etcdURL+"/health", http.NoBody)
		if err != nil {
			return err
		}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("/health answers %s", response.Status)
		}
		return nil
	})
}

// ControllerManagerPath is where that program is, if the cluster runs one.
func (c *Cluster) ControllerManagerPath() string { return filepath.Join(c.binaries, controllerManager) }

// HasSharding reports whether the API server filters lists and watches by their shardSelector.
func (c *Cluster) HasSharding() bool { return c.sharding }

// APIServerCPU returns the CPU time that the running API server has used. It needs Linux.
func (c *Cluster) APIServerCPU() (time.Duration, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", c.server.cmd.Process.Pid))
	if err != nil {
		return 0, err
	}
	var user, system int64 // in hundredths of a second
	_, err = fmt.Sscan(strings.Join(strings.Fields(string(stat))[13:15], " "), &user, &system)
	return time.Duration(user+system) * 10 * time.Millisecond, err
}

func (c *Cluster) spawnAPIServer() (*Process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.server != nil {
		return nil, errors.New("the API server is already running; kill it first")
	}
	_, port, err := net.SplitHostPort(c.address)
	if err != nil {
		return nil, err
	}
	args := []string{
		"--bind-address=" + loopback,
		"--advertise-address=" + loopback,
		"--endpoint-reconciler-type=none",            // the default refuses a loopback address
		"--disable-admission-plugins=ServiceAccount", // it wants a default account for Pods, which is optional here
	}
	if c.nodeFacing != nil {
		args = []string{"--advertise-address=" + c.nodeFacing.String(), "--kubelet-preferred-address-types=InternalIP"}
	}
	if c.HasSharding() {
		args = append(args, "--feature-gates=ShardedListAndWatch=true")
	}
	c.server, err = c.run(apiServer, append(args,
		"--etcd-servers="+c.etcdURL,
		"--secure-port="+port,
		"--tls-cert-file="+c.group.path("server.crt"),
		"--tls-private-key-file="+c.group.path("server.key"),
		"--client-ca-file="+c.group.path("ca.crt"),
		"--authorization-mode=RBAC",
		"--request-timeout="+c.timeout.String(),
		"--service-account-issuer=https://"+c.address,
		"--service-account-key-file="+c.group.path("tokens.key"),
		"--service-account-signing-key-file="+c.group.path("tokens.key"),
		"--service-cluster-ip-range=10.96.0.0/12")...)
	return c.server, err
}

func (c *Cluster) startControllerManager(ctx context.Context, opts Options) error {
	kubeconfig := c.group.path("controller-manager.kubeconfig")
	if err := WriteKubeconfig(kubeconfig, c.adminConfig); err != nil {
		return err
	}
	controllers := "namespace,garbagecollector,clusterrole-aggregation"
	if opts.DefaultAccounts {
		controllers += ",serviceaccount"
	}
	if c.nodeFacing != nil {
		controllers = "*"
	}
	process, err := c.run(controllerManager,
		"--kubeconfig="+kubeconfig,
		"--controllers="+controllers,
		"--root-ca-file="+c.group.path("ca.crt"),
		"--leader-elect=false",
		"--secure-port=0",
		"--kube-api-qps=500",
		"--kube-api-burst=1000")
	if err != nil {
		return err
	}
	// It has no port to ask, so wait for its first piece of work.
	return process.Await(ctx, startTimeout, func(ctx context.Context) error {
		view, err := c.admin.RbacV1().ClusterRoles().Get(ctx, "view", metav1.GetOptions{})
		if err == nil && len(view.Rules) == 0 {
			return errors.New(`ClusterRole "view" is not aggregated yet`)
		}
		return err
	})
}

func (c *Cluster) run(program string, args ...string) (*Process, error) {
	cmd := exec.Command(filepath.Join(c.binaries, program), args...)
	cmd.Dir = c.group.dir
	// The user's ETCD_*, KUBE* and proxy variables must not reach the control plane.
	cmd.Env = []string{"HOME=" + c.group.dir}
	return c.group.spawn(program, cmd)
}
