"""Run Gym servers without Gym's head server. The working folder is a copy of the frozen environment.

Gym is imported once, which is most of a start, and each server is a fork that runs its own entrypoint. The first
server to end ends this process, since the others would retry it for ever.
"""

import functools
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import Any, NoReturn

from nemo_gym import _resolve_under_cwd_or_install as resolve_path
from nemo_gym import global_config, server_utils
from omegaconf import OmegaConf

Json = dict[str, Any]
HOST = "127.0.0.1"


def reserve_port() -> socket.socket:
    """Bind a free port without listening: a server can then take it, and no other connection will."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((HOST, 0))
    return holder


def configure(job: Json, ports: dict[str, int]) -> Any:
    blocks = OmegaConf.create(job["blocks"])
    for name, port in ports.items():
        global_config.get_first_server_config_dict(blocks, name).update(host=HOST, port=port)
    config = global_config.get_global_config_dict(
        global_config.GlobalConfigDictParserConfig(
            initial_global_config_dict=blocks, skip_load_from_cli=True, skip_load_from_dotenv=True, offline=True
        )
    )
    os.environ["NEMO_GYM_CONFIG_DICT"] = OmegaConf.to_yaml(config)
    return config


def start_private_ray() -> None:
    """Start a Ray of this process's own. Gym would join a cluster that RAY_ADDRESS names, or start a dashboard."""
    import ray

    ray.init(address="local", include_dashboard=False, ignore_reinit_error=True)


def serve_policy(failures: Path) -> None:
    """Run Gym's model server, noting each failed call: an agent may swallow one and have the silence graded."""
    from responses_api_models.vllm_model.app import VLLMModel

    def noting(method: Any) -> Any:
        @functools.wraps(method)
        async def call(self: Any, request: Any, body: Any) -> Any:
            try:
                return await method(self, request, body)
            except BaseException:
                with failures.open("a") as log:
                    log.write((body.metadata or {}).get("monte_rollout", "unknown") + "\n")
                raise

        return call

    VLLMModel.responses = noting(VLLMModel.responses)
    VLLMModel.chat_completions = noting(VLLMModel.chat_completions)
    VLLMModel.run_webserver()


def serve(name: str, config: Any, state: Path) -> NoReturn:
    try:
        os.environ["NEMO_GYM_CONFIG_PATH"] = name
        if name == "policy_model":
            serve_policy(state / "model-failures")
        else:
            [(kind, block)] = config[name].items()
            [(folder, settings)] = block.items()
            entrypoint = resolve_path(Path(kind, folder, settings.entrypoint))
            home = resolve_path(Path(kind, folder))
            os.environ["NEMO_GYM_EXTRA_ROOTS"] = str(Path.cwd())
            os.environ["PYTHONPATH"] = os.pathsep.join([str(home), str(Path.cwd())])
            sys.path[:0] = [str(entrypoint.parent), str(home), str(Path.cwd())]
            os.chdir(home)
            runpy.run_path(str(entrypoint), run_name="__main__")
    except BaseException as error:
        traceback.print_exc()
        if isinstance(error, ModuleNotFoundError):
            (state / "missing-module").touch()
    finally:
        sys.stderr.flush()
        os._exit(1)


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def report(path: Path, value: Json) -> None:
    path.with_suffix(".part").write_text(json.dumps(value))
    path.with_suffix(".part").rename(path)


def main() -> None:
    job = json.loads(Path(sys.argv.pop()).read_text())
    state = Path(job["state"])
    # Servers print tasks and answers, which may be sealed, so nothing of theirs reaches the run's log.
    with (state / "output").open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    importlib.import_module("nemo_gym.base_resources_server")
    server_utils.initialize_ray = start_private_ray
    holders = {name: reserve_port() for name in job["blocks"]}
    ports = {name: holder.getsockname()[1] for name, holder in holders.items()}
    config = configure(job, ports)
    # Keeps the collector off the imports, and their pages shared between the forks.
    gc.freeze()
    children = {os.fork() or serve(name, config, state): name for name in job["start"]}
    while not (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if all(listening(ports[name]) for name in job["start"]):
            report(state / "ready", ports)
            ended = os.wait()
            break
        time.sleep(0.02)
    report(state / "ended", {"server": children.pop(ended[0]), "exit": os.waitstatus_to_exitcode(ended[1])})
    for child in children:
        os.kill(child, signal.SIGKILL)


if __name__ == "__main__":
    main()
