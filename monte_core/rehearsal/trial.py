"""One trial, as a program: ordinary runs in the data root that it is given, which holds its `ORDER`.

It has a process of its own, so that a crash in a driver is reported, and the GPU is free again afterwards.
"""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict, cast

from monte_core import api, dispatch, views
from monte_core.api import Choice, Json, Refusal
from monte_core.catalog import freezing
from monte_core.catalog.measurement import create_experiment
from monte_core.context import Context
from monte_core.evidence.records import PluginSpec
from monte_core.hosting.host import RunHost
from monte_core.hosting.log import Log
from monte_core.launch.signals import interruptible
from monte_core.ledger.files import staged_file
from monte_core.promotion.evidence_file import verify
from monte_core.promotion.promote import promote
from monte_core.rehearsal.model import WORD, write_model
from monte_core.rehearsal.parts import Kind
from monte_core.sharing.pruning import prune
from monte_core.training.plan import show_recipe

ORDER, PROGRESS = "order.json", "progress.json"
_NAME, _TASKS, _STEPS, _BATCH = "rehearsal", 16, 10, 8


class Order(TypedDict):
    serving: str
    trainer: str | None  # Without one, the trial ends after the baseline.
    launcher: str | None
    launcher_options: Json


class Progress(TypedDict, total=False):
    step: str
    kind: Kind  # Of the plugin that does the step's work.
    error: str
    done: str


class Trial:
    def __init__(self, root: Path) -> None:
        self._context, self._folder = Context(root, api.Console()), root / "inputs"
        self._order: Order = json.loads((root / ORDER).read_bytes())
        self._launcher = Choice(name=self._order["launcher"], options=self._order["launcher_options"])

    def run(self) -> None:
        with self._step("the set-up", "serving"):
            self._start_experiment()
        with self._step("the baseline", "serving"):
            baseline = self._launch(api.EvalRequest(experiment=_NAME))
        cohort = cast(views.EvalPlan, baseline["plan"])["cohort"]
        devices = "".join(f"; {key}={value}" for key, value in cohort.items() if key.startswith("device"))
        if not (trainer := self._order["trainer"]):
            self._note({"done": f"an eval only, since no trainer works here{devices}"})
            return
        with self._step("a plain job", "launcher"):
            self._try_launcher()
        with self._step("the first chunk", "trainer"):
            first = self._train(trainer, None)
        with self._step("the resumed chunk", "trainer"):
            # The parent comes back from the Vault, as it would on another machine.
            prune(self._context, _NAME, yes=True, vault=False, force=False)
            second = self._train(trainer, first)
        with self._step("the checkpoint's eval", "serving"):
            self._launch(api.EvalRequest(experiment=_NAME, checkpoint=second))
        with self._step("the claim", "serving"):
            [claimed] = self._launch(api.EvalRequest(experiment=_NAME, claim=True))["results"]
        before, after = claimed["baseline_score"], claimed["score"]
        with self._step("the promotion", "trainer"):
            if not (claimed["delta"] and claimed["delta"]["improved"]):
                cause = f"the model was taught one word, yet scores {after} after training and {before} before"
                raise Refusal("E_VERIFICATION", cause, "check what the trainer saves, and what the stack loads")
        with self._step("the promotion", "serving"):
            promote(self._context, _NAME, _NAME, str(self._folder / "promoted"), adapter=False)
            verify(self._folder / "promoted")
        self._note({"done": f"scored {before:.2f}, trained twice, scored {after:.2f}, promoted{devices}"})

    @contextlib.contextmanager
    def _step(self, step: str, kind: Kind) -> Iterator[None]:
        self._note({"step": step, "kind": kind})
        try:
            yield
        except Refusal as refusal:
            # The run's log is about to go, so a fix that names it is of no use.
            error = f"{refusal.code}: {refusal.cause}" if f"{_NAME}/" in refusal.fix else str(refusal)
            self._note({"step": step, "kind": kind, "error": error})
            raise SystemExit(1) from refusal

    def _note(self, progress: Progress) -> None:
        with staged_file(self._context.root / PROGRESS) as file:
            file.write_text(json.dumps(progress))

    def _start_experiment(self) -> None:
        self._folder.mkdir()
        write_model(self._folder / "base")
        for name, first, count in (("dev", 100, _TASKS), ("test", 200, _TASKS), ("train", 300, 512)):
            rows = ({"prompt": f"Is {number} a number?", "answer": WORD} for number in range(first, first + count))
            (file := self._folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            if name == "train":
                freezing.import_dataset(self._context, name, str(file), api.Rows())
            else:
                freezing.add_environment(self._context, name, str(file), kind="eval", grader=Choice(), rows=api.Rows())
        request = api.InitRequest(
            name=_NAME,
            model=str(self._folder / "base"),
            visible=["dev"],
            sealed=["test"],
            measure=api.Measure(max_tokens=8),
            serving=Choice(name=self._order["serving"]),
        )
        create_experiment(self._context, request)

    def _try_launcher(self) -> None:
        """Start a job with a launcher that a trainer is free to skip."""
        spec = PluginSpec(name=self._launcher.name or "", options=dict(self._launcher.options))
        if self._context.registry.launcher(spec.name, spec.options).describe().in_process:
            RunHost(self._context, self._folder / "job", Log(None), spec).launch(api.Command(argv=("true",)))

    def _train(self, trainer: str, parent: str | None) -> str | None:
        launcher = self._context.registry.launcher(self._launcher.name or "", self._launcher.options).describe()
        devices = launcher.nodes * (launcher.gpus_per_node or len(api.visible_gpus() or ()) or 1)
        wanted = {"lr": 3e-3, "batch_size": -(-_BATCH // devices) * devices, "max_length": 128}
        known = show_recipe(self._context, "sft", trainer)["settings"]
        request = api.TrainRequest(
            experiment=_NAME,
            recipe="sft",
            source="train",
            steps=_STEPS,
            from_base=not parent,
            parent=parent,
            trainer=trainer,
            settings={key: value for key, value in wanted.items() if key in known},
            launcher=self._launcher,
            push=True,
        )
        return self._launch(request)["checkpoint"]

    def _launch(self, request: api.LaunchRequest) -> views.Run:
        return cast(views.Run, dispatch.launch(self._context, request, dry=False, yes=True))


if __name__ == "__main__":
    with interruptible():
        Trial(Path(sys.argv[1])).run()
