"""From one file to an experiment."""

import contextlib
import json
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from monte_core.api import Choice, GraderPin, InitRequest, Json, Measure, Refusal, Rows
from monte_core.catalog.fitting import guess_columns, pin_for_file
from monte_core.catalog.freezing import check_name
from monte_core.catalog.measurement import check_new_name, check_serving
from monte_core.catalog.models import pin_model
from monte_core.catalog.rows import read_examples, read_tasks
from monte_core.evidence import sampling
from monte_core.ledger.manifests import Shelf
from monte_core.registry.settings import refuse_credentials
from monte_core.workspace.experiments import Experiments
from monte_core.workspace.sources import Sources

_RECIPES = {"sft": "sft", "preference": "dpo", "training": "grpo"}


class Quickstart(Sources, Experiments):
    def quickstart(
        self,
        file: str,
        *,
        name: str,
        model: str,
        dev: int | None = None,
        test: int | None = None,
        grader: Choice | None = None,
        rows: Rows | None = None,
        measure: Measure | None = None,
        serving: Choice | None = None,
    ) -> Json:
        """Split the file, add `NAME-dev`, `NAME-test` and `NAME-train`, and init. A failure leaves none of them."""
        site, path, grader = self._site, Path(file).expanduser(), grader or Choice()
        request = InitRequest(
            name=name,
            model=model,
            visible=[f"{name}-dev"],
            sealed=[f"{name}-test"],
            measure=measure or Measure(),
            serving=serving or Choice(),
        )
        mock = self._check_request(request)
        rows = guess_columns(path, rows or Rows())
        pin = pin_for_file(site, grader, path, rows)
        total, rows = self._survey(path, rows, pin)
        kind, examples = read_examples(path, rows)
        for _ in examples:
            pass  # A fault must be reported at its row in the user's file, not in a split.
        pin_model(site, model, mock=mock)

        folder = self.root / "splits" / name
        sizes = {"dev": dev or min(200, max(1, total * 15 // 100)), "test": test or min(400, max(1, total // 4))}
        stratify, seed = "answer" if pin.name in ("label", "choice") else None, request.measure.seed
        steps: list[Json] = []

        def note(result: Json, *words: str, **flags: Any) -> Json:
            steps.append({"command": _command(*words, **flags), "result": result})
            return result

        with contextlib.ExitStack() as undo:
            shutil.rmtree(folder, ignore_errors=True)
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            parts = self.split(file, str(folder), **sizes, stratify=stratify, seed=seed or 0, rows=rows)
            row_flags = attrs.asdict(rows)
            if rows.system:
                (folder / "system.txt").write_text(row_flags.pop("system"), encoding="utf-8")
                row_flags["system_file"] = folder / "system.txt"
            note(parts, "dataset", "split", file, **sizes, out=folder, stratify=stratify, seed=seed, **row_flags)

            for part in ("dev", "test", "train"):
                source, part_name = parts[part]["path"], f"{name}-{part}"
                if part == "train" and kind != "prompts":
                    added = note(self.add_dataset(part_name, source), "dataset", "add", from_file=source, as_=part_name)
                else:
                    fitted = self._as_fitted(grader, pin, Path(source))
                    role: Any = "training" if part == "train" else "eval"
                    added = self.add_environment(part_name, source, kind=role, grader=fitted)
                    flags = {role: source, "as_": part_name, "grader": fitted.name, "grader_set": fitted.options}
                    note(added, "env", "add", **flags)
                undo.callback(self._take_back, added)
            experiment = note(self.init(request), "experiment", "init", name, **_init_flags(request))
            undo.pop_all()

        # With the usual batch of 8, three cycles see a small file about three times.
        chunk = min(100, max(10, parts["train"]["rows"] // 8))
        training = {"recipe": _RECIPES[added["kind"]], "source": part_name, "steps": chunk, "cycles": 3}
        following = _command("loop", name, **training, from_base=True, trainer="mock" if mock else None)
        return {**experiment, "experiment": name, "steps": steps, "next": following}

    def _check_request(self, request: InitRequest) -> bool:
        """Return whether the experiment is a mock one."""
        check_name(request.name)
        check_name(f"{request.name}-train")
        refuse_credentials(request)
        sampling.asked(request.measure)
        serving = check_serving(self._site, request.serving)
        check_new_name(self._site, request.name)
        return serving is not None and serving.name == "mock"

    def _survey(self, path: Path, rows: Rows, pin: GraderPin) -> tuple[int, Rows]:
        """Count the rows, and list the labels in a system prompt if they have none."""
        total, instructed = 0, bool(rows.system)
        answers: set[str | None] = set()
        for task in read_tasks(path, rows, needs_answer=pin.info.needs_answer, repeats=True):
            total += 1
            instructed = instructed or task.messages[0]["role"] in ("system", "developer")
            if len(answers) <= 100:
                answers.add(task.answer)
        if pin.name == "exact" and not instructed and len(answers) <= min(100, total // 10):
            self._site.console.warn(
                f"the {len(answers)} answers look like labels, which the base model is never told; "
                "--grader label would list them for it, and so give a fairer baseline"
            )
        if pin.name != "label" or instructed:
            return total, rows
        labels = pin.options["labels"]
        listed = ("\n" if any("," in label for label in labels) else ", ").join(labels)
        return total, attrs.evolve(rows, system=f"Answer with one of these labels and nothing else:\n{listed}")

    def _as_fitted(self, grader: Choice, pin: GraderPin, part: Path) -> Choice:
        """Spell out the whole file's options only where this part alone would give others."""
        if pin_for_file(self._site, grader, part, Rows()) == pin:
            return grader
        return Choice(name=grader.name, options=pin.options)

    def _take_back(self, added: Json) -> None:
        shelf: Shelf = "environments" if "grader" in added else "datasets"
        with contextlib.suppress(Refusal):
            self.delete_source(shelf, f"{added['name']}@{added['version']}", yes=True)


def _init_flags(request: InitRequest) -> Json:
    exams = {"visible": request.visible[0], "sealed": request.sealed[0]}
    serving = {"serving": request.serving.name, "serving_set": request.serving.options}
    return {"model": request.model, **exams, **attrs.asdict(request.measure), **serving}


def _command(*words: str, **flags: Any) -> str:
    argv = ["monte", *words]
    for name, value in flags.items():
        flag = f"--{name.rstrip('_').replace('_', '-')}"
        if isinstance(value, Mapping):
            for key, item in value.items():
                argv += [flag, f"{key}={item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)}"]
        elif value is not None:
            argv += [flag] if value is True else [flag, str(value)]
    return shlex.join(argv)
