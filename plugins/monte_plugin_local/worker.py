"""A launched chunk: `python -m monte_plugin_local.worker FOLDER`, once on each node.

With more than one process in all, it hands over to accelerate, which starts this module again for each.
"""

import gc
import json
import os
import sys
from pathlib import Path

from monte_core.api import Job, Refusal, free_port
from monte_plugin_local.settings import read_settings
from monte_plugin_local.trainer import JOB_CONVERTER, JOB_FILE, REFUSAL_FILE, processes_per_node

_STARTED_BY_ACCELERATE = "--rank"


def main(folder: Path, *flags: str) -> int:
    job = JOB_CONVERTER.loads((folder / JOB_FILE).read_bytes(), Job)
    try:
        if _STARTED_BY_ACCELERATE not in flags:
            processes = job.launcher.nodes * processes_per_node(job, read_settings(job.algorithm, job.settings))
            if processes > 1:
                _become_accelerate(folder, job.launcher.nodes, processes)
        from monte_plugin_local.chunk import train_chunk

        train_chunk(job, folder)
    except Refusal as refusal:
        draft = folder / f"{REFUSAL_FILE}.{os.environ.get('RANK', 0)}"
        draft.write_text(json.dumps([refusal.code, refusal.cause, refusal.fix]))
        draft.replace(folder / REFUSAL_FILE)
        print(refusal, file=sys.stderr)
        return 1
    return 0


def _become_accelerate(folder: Path, nodes: int, processes: int) -> None:
    rank, address, port = 0, "127.0.0.1", free_port()
    if nodes > 1:
        rank, address, port = int(os.environ["NODE_RANK"]), os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if address.startswith("127."):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    # A file of its own keeps the user's `accelerate config` out of the run. MULTI_GPU serves CPUs too, over gloo.
    config = folder / f"accelerate-{rank}.json"
    layout = {"num_machines": nodes, "num_processes": processes, "machine_rank": rank}
    meeting = {"main_process_ip": address, "main_process_port": port, "rdzv_backend": "static", "same_network": True}
    content = {"compute_environment": "LOCAL_MACHINE", "distributed_type": "MULTI_GPU", **layout, **meeting}
    config.write_text(json.dumps(content))
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", str(config)]
    os.execv(sys.executable, [*launch, "-m", f"{__package__}.worker", str(folder), _STARTED_BY_ACCELERATE])


if __name__ == "__main__":
    # Importing torch makes many objects and frees none.
    gc.set_threshold(100_000)
    code = main(Path(sys.argv[1]), *sys.argv[2:])
    sys.stdout.flush()
    # Every file is closed by now. Tearing down the process group could only hang a job whose work is done.
    os._exit(code)
