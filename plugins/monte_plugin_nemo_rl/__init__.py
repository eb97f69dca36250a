"""The `nemo-rl` trainer: NVIDIA NeMo RL, from its container or a checkout.
`config.py` turns a chunk into NeMo RL's config, and the scripts in `job/` run it where NeMo RL is."""

from collections.abc import Iterator

from monte_core.api import Plugin, hookimpl
from monte_plugin_nemo_rl.install import missing


@hookimpl
def monte_trainers() -> Iterator[Plugin]:
    yield Plugin(
        name="nemo-rl",
        summary="NeMo RL v0.7.0 on NVIDIA GPUs (its training step has run only against a stand-in)",
        load="monte_plugin_nemo_rl.trainer:NemoRL",
        missing=missing,
    )
