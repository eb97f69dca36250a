"""A second Ray node on this machine, added the way `ray.cluster_utils` adds one: `ray_worker.py --address=HOST:PORT`.

`ray start --address` works only in the mode in which Ray looks for, and listens on, a public address.
"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

[address] = [flag.removeprefix("--address=") for flag in sys.argv if flag.startswith("--address=")]
ports = {"min_worker_port": 0, "max_worker_port": 0, "node_manager_port": 0, "dashboard_agent_listen_port": 0}
sizes = {"num_cpus": 1, "num_gpus": 1, "object_store_memory": 80_000_000}
node = Node(RayParams(gcs_address=address, node_ip_address="127.0.0.1", include_log_monitor=False, **ports, **sizes))
signal.pause()
