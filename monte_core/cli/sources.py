"""`env` and `dataset`."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

import typer

from monte_core import views
from monte_core.api import Measure, Refusal
from monte_core.cli._command import Rendered, argument, command, group, option
from monte_core.cli._findings import check_lines
from monte_core.cli._flags import Concurrency, Force, GraderFlags, RowFlags, ServingFlags, Yes, assignments
from monte_core.cli._text import count, next_line, one_line, pairs, suggested, table
from monte_core.evidence.provenance import left_out_in_words, provenance_in_words
from monte_core.ledger.manifests import Shelf
from monte_core.workspace import Workspace

environments = group("Add and manage environments: tasks with a grader.", "monte env list")
datasets = group("Add, generate, check and manage training data.", "monte dataset list")

_MOST_LINES = 12
_WIDTH = 200
_NO_COLUMN = "(no column)"

As = Annotated[str, option("NAME", "Lowercase letters, digits and -.", "--as")]
Named = Annotated[str, argument("NAME[@N]", "A bare name is the newest version.")]
Stored = Annotated[bool, typer.Option("--stored", help="List the Vault's.")]


def _short(digest: str) -> str:
    return f"{digest.removeprefix('sha256:')[:8]}..."


def _ref(source: views.Source | views.EnvironmentCheck) -> str:
    return f"{source['name']}@{source['version']}"


def _unit(source: views.Source) -> Literal["tasks", "rows"]:
    return "tasks" if "tasks" in source else "rows"


def _noun(source: views.Source) -> str:
    return "env" if "grader" in source else "dataset"


def _size(source: views.Source) -> str:
    return count(source[_unit(source)], _unit(source)[:-1])


def _columns(rows: Iterable[tuple[str, str]]) -> list[str]:
    return [f"{title:<12}{text}".rstrip() for title, text in rows]


def reading_lines(source: views.Source) -> list[str]:
    return _columns(row for row in _reading_rows(source) if row[1] != _NO_COLUMN)


def added_lines(source: views.Source) -> list[str]:
    rows = [("prepared", source["prepared"])] if source.get("prepared") else []
    if "reading" in source:
        rows += _reading_rows(source)
    rows += _provenance_rows(source)
    if "grader" in source:
        rows.append(("grader", f"{source['grader']}  sha256 {_short(source['grader_hash'])}"))
    rows += [
        (_unit(source), f"{source[_unit(source)]:,}  sha256 {_short(source['rows_hash'])}"),
        ("added", f"{_ref(source)} ({source['kind']})  fingerprint {source['fingerprint']}"),
        ("pushed", source["pushed"]),
    ]
    opening = f"Added {_ref(source)}, with {_size(source)}."
    return [opening, *_columns(rows), next_line(_noun(source), "check", _ref(source))]


def _provenance_rows(source: views.Source) -> Iterator[tuple[str, str]]:
    if made := source.get("provenance"):
        yield from ((title, one_line(words, 400)) for title, words in provenance_in_words(made).items())
        left_out, tokens = left_out_in_words(made["left_out"]), made["tokens"]
        yield "prompts", f"{made['prompts']:,} of {made['prompts_from']}" + (f"; left out: {left_out}" * bool(left_out))
        yield "tokens", f"{tokens['prompt']:,} in, {tokens['completion']:,} out" if tokens else "not reported"


def _reading_rows(source: views.Source) -> Iterator[tuple[str, str]]:
    reading, is_exam = source["reading"], "grader" in source
    yield "layout", reading["layout"]
    title = "first task" if is_exam else "first row"
    if not (first := reading["first"]):
        yield title, "not shown, since it is sealed"
    else:
        said = [f"{turn['role']}{' (not learnt)' * turn['context_only']}: {turn['text']}" for turn in first["turns"]]
        said = said if len(said) <= _MOST_LINES else [*said[:2], "...", *said[3 - _MOST_LINES :]]
        yield from _titled(title, *said)
        if first["tools"]:
            yield from _titled("tools", ", ".join(first["tools"]))
        answers = first["references"]
        if len(answers) > 1:
            yield from _titled("reference", f"any of: {' | '.join(answers)}")
        elif answers:
            yield from _titled("reference" if is_exam else "learns", answers[0])
        elif "chosen" in first:
            yield from (*_titled("chosen", first["chosen"]), *_titled("rejected", first["rejected"]))
    yield from _titled(
        "grader only" if is_exam else "unused", ", ".join(reading["other_columns"]) or _NO_COLUMN, width=None
    )


def _titled(title: str, *texts: str, width: int | None = _WIDTH) -> Iterator[tuple[str, str]]:
    """Lay out texts beside a title, leaving out the middle of what is long."""
    for text in texts:
        lines = text.split("\n")
        for line in lines if len(lines) <= _MOST_LINES else [*lines[:3], "...", *lines[4 - _MOST_LINES :]]:
            yield title, f"{line[: width // 2]} ... {line[-width // 2 :]}" if width and len(line) > width + 5 else line
            title = ""


def _show_lines(source: views.Source) -> list[str]:
    previous = source["previous"]

    def hashed(key: Literal["rows_hash", "grader_hash"]) -> str:
        if not previous or key not in previous:
            return f"sha256 {_short(source[key])}"
        same = previous[key] == source[key]
        change = f"same as @{previous['version']}" if same else f"@{previous['version']}: {_short(previous[key])}"
        return f"sha256 {_short(source[key])} ({change})"

    versions = ", ".join(map(str, source["versions"]))
    rows = [
        ("environment" if "grader" in source else "dataset", f"{_ref(source)} ({source['kind']})  versions {versions}"),
        ("fingerprint", source["fingerprint"]),
        (_unit(source), f"{source[_unit(source)]:,}  {hashed('rows_hash')}"),
        *_provenance_rows(source),
    ]
    if "grader" in source:
        options = one_line(pairs(source["grader_options"]))
        rows.append(("grader", f"{source['grader']}  {hashed('grader_hash')}  {options}"))
        rows += [(key, source[key]) for key in ("format", "domain") if source.get(key)]
        rows.append(("pinned by", ", ".join(source["pinned_by"]) or "nothing"))
    rows.append(("path", source["path"] or "only in the Vault"))
    return [f"{_ref(source)} has {_size(source)}.", *_columns(rows), next_line(_noun(source), "check", _ref(source))]


def _available_lines(found: list[views.AvailableEnvironment]) -> list[str]:
    rows = [(one["name"], one["kind"], one["origin"]) for one in found]
    listed = table([("NAME", "KIND", "ORIGIN"), *rows]) if found else []
    return [f"{count(len(found), 'environment')} can be added.", *listed, next_line("env", "add", "--help")]


def _list_lines(found: list[views.Source]) -> list[str]:
    if not found:
        return ["There are none yet.", next_line("quickstart", "--help")]
    rows = [(one["name"], one["kind"], one["version"], f"{one[_unit(one)]:,}", one["fingerprint"]) for one in found]
    notes = ["model-labelled" * ("provenance" in one) for one in found]
    noted = [(*row, note) for row, note in zip(rows, notes, strict=True)]
    listed = table([("NAME", "KIND", "VERSION", _unit(found[0]).upper(), "FINGERPRINT"), *noted])
    newest = max(found, key=lambda one: one["created"])
    opening = f"Of {count(len(found), 'version')}, the newest is {_ref(newest)}."
    return [opening, *listed, next_line(_noun(newest), "show", _ref(newest))]


def _installed_lines(installed: list[views.Source]) -> Iterator[str]:
    for one in installed:
        verb = "installed" if one["fetched"] else "already installed"
        yield f"{_ref(one)}  verified {count(one['files'], 'file')} against the manifest, {verb} in {one['path']}"
    yield from [next_line(_noun(one), "show", _ref(one)) for one in installed[-1:]] or ["There is nothing to install."]


def _created_lines(created: views.NewEnvironment) -> list[str]:
    step = created["next"]
    following = [suggested(step)] if step.startswith("monte ") else [step, next_line("env", "add", "--help")]
    return [f"Created {created['path'].rstrip('/')}/", *(f"  {file}" for file in created["files"]), *following]


@command(environments, "create", render=_created_lines, example="monte env create refunds --format plain")
def create(
    workspace: Workspace,
    name: Annotated[str, argument("NAME", "Lowercase letters, digits and _.")],
    format: Annotated[str | None, option("NAME", "Which format's template; see monte plugins.")] = None,
) -> views.NewEnvironment:
    """Write a template with example tasks and a grader."""
    return workspace.create_environment(name, format=format)


@command(
    environments, "add", render=added_lines, example="monte env add --eval dev.csv --grader label --as tickets-dev"
)
def add_environment(
    workspace: Workspace,
    *,
    eval_: Annotated[str | None, option("SOURCE", "An exam: a file or a Gym config.", "--eval")] = None,
    training: Annotated[str | None, option("SOURCE", "Tasks for grpo: a file or a Gym server.")] = None,
    name: As,
    format: Annotated[str | None, option("NAME", "A plugin's format, if not plain or gym.")] = None,
    grader: GraderFlags,
    rows: RowFlags,
) -> views.Source:
    """Freeze tasks and their grader as a new version, and push it to the Vault."""
    source = _one_of({"--eval": eval_, "--training": training})
    return workspace.add_environment(
        name, source, kind="eval" if eval_ else "training", grader=grader, rows=rows, format=format
    )


def _one_of(flags: dict[str, str | None]) -> str:
    given = [value for value in flags.values() if value]
    if not given:
        raise typer.BadParameter(f"give {' or '.join(flags)}")
    if len(given) > 1:
        raise Refusal("E_REFUSAL", f"{' and '.join(flags)} both name what to add", "give one of them")
    return given[0]


@command(environments, "list", render=_list_lines, example="monte env list --stored")
def list_environments(
    workspace: Workspace,
    stored: Stored = False,
    available: Annotated[bool, typer.Option("--available", help="List what Gym could add.")] = False,
) -> list[views.Source] | Rendered[list[views.AvailableEnvironment]]:
    """List the environment versions on this machine."""
    if stored and available:
        raise typer.BadParameter("give --stored or --available, not both")
    if available:
        return Rendered(workspace.available_environments(), _available_lines)
    return workspace.list_sources("environments", stored=stored)


def _check_lines(report: views.EnvironmentCheck) -> Iterator[str]:
    graded = f"{count(report['references'], 'reference')} and {count(report['tasks'], 'blank answer')}"
    yield f"{_ref(report)}: graded {graded}; {count(len(report['problems']), 'problem')}"
    yield from table(((one["id"], one["problem"]) for one in report["problems"]), "  ")
    if newer := report.get("newer_revision"):
        effect = f"would grade {newer['differ']:,} of {count(newer['answers'], 'stored answer')} differently"
        effect = effect if newer["answers"] else "has no stored answer to be tried on, blind ones apart"
        yield f"it pins {newer['pinned']}; the newer revision {newer['newest']} {effect}"
        yield "to move to it, add the tasks again, and init a new experiment with that version as its dev exam"
    yield suggested(newer["command"]) if newer else next_line("experiment", "init", "--help")


@command(environments, "check", render=_check_lines, example="monte env check tickets-dev")
def check(workspace: Workspace, name: Named) -> views.EnvironmentCheck:
    """Grade each task's own reference and a blank answer, and list those that look wrong."""
    return workspace.check_environment(name)


