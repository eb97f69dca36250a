"""`predict`: a promoted model's replies to a file of new prompts."""

import contextlib
from pathlib import Path

import attrs

from monte_core import views
from monte_core.api import Answer, Choice, Json, Refusal, Rows, Task, user_path
from monte_core.catalog.fitting import guess_columns
from monte_core.catalog.sealed import still_sealed
from monte_core.deploying.attempts import attempt_each
from monte_core.deploying.promoted import Promoted
from monte_core.deploying.sides import Side
from monte_core.evaluation.rollouts import rollout_seed
from monte_core.evidence.records import hash_json
from monte_core.hosting.concurrency import run_async
from monte_core.hosting.host import RunHost
from monte_core.ledger.files import staged_file
from monte_core.ledger.locks import hold
from monte_core.results.result_files import Journal, answer_line, answer_of, surviving_lines
from monte_core.tables.prompts import prompt_key
from monte_core.tables.rows import Row, as_tasks, read_rows
from monte_core.tables.writing import write_rows


def predict(
    promoted: Promoted, file: str, out: str, rows: Rows, choice: Choice, concurrency: int | None, host: RunHost
) -> views.Predicted:
    target = user_path(out).absolute()
    partial, form = target.with_name(f"{target.name}.partial"), target.suffix.lower().lstrip(".")
    _require_usable(target, partial, form, user_path(file), promoted.folder)
    read, tasks = _read(promoted, user_path(file), rows, host)
    stack = promoted.stack(choice, host)
    host.say(f"{len(tasks):,} prompts, {stack.in_words}")
    side = promoted.side(promoted.folder.name, stack, host)
    # An answer is reused only for the same question to the same model.
    setup = hash_json([promoted.evidence["checksum"], stack.cohort])
    keys = [hash_json([setup, task.id, task.messages, task.tools])[7:39] for task in tasks]
    with hold(partial, busy=Refusal("E_IN_USE", f"another command is writing {target}", "wait for it")):
        answers = {line["id"]: answer_of(line) for line in surviving_lines(partial)}
        waiting = {key: task for key, task in zip(keys, tasks, strict=True) if key not in answers}
        if reused := len(tasks) - len(waiting):
            host.say(f"reusing {reused:,} answers of an interrupted run")
        try:
            with contextlib.closing(Journal(partial)) as journal:
                asking = _Asking(promoted, journal, answers, host)
                failures = run_async(asking.ask(side, waiting, len(tasks), side.concurrency(concurrency)))
        finally:
            if not answers:
                partial.unlink()
        errors = [None if key in answers else failures.get(key, "not asked") for key in keys]
        if not all(errors):
            with staged_file(target) as staged, staged.open("w", encoding="utf-8", newline="") as written:
                write_rows(_table(read, [answers.get(key) for key in keys], errors), form, written)
        if failed := [(row.number, error) for row, error in zip(read, errors, strict=True) if error]:
            kept = "" if all(errors) else f", and {target} has only the others"
            cause = f"{len(failed):,} of {len(read):,} rows have no reply{kept}. Row {failed[0][0]}: {failed[0][1]}"
            raise Refusal("E_SERVING", cause, "correct it and run it again, which asks only those")
        partial.unlink()
    if truncated := sum(answers[key].truncated for key in keys):
        host.warn(f"{truncated:,} of the replies are cut off at the exam's {promoted.sampling['max_tokens']} tokens")
    return {"path": str(target), "format": form, "rows": len(tasks), "reused": reused, "truncated": truncated}


def _require_usable(target: Path, partial: Path, form: str, source: Path, folder: Path) -> None:
    if form not in ("csv", "jsonl"):
        raise Refusal("E_REFUSAL", f"{target.name} is not a kind of file that monte writes", "end it in .csv or .jsonl")
    if target.exists() and (not partial.exists() or target.resolve() == source.resolve()):
        raise Refusal("E_REFUSAL", f"{target} exists", "remove it, or name a new --out")
    if target.resolve().is_relative_to(folder):
        raise Refusal("E_REFUSAL", f"{folder} would no longer verify with {target.name} in it", "name another --out")


def _read(promoted: Promoted, path: Path, rows: Rows, host: RunHost) -> tuple[list[Row], list[Task]]:
    """Read the prompts, each with the exam's system prompt unless it has its own."""
    guessed = guess_columns(path, rows).prompt_column
    read = list(read_rows(path, attrs.evolve(rows, prompt_column=guessed)))
    tasks = list(as_tasks(iter(read), rows, needs_answer=False, compares=None, repeats=True))
    keys = [prompt_key(task.messages) for task in tasks]
    for sealed in still_sealed(host.context):
        if found := [row.number for row, key in zip(read, keys, strict=True) if key in sealed.keys]:
            listed = ", ".join(map(str, found[:10])) + (", ..." if found[10:] else "")
            raise sealed.refusal(f"{path} has, in rows {listed}, {len(found):,} of the prompts", "leave those out")
    give_system(tasks, promoted.system)
    if promoted.system and (others := sum(task.messages[0]["content"] != promoted.system for task in tasks)):
        host.warn(f"{others:,} of the rows have another system prompt than the exam's, for which no score holds")
    return read, tasks


def give_system(tasks: list[Task], system: str | None) -> None:
    """Open each task with a system prompt, unless it has its own."""
    for task in tasks if system else ():
        if task.messages[0]["role"] not in ("system", "developer"):
            task.messages.insert(0, {"role": "system", "content": system})


@attrs.frozen
class _Asking:
    promoted: Promoted
    journal: Journal
    answers: dict[str, Answer]
    host: RunHost

    async def ask(self, side: Side, waiting: dict[str, Task], total: int, concurrency: int) -> dict[str, str]:
        """Answer what is waiting, and return why any failed."""
        if not waiting:
            return {}
        seed = self.promoted.claim["seed"]

        async def answer(key: str) -> None:
            self.answers[key] = await policy.answer(waiting[key], rollout_seed(seed, (waiting[key].id, 0)))
            self.journal.add(answer_line((key, 0), self.answers[key]))

        async with side.policy(self.promoted.exam, self.promoted.sampling, self.host) as policy:
            with self.host.context.console.progress(side.name, total, "prompts") as advance:
                return await attempt_each(waiting, answer, concurrency, lambda left: advance(total - left))


def _table(read: list[Row], answers: list[Answer | None], errors: list[str | None]) -> list[Json]:
    """Put each reply after its row's own cells. A column that no reply needs is left out."""
    own = dict.fromkeys(name for row in read for name in row.cells)
    added: dict[str, list[object]] = {
        "reply": [one and one.text for one in answers],
        "truncated": [one and one.truncated for one in answers],
        "thinking": [one and one.thinking for one in answers],
        "tool_calls": [one and one.tool_calls for one in answers],
        "error": list(errors),
    }
    columns = {}
    for name, cells in added.items():
        if name in ("reply", "truncated") or any(cells):
            while name in own:
                name = f"model_{name}"
            columns[name] = cells
    return [own | row.cells | {name: cells[at] for name, cells in columns.items()} for at, row in enumerate(read)]
