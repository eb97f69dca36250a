"""Executing a train plan, and checking what the trainer left."""

import contextlib
import functools
import itertools
import math
import shutil
import time
from pathlib import Path

import attrs

from monte_core.api import Job, Refusal
from monte_core.api._disk import flush_tree
from monte_core.catalog.models import model_for_run
from monte_core.catalog.templates import write_template
from monte_core.catalog.unchanged import holds_the_same
from monte_core.evidence.history import STATE
from monte_core.evidence.records import Files, Outcome
from monte_core.hosting.host import RunHost
from monte_core.ledger.files import files_under, remove_folder, write_once
from monte_core.ledger.hashing import checkpoint_files, hash_file, hash_folder
from monte_core.ledger.run_folder import RunFolder
from monte_core.results.result_files import parse_metrics
from monte_core.training.chunk_rows import is_frozen
from monte_core.training.interrupted import adopt_checkpoint, adopt_save, make_whole
from monte_core.training.plan import PreparedChunk
from monte_core.training.progress import OnMetrics, following_metrics
from monte_core.training.rewards import Ties, reward_endpoint
from monte_core.training.sampler import keeping_sample
from monte_core.vault.weights import ensure_checkpoint


class Training:
    def __init__(self, prepared: PreparedChunk, folder: RunFolder, host: RunHost, on_metrics: OnMetrics) -> None:
        self._prepared, self._plan, self._history = prepared, prepared.plan, prepared.opened.history
        self._context, self._host, self._folder = host.context, host, folder
        self._output = folder.checkpoint(prepared.plan.step)
        self._on_metrics = on_metrics

    def run(self, outcome: Outcome) -> Outcome:
        """Train the chunk, or what an interrupted run left of it, and return `outcome` with the checkpoint in it."""
        folder, plan, ledger, began = self._folder, self._plan, self._context.ledger, time.monotonic()
        folder.saves.mkdir(parents=True)
        resumed_at = None
        if adopted := adopt_checkpoint(ledger, self._history, plan, folder):
            self._host.say(f"adopted the finished checkpoint of the {adopted.status} run {adopted.id}")
        else:
            resumed_at = adopt_save(ledger, self._history, plan, folder)
            self._train(resumed_at)
        remove_folder(folder.saves)
        seconds_a_step = (time.monotonic() - began) / plan.steps
        return attrs.evolve(
            outcome,
            checkpoint=self._verified(),
            metrics=hash_file(folder.metrics) if folder.metrics.exists() else None,
            rollouts=hash_file(folder.rollouts) if folder.rollouts.exists() else None,
            adopted=adopted.id if adopted else None,
            estimated_seconds=seconds_a_step * self._prepared.steps if plan.smoke else None,
            resumed_at=resumed_at,
            changed=True,
        )

    @functools.cached_property
    def _base(self) -> Path:
        experiment = self._history.experiment
        return model_for_run(self._host, experiment, experiment.model, mock=self._plan.mock)

    def _train(self, resumed_at: int | None) -> None:
        chunk, plan, experiment = self._prepared.chunk, self._plan, self._history.experiment
        base = self._base
        self._output.mkdir()
        with contextlib.ExitStack() as exits:
            rows, manifests = chunk.rows, self._prepared.manifests
            if not is_frozen(rows, manifests, self._prepared.opened):
                # A job on another node sees the data root, not this machine's temporary folder.
                rows = Path(shutil.move(rows, self._host.scratch()))
            url, ties = None, Ties()
            if chunk.source.environment and chunk.source.one_turn:
                keeping = keeping_sample(self._prepared.opened, manifests, self._folder, resumed_at or plan.start_step)
                keep = exits.enter_context(keeping).add
                url = exits.enter_context(
                    reward_endpoint(manifests, experiment, chunk.launcher.grader_host, self._host, keep, ties.add)
                )
            job = Job(
                **{**attrs.asdict(chunk, recurse=False), "rows": rows},
                base_model=base,
                parent=self._checkpoint(plan.parent, state=plan.resume),
                reference=self._checkpoint(plan.reference, state=False) or base,
                teacher=model_for_run(self._host, experiment, plan.teacher, mock=plan.mock) if plan.teacher else None,
                output=self._output,
                metrics=self._folder.metrics,
                grader_url=url,
                saves=self._folder.saves,
                save_seconds=self._context.settings.save_seconds,
                resume_from=self._folder.saves / str(resumed_at) if resumed_at else None,
            )
            if job.resume_from:
                self._host.say(f"going on from the save at step {resumed_at}")
            exits.enter_context(following_metrics(plan, self._folder.metrics, self._host, self._on_metrics))
            try:
                self._prepared.trainer.train(job, self._host)
            except Refusal as refusal:
                if not job.resume_from:
                    raise
                fix = f"{refusal.fix}; to start the chunk afresh, and not from a save, delete {job.saves}"
                raise Refusal(refusal.code, refusal.cause, fix) from refusal
            # The rewards from before a save are not known here.
            if plan.algorithm == "grpo" and ties.everywhere and not resumed_at:
                remove_folder(self._folder.saves)
                cause = "the chunk learned from nothing: in every group, all the replies got the same reward"
                raise Refusal("E_VERIFICATION", cause, "train more steps at once, or teach the format with sft first")
            make_whole(self._output)
            write_once(self._folder.trained, b"")

    def _checkpoint(self, name: str | None, *, state: bool) -> Path | None:
        if name is None:
            return None
        checkpoint = self._history.checkpoints[name]
        return ensure_checkpoint(self._context.vault, self._history.experiment, checkpoint, state=state)

    def _verified(self) -> Files:
        fix = f"monte logs {self._plan.experiment}/{self._folder.id}"
        reports = list(parse_metrics(self._folder.metrics.read_bytes())) if self._folder.metrics.exists() else []
        losses = [values["loss"] for _, values in reports if "loss" in values]
        if losses and not math.isfinite(losses[-1]):
            raise Refusal("E_VERIFICATION", f"the chunk ended on a loss of {losses[-1]}", f"lower lr; {fix}")
        if reached := _stopped_at([step for step, _ in reports], self._plan.start_step, self._plan.step):
            raise Refusal("E_VERIFICATION", f"the trainer stopped at step {reached}, short of {self._plan.step}", fix)
        servable = [path for path in files_under(self._output) if not path.startswith(STATE)]
        if not any((self._output / path).stat().st_size for path in servable):
            raise Refusal("E_VERIFICATION", f"the trainer left no checkpoint at step {self._plan.step}", fix)
        starts = {self._plan.parent: self._checkpoint(self._plan.parent, state=False), "the base model": self._base}
        for name, start in starts.items():
            if start and holds_the_same(self._output, servable, start):
                cause = f"the chunk changed no weights: they are those of {name}"
                raise Refusal("E_VERIFICATION", cause, f"check --set lr=RATE, and what the trainer saves; {fix}")
        if (rules := self._history.experiment.chat) and rules.template and not self._plan.mock:
            write_template(self._output, rules.template)
            flush_tree(self._output)
        return hash_folder(self._output, self._context.ledger.index, checkpoint_files(self._output))


def _stopped_at(reported: list[int], start: int, end: int) -> int | None:
    """Return the last reported step, if another report was due by the end."""
    steps = sorted(set(reported))
    # Steps that are not counted from the base model prove nothing.
    if not steps or steps[0] <= start or steps == [start + 1]:
        return None
    # Many trainers report their first step whatever their interval.
    regular = steps[1:] if steps[0] == start + 1 and start + 2 not in steps else steps
    # One report shows no interval, so the longest that it allows is assumed: its own step number.
    interval = max(after - before for before, after in itertools.pairwise([start if steps[1:] else 0, *regular]))
    return steps[-1] if steps[-1] + interval <= end else None