@command(datasets, "add", render=added_lines, example="monte dataset add --from-file train.csv --as tickets-train")
def add_dataset(
    workspace: Workspace,
    *,
    from_file: Annotated[str | None, option("FILE", "CSV, TSV, JSON, JSONL, Parquet or xlsx.")] = None,
    from_hf: Annotated[str | None, option("REPO[:SPLIT]", "A Hugging Face dataset.")] = None,
    name: As,
    rows: RowFlags,
) -> views.Source:
    """Freeze training rows as a new version, and push it to the Vault."""
    source = _one_of({"--from-file": from_file, "--from-hf": from_hf})
    return workspace.add_dataset(name, source, hub=bool(from_hf), rows=rows)


def _generated_lines(generated: views.GeneratedDataset) -> list[str]:
    return added_lines(generated["dataset"])


@command(
    datasets,
    "generate",
    render=_generated_lines,
    example="monte dataset generate --from new.csv --teacher Qwen/Qwen3-8B --keep-best tickets-dev --as taught",
)
def generate(
    workspace: Workspace,
    *,
    prompts: Annotated[str, option("PROMPTS", "A file, a dataset or a training environment.", "--from")],
    teacher: Annotated[
        str, option("MODEL", "A folder, REPO[@REV], EXP[/RUN/STEP], or url=URL,model=NAME[,key_env=VARIABLE].")
    ],
    name: As,
    samples: Annotated[int | None, option("K", "Replies to each prompt; 1 by default, or 4 with --pairs.")] = None,
    keep_best: Annotated[str | None, option("ENV", "Keep the best reply, if this one's grader finds it right.")] = None,
    min_reward: Annotated[float | None, option("R", "Count a reply as right from this reward.")] = None,
    pairs: Annotated[bool, typer.Option("--pairs", help="Pair the best reply with the worst, for dpo.")] = False,
    allow_closed_weights: Annotated[
        bool, typer.Option("--allow-closed-weights", help="Take a closed-weight teacher or judge, and record that.")
    ] = False,
    max_tokens: Annotated[int | None, option("N", "The longest reply; 512, or a checkpoint's exam's.", min=1)] = None,
    temperature: Annotated[float | None, option("T", "0 by default, or 0.8 with several samples.", min=0)] = None,
    sampling: Annotated[list[str] | None, option("K=V", "Such as top_p, stop or enable_thinking.")] = None,
    seed: Annotated[int | None, option("N", "0 by default.", min=0, max=2**31 - 1)] = None,
    rows: RowFlags,
    serving: ServingFlags,
    concurrency: Concurrency = None,
    yes: Yes = False,
) -> views.GeneratedDataset:
    """Make training rows of a teacher's replies. After an interruption, the same command goes on."""
    values = assignments(sampling, "--sampling")
    return workspace.generate_dataset(
        name,
        prompts,
        teacher=teacher,
        samples=samples,
        keep_best=keep_best,
        min_reward=min_reward,
        pairs=pairs,
        allow_closed_weights=allow_closed_weights,
        rows=rows,
        measure=Measure(max_tokens=max_tokens, temperature=temperature, sampling=values, seed=seed),
        serving=serving,
        concurrency=concurrency,
        yes=yes,
    )


