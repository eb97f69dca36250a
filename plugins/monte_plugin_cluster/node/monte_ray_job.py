"""A Ray job's entry point. It reserves the nodes, checks them, runs the command and alone writes the log."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

if TYPE_CHECKING:
    from monte_plugin_cluster.node import monte_node
else:
    import monte_node

FOLDER = Path(__file__).parent
GRACE = 10
# Stdin closes when its owner dies, however that happens, and the command's whole group then ends.
TETHER = f"""exec 3<&0 </dev/null
(trap '' TERM; read _ <&3; kill -TERM 0; sleep {GRACE}; kill -KILL 0) &
trap : TERM
"$@" 3<&-"""


class Rank:
    """The command on one node."""

    def check(self, job: dict[str, Any]) -> str | None:
        return monte_node.problem(job)

    def endpoint(self) -> tuple[str, int]:
        address = ray.util.get_node_ip_address()
        return address, monte_node.spare_port(address)

    def start(self, job: dict[str, Any], rank: int, address: str, port: int) -> None:
        self.output, self.offset = tempfile.TemporaryFile(), 0  # noqa: SIM115
        self.process = subprocess.Popen(
            ["sh", "-c", TETHER, "monte", *job["argv"]],
            env=monte_node.environment(job, rank, address, port),
            cwd=monte_node.working_folder(job),
            stdin=subprocess.PIPE,
            stdout=self.output,
            stderr=self.output,
            start_new_session=True,
        )

    def poll(self) -> tuple[int | None, bytes]:
        code = self.process.poll()
        text = os.pread(self.output.fileno(), os.fstat(self.output.fileno()).st_size - self.offset, self.offset)
        self.offset += len(text)
        return code, text

    def end(self) -> None:
        for signum in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self.process.pid, signum)
                self.process.wait(GRACE)


def reserve(job: dict[str, Any]) -> Any:
    bundle = {"CPU": 1, "GPU": job["gpus"] or 0}
    group = ray.util.placement_group([bundle] * job["nodes"], strategy="STRICT_SPREAD")
    if not group.wait(job["wait"]):
        nodes, gpus = sum(node["Alive"] for node in ray.nodes()), ray.available_resources().get("GPU", 0)
        sys.exit(
            f"{monte_node.REFUSED}{job['nodes']} nodes with {bundle['GPU']} GPUs each {monte_node.NO_NODES} "
            f"within {job['wait']:g} s; the cluster has {nodes} nodes and {gpus:g} free GPUs"
        )
    return group


def follow(ranks: list[Any]) -> int:
    """Copy the ranks' output until all succeed or one fails."""
    while True:
        polled = ray.get([rank.poll.remote() for rank in ranks])
        sys.stdout.buffer.write(b"".join(text for _, text in polled))
        sys.stdout.buffer.flush()
        codes = [code for code, _ in polled]
        if any(codes) or None not in codes:
            return int(next(filter(None, codes), 0))
        time.sleep(0.3)


def run_on_ranks(job: dict[str, Any], ranks: list[Any]) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        address, port = ray.get(ranks[0].endpoint.remote())
        ray.get([rank.start.remote(job, index, address, port) for index, rank in enumerate(ranks)])
        return follow(ranks)
    except ray.exceptions.RayActorError:
        sys.exit("A Ray node of this job was lost.")
    finally:
        ray.wait([rank.end.remote() for rank in ranks], num_returns=len(ranks), timeout=2 * GRACE)


def main() -> None:
    job = monte_node.read_job(FOLDER)
    if (secrets := FOLDER / monte_node.SECRETS).exists():
        job["env"] |= json.loads(secrets.read_text())
        secrets.unlink()
    ray.cloudpickle.register_pickle_by_value(monte_node)
    ray.init(address="auto", logging_level="ERROR")
    group = reserve(job)
    actor = ray.remote(num_cpus=0, num_gpus=job["gpus"] or 0)(Rank)
    bundles = [PlacementGroupSchedulingStrategy(group, index) for index in range(job["nodes"])]
    ranks = [actor.options(scheduling_strategy=bundle).remote() for bundle in bundles]
    problems = [*ray.get([rank.check.remote(job) for rank in ranks]), job["ray"] and monte_node.problem(job)]
    if problem := next(filter(None, problems), None):
        sys.exit(monte_node.REFUSED + problem)
    (FOLDER / monte_node.CHECKED).touch()
    if not job["ray"]:
        sys.exit(run_on_ranks(job, ranks))
    # A Ray driver places its own workers, so it gets the nodes back and takes this process's place.
    ray.util.remove_placement_group(group)
    ray.shutdown()
    # With this set, Ray refuses a driver that forwards its own environment, for a conflict with the job's.
    os.environ.pop("RAY_JOB_CONFIG_JSON_ENV_VAR", None)
    os.chdir(monte_node.working_folder(job))
    os.execvpe(job["argv"][0], job["argv"], os.environ | job["env"])


if __name__ == "__main__":
    main()
