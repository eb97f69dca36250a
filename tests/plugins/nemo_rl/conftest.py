import shutil
import sys
from pathlib import Path

import pytest

from monte_core.testing import Monte
from support.experiment import prepare_experiment

STAND_IN_FILES = {
    **{f"examples/run_{name}.py": "from stand_in import main" for name in ("sft", "dpo", "grpo", "distillation")},
    "examples/converters/convert_dcp_to_hf.py": "from stand_in import convert; convert()",
    "nemo_rl/__init__.py": "",
    "nemo_rl/data/utils.py": "",
    "nemo_rl/data/processors.py": "def register_processor(name, processor): pass",
    "nemo_rl/distributed/ray_actor_environment_registry.py": "ACTOR_ENVIRONMENT_REGISTRY = {}",
    "nemo_rl/environments/utils.py": "def register_env(name, actor_class): pass",
    "nemo_rl/utils/config.py": "def register_omegaconf_resolvers(): pass",
    "nemo_rl/utils/logger.py": "from stand_in import Logger",
}


@pytest.fixture(scope="session")
def stand_in_checkout(tmp_path_factory):
    checkout = tmp_path_factory.mktemp("checkout")
    shutil.copy(Path(__file__).with_name("stand_in.py"), checkout)
    for name, text in STAND_IN_FILES.items():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).write_text(text)
    return checkout


@pytest.fixture(scope="session")
def baselined_root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    prepare_experiment(Monte(folder / "root"), folder)
    return folder / "root"


@pytest.fixture
def nemo(monte, baselined_root, stand_in_checkout):
    """monte, with a baseline and a stand-in for NeMo RL."""
    shutil.copytree(baselined_root, monte.root)
    return Monte(monte.root, {"MONTE_NEMO_RL": str(stand_in_checkout), "MONTE_NEMO_RL_PYTHON": sys.executable})
