"""The real sshd, Slurm and Kubernetes API server, each on a loopback network of its own that ends with it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time

import pytest

PATH = os.pathsep.join([os.environ.get("TEST_KUBERNETES", ""), os.environ["PATH"], "/usr/sbin"])
APART = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
NETWORK = "ip link set lo up; ip addr add 127.0.0.2/8 dev lo; hostname localhost"  # Slurm needs a second address
A100, V100 = "NVIDIA A100-SXM4-80GB:8.0", "Tesla V100-SXM2-32GB:7.0"


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)


class Daemons:
    """`bin` has the client programs, which join the daemons' network; and the nodes' python3."""

    def __init__(self, folder, programs):
        missing = [name for name in ("unshare", "nsenter", "ip", *programs) if not shutil.which(name, path=PATH)]
        if missing:
            pytest.skip(f"needs {', '.join(missing)}")
        if subprocess.run([*APART, "true"], capture_output=True).returncode:
            pytest.skip("needs root, to give the daemons a network of their own")
        self.folder, self.bin, self.nodes = folder, folder / "bin", folder / "nodes"
        self.bin.mkdir()
        self.nodes.mkdir()
        self.python = os.path.realpath(sys.executable)
        own_setup = f'"{self.nodes}/${{NODE:-$SLURMD_NODENAME}}.sh"'
        script(self.bin / "python3", f'[ -f {own_setup} ] && . {own_setup}\nexec "${{PYTHON:-{self.python}}}" "$@"')

    def start(self, commands, clients, env=None):
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *APART, "sh", "-c", f"{NETWORK}\n{commands}\nwait"],
                cwd=self.folder,
                env={"PATH": PATH, **(env or {})},
                stdout=log,
                stderr=log,
            )
        variables = shlex.join(f"{name}={value}" for name, value in (env or {}).items())
        for name, options in clients.items():
            program = f"{shutil.which(name, path=PATH)} {options}"
            script(self.bin / name, f'exec env {variables} nsenter -t {self.process.pid} --net --uts {program} "$@"')
        wait_until(lambda: os.readlink(f"/proc/{self.process.pid}/ns/net") != os.readlink("/proc/self/ns/net"))

    def run(self, program, *arguments, **more):
        return subprocess.run([self.bin / program, *arguments], capture_output=True, text=True, **more)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def set_up_node(self, name, libraries, gpus, before="", **variables):
        """With the variables of driver.c, and shell commands to run `before` its Python."""
        variables = {f"FAKE_{key.upper()}": value for key, value in {"gpus": gpus, **variables}.items()}
        exports = shlex.join(f"{key}={value}" for key, value in {**variables, "LD_LIBRARY_PATH": libraries}.items())
        (self.nodes / f"{name}.sh").write_text(f"export {exports}\n{before}\n")


def start_sshd(folder, hosts=8, limits="MaxStartups 100"):
    """node1 and so on answer. `off` is down, `locked` refuses our key, and `stranger` has an unknown host key."""
    ssh = Daemons(folder, ["sshd", "ssh", "ssh-keygen"])
    for key in ("host", "id", "other"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known").write_text(f"cluster {(folder / 'host.pub').read_text()}")
    (folder / "sshd.conf").write_text(
        f"ListenAddress 127.0.0.1:22\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/id.pub\nStrictModes no\n"
        f"PidFile none\nAcceptEnv NODE\nSetEnv PATH={ssh.bin}:/usr/bin:/bin HOME={folder}\n{limits}\n"
    )
    nodes = "".join(f"Host node{number}\n SetEnv NODE=node{number}\n" for number in range(1, hosts + 1))
    (folder / "ssh.conf").write_text(
        f"{nodes}Host off\n Port 23\nHost stranger\n HostKeyAlias stranger\nHost locked\n IdentityFile {folder}/other\n"
        f"Host * !locked\n IdentityFile {folder}/id\n"
        f"Host *\n HostName 127.0.0.1\n HostKeyAlias cluster\n UserKnownHostsFile {folder}/known\n IdentitiesOnly yes\n"
        " KexAlgorithms curve25519-sha256\n"
    )
    sshd = shutil.which("sshd", path=PATH)
    ssh.start(f"mkdir -p /run/sshd; {sshd} -D -e -f sshd.conf &", {"ssh": f"-F {folder}/ssh.conf"})
    wait_until(lambda: ssh.run("ssh", "node1", "true").returncode == 0)
    return ssh


SLURM = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1
ReturnToService=2
GresTypes=gpu,scratch
NodeName=a1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2 Port=17001 Gres=gpu:a100:2
NodeName=a2 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2 Port=17002 Gres=gpu:a100:2
NodeName=v1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2 Port=17003 Gres=gpu:v100:1,scratch:10
NodeName=c1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2 Port=17004
PartitionName=cpu Nodes=c1 Default=YES
PartitionName=gpu Nodes=a[1-2],v1 MaxTime=10
"""
GRES = """\
NodeName=a[1-2] Name=gpu Type=a100 File={folder}/nvidia[0-1]
NodeName=v1 Name=gpu Type=v100 File={folder}/nvidia0
NodeName=v1 Name=scratch Count=10 Flags=CountOnly
"""


