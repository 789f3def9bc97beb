"""A real Kubernetes cluster of one machine, in network, mount and process namespaces of its own.

Each pod has an address of its own. The cards are only a count in the node's status.
"""

import hashlib
import io
import json
import subprocess
import tarfile
from contextlib import ExitStack, contextmanager

from programs import output, program, running
from throwaway import eventually

IMAGE = "localhost/empty:1"
# The machine's address on the pods' network.
GATEWAY = "10.88.0.1"

# The kubelet insists on these values. It gets mock files, so that the host keeps its own.
_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
_CONTAINERD = """
version = 2
root = "{folder}/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "{folder}/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
stream_server_address = "127.0.0.1"
containerd.snapshotter = "native"
cni = {{ conf_dir = "{folder}/cni", bin_dir = "/usr/lib/cni" }}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "healthzPort": 0,
    "readOnlyPort": 0,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "failCgroupV1": False,
    "makeIPTablesUtilChains": False,
    "protectKernelDefaults": True,
    "oomScoreAdj": 0,
    "maxOpenFiles": 4096,
    "resolvConf": "",
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
}


class Cluster:
    def __init__(self, folder, stack):
        self.folder = folder
        self._stack = stack
        self._write_files()

        # All that starts in there ends with the first process.
        apart = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        holder = stack.enter_context(running(folder / "log", *apart, "sh", folder / "first.sh"))
        eventually((folder / "apart").exists, 10)
        spaces = f"/proc/{holder.pid}/ns"
        # The words before a command that is to reach the cluster.
        self.inside = ["nsenter", f"--net={spaces}/net", "env", f"KUBECONFIG={folder}/kubeconfig"]
        self._daemon = ["nsenter", f"--pid={spaces}/pid_for_children", f"--mount={spaces}/mnt"]
        self._daemon += [f"--net={spaces}/net", "env", "-i", "PATH=/usr/sbin:/usr/bin"]
        self._start_daemons()

    def kubectl(self, *words, **options):
        return output(
            *self.inside, program("kubectl"), f"--cache-dir={self.folder}/cache", *words, **options
        )

    def items(self, kinds):
        return json.loads(self.kubectl("get", kinds, "--output=json"))["items"]

    def set_cards(self, count):
        cards = {"nvidia.com/gpu": str(count)}
        status = json.dumps({"status": {"capacity": cards, "allocatable": cards}})
        self.kubectl(
            "patch", "node", "machine", "--subresource=status", "--type=merge", f"--patch={status}"
        )

    def start(self, name, *options):
        argv = [*self._daemon, program(name), *options]
        self._stack.enter_context(running(self.folder / f"{name}.log", *argv))

    def _succeeds(self, *words):
        argv = [*self.inside, program("kubectl"), f"--cache-dir={self.folder}/cache", *words]
        return subprocess.run(argv, capture_output=True).returncode == 0

    def _start_daemons(self):
        folder = self.folder
        key, as_admin = folder / "key.pem", f"--kubeconfig={folder}/kubeconfig"
        output(program("openssl"), "genrsa", "-out", key, "2048")
        self.start(
            "etcd",
            f"--data-dir={folder}/etcd",
            "--unsafe-no-fsync",
            "--listen-client-urls=http://127.0.0.1:2379",
            "--advertise-client-urls=http://127.0.0.1:2379",
            "--listen-peer-urls=http://127.0.0.1:2380",
        )
        self.start("containerd", f"--config={folder}/containerd.toml")
        self.start(
            "kube-apiserver",
            *("--etcd-servers=http://127.0.0.1:2379", f"--cert-dir={folder}/certs"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=127.1.0.0/24"),
            *(f"--token-auth-file={folder}/tokens.csv", "--authorization-mode=RBAC"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            "--service-account-issuer=https://127.0.0.1:6443",
            "--kubelet-preferred-address-types=InternalIP",
        )
        eventually(lambda: self._succeeds("get", "--raw=/readyz"))
        output(
            *self._daemon,
            "ctr",
            "--namespace=k8s.io",
            "images",
            "import",
            "--snapshotter=native",
            folder / "image.tar",
        )

        alone = (as_admin, "--leader-elect=false", "--secure-port=0")
        self.start("kube-scheduler", *alone)
        self.start(
            "kube-controller-manager",
            *alone,
            f"--service-account-private-key-file={key}",
            f"--root-ca-file={folder}/certs/apiserver.crt",
            f"--flex-volume-plugin-dir={folder}/volumes",
        )
        self.start(
            "kubelet",
            as_admin,
            f"--config={folder}/kubelet.json",
            "--hostname-override=machine",
            f"--node-ip={GATEWAY}",
            f"--root-dir={folder}/kubelet",
            f"--cert-dir={folder}/kubelet-certs",
        )
        eventually(lambda: self._succeeds("wait", "--for=condition=Ready", "node/machine"))
        eventually(lambda: self._succeeds("get", "serviceaccount", "default"))
        self.set_cards(8)

    def _write_files(self):
        folder = self.folder
        script = ["set -e", "mount --make-rshared /", "ip link set lo up"]
        script += [
            "ip link add pods type bridge",
            f"ip address add {GATEWAY}/24 dev pods",
            "ip link set pods up",
        ]
        script += [f"mount -t tmpfs none {path}" for path in ("/run", "/var/log", "/var/lib")]
        for number, (name, value) in enumerate(_SYSCTLS.items()):
            (folder / f"sysctl{number}").write_text(f"{value}\n")
            script.append(
                f"[ ! -e /proc/sys/{name} ] || mount --bind {folder}/sysctl{number} /proc/sys/{name}"
            )
        script += [f"touch {folder}/apart", "sleep 7200 & wait"]

        addresses = {"type": "host-local", "subnet": f"{GATEWAY[:-1]}0/24"}
        bridge = {"type": "bridge", "bridge": "pods", "ipam": addresses}
        server = {
            "server": "https://127.0.0.1:6443",
            "certificate-authority": f"{folder}/certs/apiserver.crt",
        }
        documents = {
            "cni/pods.conflist": {"cniVersion": "0.3.1", "name": "pods", "plugins": [bridge]},
            "kubelet.json": _KUBELET | {"volumePluginDir": f"{folder}/volumes"},
            "kubeconfig": {
                "current-context": "test",
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                "clusters": [{"name": "test", "cluster": server}],
                "users": [{"name": "test", "user": {"token": "testtoken"}}],
            },
        }
        (folder / "cni").mkdir()
        for name, document in documents.items():
            (folder / name).write_text(json.dumps(document))
        (folder / "first.sh").write_text("\n".join(script))
        (folder / "tokens.csv").write_text("testtoken,admin,1,system:masters\n")
        (folder / "containerd.toml").write_text(_CONTAINERD.format(folder=folder, image=IMAGE))
        (folder / "image.tar").write_bytes(_image())


def _image():
    """It has only busybox. A pod gets its programs by mounting the host's /usr."""
    with open(program("busybox"), "rb") as busybox:
        layer = _tar({"busybox": busybox.read()}, links=("bin", "sbin", "lib", "lib64"))
    config = {
        "architecture": output("dpkg", "--print-architecture").strip(),
        "os": "linux",
        "config": {"Cmd": ["/busybox", "sleep", "7200"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": manifest}
    return _tar(
        {name: json.dumps(each).encode() for name, each in documents.items()} | {"layer.tar": layer}
    )


def _tar(files, links=()):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            tar.addfile(member, io.BytesIO(content))
        for name in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, f"usr/{name}"
            tar.addfile(member)
    return packed.getvalue()


@contextmanager
def kubernetes(folder):
    with ExitStack() as stack:
        yield Cluster(folder, stack)
