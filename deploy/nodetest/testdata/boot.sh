# The guest's first process, once the disk that holds this file is at /node.
set -eu
. /node/addresses

mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs run /run
mkdir -p /dev/pts /dev/shm /etc/cni/net.d
mount -t devpts pts /dev/pts
mount --make-rshared /
modprobe -a virtio_net overlay br_netfilter veth nf_conntrack
echo node >/proc/sys/kernel/hostname
echo '127.0.0.1 localhost node' >/etc/hosts
echo 00000000000000000000000000000001 >/etc/machine-id
echo 1 >/proc/sys/net/ipv4/ip_forward

ip link set lo up
ip address add "$GUEST/24" dev eth0
ip link set eth0 up
ip route add default via "$HOST"

cat >/etc/cni/net.d/10-pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "pods", "isDefaultGateway": true, "ipMasq": true,
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}
}]}
END
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "busybox:local"
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d"}
END
cat >/etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Only the control plane can reach it.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
clusterDNS: [$HOST]
clusterDomain: cluster.local
resolvConf: ""
# Each of these takes time from an emulated CPU, and the Pods have no use for it.
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
END

containerd --log-level warn &
kube-proxy --kubeconfig /node/kubeconfig --cluster-cidr 10.244.0.0/24 --conntrack-max-per-core 0 &
# ctr waits for containerd's socket.
for image in /node/*.tar; do
	ctr --connect-timeout 2m -n k8s.io images import "$image"
done
# When this ends, so does the guest.
kubelet --config /etc/kubelet.yaml --kubeconfig /node/kubeconfig --node-ip "$GUEST"
