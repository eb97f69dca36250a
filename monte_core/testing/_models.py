"""The conformance suites for `monte_serving_stacks` and `monte_trainers`."""

import asyncio
import json
import socket
from pathlib import Path

import pytest

from monte_core.api import Algorithm, Host, Job, Json, LauncherInfo, Recipe, ServingStack, SourceInfo, Trainer
from monte_core.context import Context
from monte_core.evaluation.policy import checked_chat
from monte_core.evidence.history import STATE
from monte_core.evidence.records import hash_files
from monte_core.hosting.concurrency import run_async
from monte_core.hosting.converted import servable
from monte_core.hosting.host import RunHost
from monte_core.ledger.hashing import hash_folder
from monte_core.registry.plugins import Registry
from monte_core.results.result_files import parse_metrics
from monte_core.testing._suite import PluginSuite, write_rows

_ALGORITHM: Algorithm = "sft"
_SOURCE = SourceInfo(name="rows@1", kind="sft", rows=16)
_SAMPLING = {"max_tokens": 8, "temperature": 0, "top_p": 1}


class ServingSuite(PluginSuite):
    """Checks a serving stack. Give it `name` and a fixture `model`: a folder that the stack can serve."""

    def test_the_cohort_is_stable_and_names_no_machine(self, options: Json, _context: Context, _host: Host) -> None:
        first, second = (_context.registry.serving(self.name, options).describe(_host) for _ in range(2))
        assert first.cohort == second.cohort
        assert str(_context.root) not in json.dumps(first.cohort)
        assert socket.gethostname() not in first.cohort.values()

    def test_it_answers_at_once_and_leaves_nothing(
        self, options: Json, model: Path, _context: Context, _host: RunHost
    ) -> None:
        stack: ServingStack = _context.registry.serving(self.name, options)
        deadline, before = stack.describe(_host).deadline, hash_folder(model, None)
        requests = [
            {"messages": [{"role": "user", "content": text}], "seed": 0, **_SAMPLING}
            for text in ("Say 1.", "2 答案 🙂?", "Count to 3. " * 8)
        ]

        async def ask() -> None:
            async with stack.serve(servable(stack, model, hash_files(before), _host).folder, _host) as chat:
                # As in an eval, anything but a finished chat completion raises.
                await asyncio.gather(*map(checked_chat(chat, deadline), requests))

        run_async(ask())
        assert hash_folder(model, None) == before, "serving changed the model's folder"


class TrainerSuite(PluginSuite):
    """Checks a trainer. Give it `name` and a fixture `model`: a folder that the trainer can run SFT on."""

    @pytest.fixture
    def _trainer(self, _context: Context) -> Trainer:
        trainer: Trainer = _context.registry.trainer(self.name)
        return trainer

    def test_resolved_settings_are_final(self, options: Json, _trainer: Trainer) -> None:
        settings = json.loads(json.dumps(_trainer.resolve(Recipe(algorithm=_ALGORITHM, settings=options), _SOURCE)))
        assert {key: settings.get(key) for key in options} == options
        assert (
            json.loads(json.dumps(_trainer.resolve(Recipe(algorithm=_ALGORITHM, settings=settings), _SOURCE)))
            == settings
        )

    def test_a_chunk_continues_its_parent(self, options: Json, model: Path, _trainer: Trainer, _host: Host) -> None:
        chats = (
            [{"role": "user", "content": f"Say {n}."}, {"role": "assistant", "content": str(n)}] for n in range(16)
        )
        path = _host.scratch() / "rows.jsonl"
        rows = write_rows(path, ({"id": chat[1]["content"], "messages": chat} for chat in chats))
        direct = Registry().for_purpose("launcher", "direct")
        parent, weights, inputs = None, [], {model: hash_folder(model, None)}
        for start in (0, 2):
            job = Job(
                algorithm=_ALGORITHM,
                settings=_trainer.resolve(Recipe(algorithm=_ALGORITHM, settings=options), _SOURCE),
                source=_SOURCE,
                rows=rows,
                start_step=start,
                end_step=start + 2,
                stage_start=0,
                resume=parent is not None,
                seed=0,
                sampling=_SAMPLING,
                launcher=LauncherInfo(name=direct, in_process=True),
                base_model=model,
                parent=parent,
                reference=model,
                teacher=None,
                output=_host.scratch(),
                metrics=_host.scratch() / "metrics.jsonl",
                grader_url=None,
            )
            _trainer.train(job, _host)
            steps = [step for step, _ in parse_metrics(job.metrics.read_bytes())]
            assert job.start_step < min(steps) <= max(steps) == job.end_step, "steps count from the base model"
            assert {folder: hash_folder(folder, None) for folder in inputs} == inputs, "training changed an input"
            parent, inputs[job.output] = job.output, hash_folder(job.output, None)
            weights.append({path: file for path, file in inputs[job.output].items() if not path.startswith(STATE)})
        assert all(weights), "a chunk left no model"
        assert weights[0] != weights[1], "the second chunk left the weights as they were"
