"""One real conversion, which most tests here share. Each further one takes seconds."""

import asyncio
import contextlib
import shutil

import pytest

from monte_core.api import Console
from monte_core.context import Context
from monte_core.hosting.host import temporary_host
from monte_core.testing import Monte
from monte_plugin_local.llama_cpp.stack import LlamaCpp
from support.lab import write_rows
from support.llama_cpp import link_stack


def begin(monte, model, *options):
    """Start the experiment `e` on the stack, with options such as `quant=q4_0`."""
    for exam in ("dev", "test"):
        rows = [{"prompt": f"{exam} {3**number}", "answer": "yes"} for number in range(4)]
        monte.ok("env", "add", "--eval", write_rows(monte.root.with_name(f"{exam}.jsonl"), rows), "--as", f"{exam}s")
    flags = ["--visible", "devs", "--sealed", "tests", "--max-tokens", 6, "--serving", "llama-cpp"]
    sets = [word for option in options for word in ("--serving-set", option)]
    monte.ok("experiment", "init", "e", "--model", model, *flags, *sets)


@pytest.fixture(name="begin")
def begin_fixture():
    return begin


@pytest.fixture(scope="session")
def scored(tmp_path_factory, convertible, llama_cpp_tools):
    """A CLI whose experiment `e` has its baseline as q4_0, and what that eval printed."""
    monte = Monte(tmp_path_factory.mktemp("scored") / "root")
    with pytest.MonkeyPatch.context() as patch:
        link_stack(monte.root, llama_cpp_tools, patch)
        begin(monte, convertible, "quant=Q4_0")
        return monte, monte.ok("eval", "e", "--yes", "--json")


@pytest.fixture(scope="session")
def gguf(scored):
    [file] = scored[0].root.glob("converted/*/*/model-q4_0.gguf")
    return file


@pytest.fixture
def folder(convertible, gguf, tmp_path):
    """A copy of the model with its GGUF file beside it."""
    shutil.copy(gguf, copy := shutil.copytree(convertible, tmp_path / "folder"))
    return copy


@pytest.fixture
def host(monte):
    with temporary_host(Context(monte.root, Console())) as host:
        yield host


@pytest.fixture
def served(llama_cpp, host):
    """Serves a folder that holds its GGUF file, and yields `ask(text, **request)`, which gives the reply's choice."""

    @contextlib.contextmanager
    def served(folder, **options):
        def ask(text, **request):
            messages = [{"role": "user", "content": text}]
            request = {"messages": messages, "max_tokens": 12, "temperature": 0, "top_p": 1, "seed": 0} | request
            return runner.run(chat(request))["choices"][0]

        with asyncio.Runner() as runner:
            serving = LlamaCpp(**{"quant": "q4_0"} | options).serve(folder, host)
            chat = runner.run(serving.__aenter__())
            try:
                yield ask
            finally:
                runner.run(serving.__aexit__(None, None, None))

    return served