@command(datasets, "check", render=check_lines, example="monte dataset check tickets-train --experiment tickets")
def check_dataset(
    workspace: Workspace,
    name: Named,
    experiment: Annotated[str | None, option("EXP", "Use its dev exam's grader and its model's tokenizer.")] = None,
    exam: Annotated[str | None, option("ENV", "Use this environment's grader.")] = None,
    model: Annotated[str | None, option("REPO|FOLDER", "Use this model's tokenizer.")] = None,
    max_length: Annotated[int | None, option("N", "The trainer's limit in tokens; 2048 by default.", min=1)] = None,
    yes: Yes = False,
) -> views.DatasetCheck:
    """List conflicting answers, duplicates, rare labels, long rows, and answers that the grader marks wrong."""
    return workspace.check_dataset(name, experiment=experiment, exam=exam, model=model, max_length=max_length, yes=yes)


@command(datasets, "list", render=_list_lines, example="monte dataset list")
def list_datasets(workspace: Workspace, stored: Stored = False) -> list[views.Source]:
    """List the dataset versions on this machine."""
    return workspace.list_sources("datasets", stored=stored)


def split_lines(parts: views.Split) -> list[str]:
    rows = [(name, count(parts[name]["rows"], "row"), parts[name]["path"]) for name in ("train", "dev", "test")]
    return ["Split the file in three parts that share no prompt.", *table(rows), next_line("env", "add", "--help")]


