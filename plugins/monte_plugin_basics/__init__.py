"""The plugins that need no model and no extra: plain environments, graders, folder storage and SSH boxes,
the `process` launcher, and the `command` and `mock` serving stacks and trainers."""

from collections.abc import Iterator

from monte_core.api import Plugin, hookimpl


@hookimpl
def monte_storage_backends() -> Iterator[Plugin]:
    summary = "A folder on this machine or a shared disk"
    yield Plugin(name="file", summary=summary, load=f"{__name__}.folder:Folder", local=True)


@hookimpl
def monte_environment_formats() -> Iterator[Plugin]:
    yield Plugin(
        name="plain",
        summary="One reply to each row of a file",
        load=f"{__name__}.plain:PlainFormat",
        purposes=("files",),
    )


@hookimpl
def monte_serving_stacks() -> Iterator[Plugin]:
    yield Plugin(
        name="command",
        summary="Your own OpenAI-compatible server",
        load=f"{__name__}.command:CommandStack",
        purposes=("own",),
    )
    yield Plugin(name="mock", summary="A simulated model, for rehearsal", load=f"{__name__}.mock:MockStack", mock=True)


@hookimpl
def monte_trainers() -> Iterator[Plugin]:
    yield Plugin(name="command", summary="Your own training program", load=f"{__name__}.command:CommandTrainer")
    yield Plugin(
        name="mock", summary="A simulated learner, for rehearsal", load=f"{__name__}.mock:MockTrainer", mock=True
    )


@hookimpl
def monte_launchers() -> Iterator[Plugin]:
    yield Plugin(
        name="process",
        summary="A process on this machine",
        load=f"{__name__}.process:ProcessLauncher",
        preference=lambda: 1,
        purposes=("direct",),
    )


@hookimpl
def monte_box_providers() -> Iterator[Plugin]:
    yield Plugin(
        name="ssh",
        summary="A machine that you already have",
        load=f"{__name__}.ssh:SshMachine",
        requires=("paramiko",),
        install="pip install 'monte[box]'",
        purposes=("own",),
    )


@hookimpl
def monte_graders() -> Iterator[Plugin]:
    for name, load, purposes, summary in (
        ("exact", "text:Exact", "default text", "The reply is the answer, ignoring case and outer spaces"),
        ("contains", "text:Contains", "phrases text", "The reply contains the answer, ignoring case"),
        ("label", "label:Label", "classes labels text", "The reply names the right label and no other"),
        ("labels", "label:Labels", "sets", "The reply names every right label and no other"),
        ("choice", "choice:Choice", "classes letters text", "The reply picks the right letter"),
        ("number", "number:Number", "numbers text", "The reply's final number or formula equals the answer"),
        ("json", "structured:SameJson", "json", "The reply holds the same JSON value as the answer"),
        ("tool", "tool:Tool", "calls", "The reply calls the same tools with the same arguments"),
        ("judge", "judge:Judge", "text", "A model behind an OpenAI-compatible endpoint decides"),
        ("file", "file:FileGrader", "python", "Your own grade(task, answer), given as --grader FILE.py"),
    ):
        yield Plugin(name=name, summary=summary, load=f"{__name__}.graders.{load}", purposes=tuple(purposes.split()))
