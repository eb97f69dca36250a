"""A real Ray cluster and a real Slurm cluster, of two nodes each, on loopback."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import urllib.request
import uuid
from pathlib import Path

import psutil
import pytest

from monte_core.api import ProcessGroup, free_port
from support.lab import wait_for
from support.tools import TOOLS, program

PATH = f"{Path(sys.executable).parent}:/usr/bin:/bin"
RAY_WORKER = Path(__file__).with_name("ray_worker.py")


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def quiet_ray(home):
    """Ray asks the clouds' metadata addresses who it is, unless its home holds a cluster config."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_agent_register_timeout_ms": "180000",
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }


class Cluster(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        # Short, because sockets live here.
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self.env = {"PATH": PATH, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", **quiet_ray(self.home)}

    def daemon(self, *argv):
        group = ProcessGroup(uuid.uuid4().hex)
        process = group.start([str(arg) for arg in argv], env=self.env, log=self.home / "log.txt", cwd=self.home)
        self.callback(process.wait)
        self.callback(group.end, grace=0)
        return group, process


class RayCluster(Cluster):
    """Each node claims one GPU, which only the scheduler ever looks at."""

    def start(self):
        self.port, dashboard = free_port(), free_port()
        self.address = f"http://127.0.0.1:{dashboard}"
        self.token = uuid.uuid4().hex
        (self.home / "token").write_text(self.token)
        self.env |= {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(self.home / "token"),
            "RAY_health_check_period_ms": "1000",
            "RAY_memory_monitor_refresh_ms": "0",
        }
        ports = {"port": self.port, "dashboard-port": dashboard, "ray-client-server-port": free_port()}
        ports |= {"min-worker-port": 0, "max-worker-port": 0, "dashboard-agent-listen-port": 0}
        sizes = {"num-cpus": 1, "num-gpus": 1, "object-store-memory": 80_000_000}
        flags = (f"--{name}={value}" for name, value in (ports | sizes).items())
        self._node(1, "ray", "start", "--head", "--block", "--disable-usage-stats", *flags)
        self.worker = None

    def ensure_worker(self):
        self.worker = self.worker or self._node(2, sys.executable, RAY_WORKER, f"--address=127.0.0.1:{self.port}")

    def kill_worker(self):
        """As a power cut would: everything on the node at once."""
        self.worker.end(grace=0)
        self.worker = None
        wait_for(lambda: self._alive() == 1)

    def _node(self, expected, *argv):
        group, process = self.daemon(*argv)
        wait_for(lambda: process.poll() is not None or self._alive() == expected)
        assert process.poll() is None, (self.home / "log.txt").read_text()
        return group

    def get(self, route):
        request = urllib.request.Request(f"{self.address}/api/{route}", None, {"Authorization": f"Bearer {self.token}"})
        with urllib.request.urlopen(request, timeout=30) as response:
            return json.load(response)

    def _alive(self):
        with contextlib.suppress(OSError):
            return sum(node["state"] == "ALIVE" for node in self.get("v0/nodes")["data"]["result"]["result"])


SLURM_CONF = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
MpiDefault=none
MailProg=/bin/true
KillWait=2
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
StateSaveLocation={home}
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
SlurmdSpoolDir={home}/%n
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=2
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=2
PartitionName=main Nodes=n1,n2 Default=YES
"""


class SlurmCluster(Cluster):
    """It lives in a network namespace with only a loopback, so it cannot reach monte's grader either.

    `bin` holds the clients, wrapped to enter that namespace.
    """

    def start(self):
        slurmctld, slurmd = program("slurmctld"), program("slurmd")
        if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
            pytest.skip("slurmd and its network namespace need root")
        self.env["SLURM_CONF"] = str(self.home / "slurm.conf")
        config = SLURM_CONF.format(home=self.home)
        if Path(slurmd).is_relative_to(TOOLS):
            # Unpacked by `make tools`, and so not where Slurm was built to look.
            config += f"PluginDir={next(TOOLS.glob('slurm/files/**/auth_none.so')).parent}\n"
            self.env["PATH"] += f":{Path(slurmd).parent}"
        (self.home / "slurm.conf").write_text(config)
        # glibc resolves no name while 127.0.0.1 is the only address.
        loopback = f"{program('ip')} link set lo up && {program('ip')} address add 127.0.0.2/8 dev lo"
        _, controller = self.daemon("unshare", "--net", "sh", "-c", f"{loopback} && exec {slurmctld} -D")
        wait_for(lambda: controller.poll() is not None or (self.home / "slurmctld.pid").exists())
        assert controller.poll() is None, (self.home / "log.txt").read_text()
        inside = f"{program('nsenter')} --net=/proc/{controller.pid}/ns/net"
        self.bin = self.home / "bin"
        self.bin.mkdir()
        for client in ("sbatch", "squeue", "scancel", "sinfo"):
            self._program(client, f'exec {inside} {program(client)} "$@"')
        worker, head = f'exec {sys.executable} {RAY_WORKER} "$@"', f'exec {Path(sys.executable).with_name("ray")} "$@"'
        self._program("ray", f'case "$*" in *--head*) {head};; *) {worker};; esac')
        for node in ("n1", "n2"):
            self.daemon(*inside.split(), slurmd, "-D", "-N", node)
        self.callback(self.drain)
        wait_for(lambda: self.client("sinfo", "--noheader", "--format=%D %t") == "2 idle")

    def _program(self, name, script):
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def client(self, name, *args):
        return subprocess.run([self.bin / name, *args], env=self.env, capture_output=True, text=True).stdout.strip()

    def drain(self):
        self.client("scancel", f"--user={os.getuid()}")
        wait_for(lambda: not self.client("squeue", "--noheader"))