@command(datasets, "split", render=split_lines, example="monte dataset split all.csv --dev 200 --test 400 --out parts")
def split(
    workspace: Workspace,
    file: Annotated[str, argument("FILE", "The rows to split.")],
    *,
    dev: Annotated[int, option("N", "Rows for the visible exam.", min=1)],
    test: Annotated[int, option("N", "Rows for the sealed exam.", min=1)],
    out: Annotated[str, option("DIR", "Where the three files go.")],
    stratify: Annotated[str | None, option("COL", "Keep this column's shares in each part.")] = None,
    seed: Annotated[int, option("N", "Another seed gives another split.")] = 0,
    rows: RowFlags,
) -> views.Split:
    """Write train.jsonl, dev.jsonl and test.jsonl, keeping each prompt and cluster in one of them."""
    return workspace.split(file, out, dev=dev, test=test, stratify=stratify, seed=seed, rows=rows)


def _deleted_lines(result: views.DeletedSources) -> list[str]:
    return [f"Deleted {', '.join(result['deleted'])}.", next_line("status")]


def _add_shared_commands(app: typer.Typer, shelf: Shelf, example: str) -> None:
    @command(app, "show", render=_show_lines, example=example.format("show"))
    def show(workspace: Workspace, name: Named) -> views.Source:
        """Show one version: its fingerprint, its hashes and what pins it."""
        return workspace.show_source(shelf, name)

    @command(app, "install", render=_installed_lines, example=example.format("install"))
    def install(
        workspace: Workspace,
        name: Annotated[str | None, argument("NAME[@N]", "A bare name is the newest version.")] = None,
        everything: Annotated[bool, typer.Option("--all", help="Install all that the Vault holds.")] = False,
        force: Annotated[bool, typer.Option("--force", help="Replace the local copy.")] = False,
    ) -> list[views.Source] | Rendered[views.Source]:
        """Fetch a version from the Vault, checking every hash before a file takes its place."""
        if bool(name) == everything:
            raise typer.BadParameter("give a name or --all")
        installed = workspace.install_sources(shelf, name, force=force)
        return installed if everything else Rendered(installed[0], lambda _: _installed_lines(installed))

    @command(app, "delete", render=_deleted_lines, example=example.format("delete"))
    def delete(
        workspace: Workspace,
        name: Annotated[str, argument("NAME[@N]", "A bare name is every version.")],
        yes: Yes = False,
        force: Force = False,
    ) -> views.DeletedSources:
        """Remove versions from the Vault and from this machine."""
        return workspace.delete_source(shelf, name, yes=yes, force=force)


_add_shared_commands(environments, "environments", "monte env {} tickets-dev@1")
_add_shared_commands(datasets, "datasets", "monte dataset {} tickets-train@1")