def start_slurm(folder):
    """The partition `gpu` has a1 and a2, with two A100s each, and v1 with a V100. `cpu` has c1."""
    slurm = Daemons(folder, ["slurmctld", "slurmd", "munged", "srun"])
    (folder / "slurm.conf").write_text(SLURM.format(folder=folder))
    (folder / "gres.conf").write_text(GRES.format(folder=folder))
    commands = f"""
        mknod nvidia0 c 1 3; mknod nvidia1 c 1 3; mungekey -c -k key
        munged -F -f --key-file key -S {folder}/munge --seed-file seed --pid-file munge.pid &
        until [ -S munge ]; do sleep 0.05; done
        slurmctld -D &
        for node in a1 a2 v1 c1; do slurmd -D -N $node & done
    """
    clients = dict.fromkeys(("sinfo", "srun", "squeue", "scancel", "scontrol"), "")
    slurm.start(commands, clients, {"SLURM_CONF": str(folder / "slurm.conf")})
    wait_until(lambda: slurm.run("sinfo", "-hN", "-o%T").stdout.split() == ["idle"] * 4)
    return slurm


KUBECONFIG = """\
{"kind": "Config", "apiVersion": "v1", "current-context": "admin",
 "clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": true}}],
 "users": [{"name": "admin", "user": {"token": "admin"}}],
 "contexts": [{"name": "admin", "context": {"cluster": "test", "user": "admin"}}]}
"""


def start_kubernetes(folder):
    """It has no nodes yet. The token `user` may not list them."""
    kubernetes = Daemons(folder, ["etcd", "kube-apiserver", "kubectl", "openssl"])
    (folder / "tokens.csv").write_text("admin,admin,1,system:masters\nuser,user,2\n")
    (folder / "config").write_text(KUBECONFIG)
    commands = """
        openssl genrsa -out key 2048
        etcd --unsafe-no-fsync &
        kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs --bind-address 127.0.0.1 \\
            --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 \\
            --service-account-issuer test --service-account-key-file key --service-account-signing-key-file key \\
            --token-auth-file tokens.csv --authorization-mode RBAC \\
            --disable-admission-plugins ServiceAccount,TaintNodesByCondition &
    """
    kubernetes.start(commands, {"kubectl": "$AS"}, {"KUBECONFIG": str(folder / "config"), "HOME": str(folder)})
    wait_until(lambda: kubernetes.run("kubectl", "get", "--raw", "/readyz").stdout == "ok")
    return kubernetes


def node_object(name, pool, labels=(), resource="nvidia.com/gpu", ready="True", taints=()):
    """`labels` are NVIDIA's, without their prefix."""
    own = {f"nvidia.com/{key}": str(value) for key, value in dict(labels).items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"pool": pool, "kubernetes.io/arch": "amd64", **own}},
        "spec": {"taints": [{"key": key, "effect": "NoSchedule"} for key in taints]},
        "status": {"capacity": {resource: "8"}, "conditions": [{"type": "Ready", "status": ready}]},
    }


def gpu_labels(product, capability, driver, cuda, count=8):
    major, minor = capability.split(".")
    versions = {"cuda.driver-version.full": driver, "cuda.runtime-version.full": cuda}
    return {
        "gpu.product": product,
        "gpu.count": count,
        "gpu.compute.major": major,
        "gpu.compute.minor": minor,
        **versions,
    }


def create(kubernetes, objects):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    done = kubernetes.run("kubectl", "create", "--validate=false", "-f", "-", input=listed)
    assert done.returncode == 0, done.stderr
