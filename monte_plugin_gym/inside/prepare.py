"""Resolve one Gym config, then prepare and collate its tasks. The working folder is a scratch Gym root."""

import json
import os
import re
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nemo_gym import _resolve_under_cwd_or_install as resolve_path
from nemo_gym import global_config
from omegaconf import OmegaConf

Json = dict[str, Any]
# Narrow, because a setting such as `stop_token` or `answer_key` decides rewards and must be frozen.
SECRET_SETTING = re.compile(
    r"(^|[_-])(api[_-]?keys?|(access|secret)_key|client_secret|password|authorization|(access|api|auth|hf)_token)$",
    re.IGNORECASE,
)
SECRET_VARIABLE = re.compile(r"(^|_)(KEYS?|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)


class Unusable(Exception):
    """A config that cannot be added. The arguments are a cause and a fix."""


def load(job: Json) -> Any:
    initial = OmegaConf.merge(
        global_config.GlobalConfigDictParserConfig.NO_MODEL_GLOBAL_CONFIG_DICT,
        {"config_paths": [job["config"]], **job["policy"]},
        {"hf_token": "${oc.env:HF_TOKEN}"} if os.environ.get("HF_TOKEN") else {},
    )
    return global_config.get_global_config_dict(
        global_config.GlobalConfigDictParserConfig(
            initial_global_config_dict=initial, dotenv_path=job["env_yaml"], skip_load_from_cli=True, offline=True
        )
    )


def servers(config: Any) -> Iterator[tuple[str, str, str, Any]]:
    """Each block's instance name, kind, folder and settings."""
    for server in global_config.GlobalConfigDictParser().filter_for_server_instance_configs(config):
        [(folder, settings)] = config[server.name][server.SERVER_TYPE].items()
        yield server.name, server.SERVER_TYPE, folder, settings


def keep_datasets(config: Any, job: Json) -> tuple[str, list[Json]]:
    """Drop the datasets of other types. Return the agent that runs the rest, and those datasets."""
    agents, kept = set(), []
    for name, _, _, settings in servers(config):
        datasets = [dataset for dataset in settings.get("datasets") or [] if dataset.type == job["type"]]
        for dataset in datasets:
            if dataset.get("taskset"):
                raise Unusable("it routes tasks by taskset", "declare the dataset on an agent, without `taskset`")
            # Repeats belong to the experiment.
            dataset.num_repeats = 1
            agents.add(global_config.resolve_dataset_agent(config, name, pin=dataset.get("agent")))
            kept.append(OmegaConf.to_container(dataset, resolve=True))
        if "datasets" in settings:
            settings.datasets = datasets
    if not kept:
        raise Unusable(*job["no_tasks"])
    if len(agents) > 1:
        raise Unusable(f"its tasks go to several agents: {', '.join(sorted(agents))}", "write a config for each")
    return agents.pop(), kept


def collate(config: Any, datasets: list[Json], job: Json) -> Path:
    from nemo_gym.train_data_utils import TrainDataProcessor

    if any(dataset.get("prepare_script") for dataset in datasets):
        from nemo_gym.cli.eval import prepare_benchmark

        # Unwrapped, it raises where the command would print and exit.
        prepare_benchmark.__wrapped__()
    for dataset in datasets:
        path = resolve_path(dataset["jsonl_fpath"])
        if path.exists():
            check_rows(path, dataset)
        elif not (config.get("hf_token") and (dataset.get("source") or dataset.get("huggingface_identifier"))):
            fix = "put it in a Gym root, or export HF_TOKEN if the config names a Hugging Face source"
            raise Unusable(f"its task file {dataset['jsonl_fpath']} is missing", fix)
    output = Path(job["output"])
    options = {"mode": "train_preparation", "should_download": True, "overwrite_metrics_conflicts": True}
    TrainDataProcessor().run(OmegaConf.merge(config, {"output_dirpath": str(output), **options}))
    return output / f"{job['type']}.jsonl"


def check_rows(path: Path, dataset: Json) -> None:
    """Refuse a bad row by its file and number, which Gym's own errors do not give."""
    from nemo_gym.base_resources_server import BaseRunRequest
    from nemo_gym.prompt import apply_prompt_to_row, load_prompt_config

    prompt = load_prompt_config(dataset["prompt_config"]) if dataset.get("prompt_config") else None
    number = 0
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                row = json.loads(line)
                json.dumps(row, allow_nan=False, ensure_ascii=False).encode()
                BaseRunRequest.model_validate(apply_prompt_to_row(row, prompt) if prompt else row)
            except Exception as error:
                raise Unusable(f"{dataset['jsonl_fpath']} row {number}: {summary(error)}", "correct the row") from error
    if not number:
        raise Unusable(f"{dataset['jsonl_fpath']} has no rows", "add task rows")


def write_rows(collated: Path, target: Path) -> None:
    """Write each row with the chat request that Gym's model server would make of it."""
    from nemo_gym.openai_utils import NeMoGymResponseCreateParamsNonStreaming as Params
    from nemo_gym.responses_converter import ResponsesConverter

    converter = ResponsesConverter(return_token_id_information=False)
    with collated.open("rb") as lines, target.open("w") as output:
        for line in lines:
            row = json.loads(line)
            del row["task_source"]
            chat = converter.responses_to_chat_completion_create_params(Params(**row["responses_create_params"]))
            output.write(json.dumps({"row": row, "chat": chat.model_dump(mode="json", exclude_unset=True)}) + "\n")


def inspect_grader(folder: str, settings: Any) -> Json:
    """Import a resources server, so that a broken one is refused now, and read what its class declares."""
    from nemo_gym.base_resources_server import SimpleResourcesServer

    entrypoint = resolve_path(Path("resources_servers", folder, settings.entrypoint))
    sys.path.insert(0, str(entrypoint.parent))
    names = runpy.run_path(str(entrypoint), run_name="grader")
    found = [value for value in names.values() if isinstance(value, type) and issubclass(value, SimpleResourcesServer)]
    leaves = [server for server in found if not any(other is not server and server in other.__mro__ for other in found)]
    if not leaves:
        raise Unusable(f"{settings.entrypoint} holds no resources server", "subclass SimpleResourcesServer")
    server = leaves[-1]
    return {
        "reverify": server.model_fields["config"].annotation.REVERIFY_MODE.value,  # type: ignore[attr-defined]
        "ray": server.ray_enabled is not False,  # type: ignore[attr-defined]
    }


def exported(node: Any, instance: str) -> Any:
    """A config node as resolved JSON that OmegaConf reads back unchanged, with each key left to a variable."""
    if OmegaConf.is_list(node):
        return [exported(item, instance) for item in node]
    if not OmegaConf.is_dict(node):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", node) if isinstance(node, str) else node
    return {
        key: key_reference(str(key), raw, instance) or exported(node[key], instance)
        for key, raw in node.items_ex(resolve=False)
    }


def key_reference(setting: str, raw: Any, instance: str) -> str | None:
    """For a setting that holds a key, an interpolation that reads it from the environment."""
    text = raw if isinstance(raw, str) else ""
    source = re.search(r"\$\{oc\.env:(\w+)", text) or re.search(r"\$\{(?:oc\.select:)?(\w+)", text)
    if not (raw and SECRET_SETTING.search(setting)) and not (source and SECRET_VARIABLE.search(source[1])):
        return None
    name = source[1] if source else re.sub(r"\W", "_", f"{instance}_{setting}")
    name = name if "oc.env:" in text else name.upper()
    prefix = "Bearer " if text.startswith("Bearer ") else ""
    return f"{prefix}${{oc.env:{name},{'null' if text.rstrip('}').endswith(',null') else 'unset'}}}"


def prepare(job: Json) -> Json:
    config = load(job)
    agent, datasets = keep_datasets(config, job)
    blocks = {name: (kind, folder, settings) for name, kind, folder, settings in servers(config)}
    grader = (blocks[agent][2].get("resources_server") or {"name": agent})["name"]
    declared = inspect_grader(*blocks[grader][1:]) if grader != agent else {"reverify": "unknown", "ray": False}
    write_rows(collate(config, datasets, job), Path(job["output"]) / "rows.jsonl")
    return {
        "agent": agent,
        "grader": grader,
        "declared": declared,
        "datasets": datasets,
        "blocks": {name: {kind: {folder: exported(block, name)}} for name, (kind, folder, block) in blocks.items()},
    }


def summary(error: BaseException) -> str:
    # Gym appends the whole config to some errors.
    text = str(error).partition("Found global config dict")[0]
    return f"{type(error).__name__}: {' '.join(text.split())[:400]}"


def main() -> None:
    job = json.loads(Path(sys.argv.pop()).read_text())
    try:
        result = prepare(job)
    except Unusable as error:
        result = {"cause": error.args[0], "fix": error.args[1]}
    except ModuleNotFoundError as error:
        # `inspect_grader` put the grader's folder first.
        result = {"cause": summary(error), "requirements": str(Path(sys.path[0], "requirements.txt"))}
    except Exception as error:
        result = {"cause": summary(error), "fix": "correct it, then add it again"}
    (Path(job["output"]) / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
