"""The `nemo-rl` trainer. It stages a chunk; the scripts in `job/` train, verify and export it where NeMo RL is."""

import json
import shutil
from pathlib import Path

from monte_core.api import Chunk, Command, Host, Job, Json, Recipe, Refusal, SourceInfo, TokenizerFolder, TrainerInfo
from monte_plugin_nemo_rl import config, gym, install, native, settings

_SCRIPTS = {"sft": "run_sft.py", "dpo": "run_dpo.py", "grpo": "run_grpo.py", "distill": "run_distillation.py"}
_GYM_SCRIPT = "nemo_gym/run_grpo_nemo_gym.py"
_CODE_SETTINGS = (
    *("*.name", "*.scheduler*", "*_kwargs*", "*env_vars*", "*_cls*", "*_class*", "*_plugin*", "*_plan*"),
    *("*_path*", "*_dir*", "*_file*", "*model_name", "*_cfg.load_format", "*quant*", "env.*", "logger.*"),
    *("data_plane.*", "on_policy_distillation*"),
)


class NemoRL:
    info = TrainerInfo(code_settings=_CODE_SETTINGS)

    def resolve(self, recipe: Recipe, source: SourceInfo | None) -> Json:
        if source and source.environment and not source.one_turn and source.environment.format != "gym":
            cause = f"NeMo RL can roll out several turns only in Gym, and {source.name} is not a Gym environment"
            raise Refusal("E_REFUSAL", cause, "use an environment that grades one reply")
        return settings.resolve(recipe)

    def preview(self, chunk: Chunk, tokenizer: TokenizerFolder) -> Json:
        flat = config.build(chunk, config.Paths())
        config.check(chunk, flat)
        return {
            "script": _script(chunk),
            "backend": config.backend(chunk.settings),
            "config": native.nest(flat),
            "warnings": _warnings(chunk),
        }

    def train(self, job: Job, host: Host) -> None:
        _preflight(job)
        scratch = host.scratch()
        _stage(job, scratch)
        job.metrics.touch()
        paths = (scratch, job.output, job.metrics, job.rows, job.base_model, job.reference)
        optional = (job.parent, job.teacher, install.own_checkout())
        env = {
            "PYTHONUNBUFFERED": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            # Megatron converts the model on one node and reads it on all.
            "NRL_MEGATRON_CHECKPOINT_DIR": str(scratch / "megatron"),
        }
        host.launch(
            Command(
                argv=(*install.interpreter(), str(scratch / "monte_chunk.py")),
                env=env,
                cwd=install.checkout(),
                paths=(*paths, *filter(None, optional)),
                grader_url=None if config.uses_gym(job) else job.grader_url,
                image=install.IMAGE,
                ray=True,
                completes_job=True,
            )
        )


def _script(chunk: Chunk) -> str:
    return f"examples/{_GYM_SCRIPT if config.uses_gym(chunk) else _SCRIPTS[chunk.algorithm]}"


def _warnings(chunk: Chunk) -> list[str]:
    warnings = []
    if chunk.launcher.gpus_per_node is None:
        warnings.append("NeMo RL will use one GPU on each node. For more, pass --launcher-set gpus_per_node=N.")
    if config.reference_moves(chunk.settings):
        warnings.append(
            "--parent cannot continue this chunk: with a KL term, DTensor v2 would move the reference. "
            "To train in chunks, set lora_rank=0 or policy.megatron_cfg.enabled=true."
        )
    if config.uses_gym(chunk):
        warnings.append("Rollouts run in NeMo RL's own Gym 0.4.0, which may be too old for this environment's code.")
    return warnings


def _preflight(job: Job) -> None:
    if job.launcher.name == "process" and (cause := install.absent()):
        raise Refusal("E_PREFLIGHT", cause, install.HOW_TO_GET)
    if job.settings["lora_rank"] and config.backend(job.settings) == "dtensor-v2":
        if not any(job.reference.glob("*.safetensors")):
            cause = "monte merges a LoRA adapter only into safetensors weights, and this model has none"
            raise Refusal("E_PREFLIGHT", cause, "pass --set lora_rank=0")
        # Automodel takes any path with "/model" in it for the adapter's, and then fails to save the optimizer.
        if "/model" in str(job.output):
            cause = f"NeMo RL cannot save LoRA under a folder whose name starts with 'model', as in {job.output}"
            raise Refusal("E_PREFLIGHT", cause, "use another experiment name or data root, or lora_rank=0")


def _stage(job: Job, scratch: Path) -> None:
    rows = job.rows
    if config.uses_gym(job) and job.source.environment:
        rows = gym.stage(job.source.environment.folder, job.rows, scratch / "gym")
    paths = config.Paths(
        weights=str(job.reference),
        tokenizer=str(job.base_model),
        teacher=str(job.teacher),
        rows=str(rows),
        checkpoints=str(job.output / "state"),
        scratch=str(scratch),
    )
    chunk = {
        "script": _script(job),
        "backend": config.backend(job.settings),
        "lora": bool(job.settings["lora_rank"]),
        "resume_from": job.parent if job.resume else None,
        "stage_start": job.stage_start,
        "start_step": job.start_step,
        "end_step": job.end_step,
        "output": job.output,
        "metrics": job.metrics,
        "grader_url": job.grader_url,
        "megatron_python": install.interpreter("--extra", "mcore"),
    }
    for script in Path(__file__).with_name("job").glob("monte_*.py"):
        shutil.copy(script, scratch)
    (scratch / "chunk.json").write_text(json.dumps(chunk, default=str))
    nested = native.nest(config.build(job, paths))
    (scratch / "config.json").write_text(json.dumps(nested, ensure_ascii=False), encoding="utf-8")
