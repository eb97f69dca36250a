"""Real llama.cpp and real Ollama, and a tiny model that llama.cpp's converter accepts."""

import contextlib
import json
import os
import string
import subprocess
import tempfile
import urllib.request
import uuid
from pathlib import Path

import pytest

from monte_core.api import ProcessGroup, free_port
from support.lab import wait_for
from support.tiny_model import BOS, END_OF_TURN, EOS, PAD, TEMPLATE, build_tiny_model
from support.tools import TOOLS, program

STACK = TOOLS / "llama-cpp/stacks/llama-cpp"
# On a busy machine, threads that spin while they wait make a tiny model a hundred times slower.
ONE_THREAD = {"OMP_THREAD_LIMIT": "1"}


def build_convertible_tokenizer(template=TEMPLATE):
    """One token a character or else a byte, plus a few merges, in SentencePiece's manner.

    The converter takes a byte-level BPE, such as that of `tiny`, only if it has seen that very one before.
    """
    from tokenizers import Tokenizer, decoders, models, normalizers, processors
    from transformers import PreTrainedTokenizerFast

    roles = [END_OF_TURN, "<|system|>", "<|user|>", "<|assistant|>", "<|tool|>", "<think>", "</think>"]
    special = ["<unk>", BOS, EOS, PAD, *roles]
    merges = [("y", "e"), ("ye", "s"), ("n", "o")]
    characters = "▁" + string.ascii_letters + string.digits + string.punctuation
    pieces = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *characters, *map("".join, merges)]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    backend = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    backend.normalizer = normalizers.Replace(" ", "▁")
    backend.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    backend.post_processor = processors.TemplateProcessing(single=f"{BOS} $A", special_tokens=[(BOS, 1)])
    backend.add_special_tokens(special)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        **{"bos_token": BOS, "eos_token": EOS, "pad_token": PAD, "unk_token": "<unk>"},
        extra_special_tokens=roles,
        add_prefix_space=False,
        chat_template=template,
    )


def build_convertible(folder, *, seed=0, template=TEMPLATE):
    """Write a two-layer Llama with the awkward traits of `tiny` to `folder`, and return `folder`."""
    return build_tiny_model(folder, seed=seed, template=template, build_tokenizer=build_convertible_tokenizer)


@pytest.fixture(scope="session")
def convertible(tmp_path_factory):
    """The folder of a tiny random chat model that llama.cpp can run. Copy it before changing it."""
    return build_convertible(tmp_path_factory.mktemp("convertible"))


@pytest.fixture(scope="session")
def llama_cpp_tools(tmp_path_factory):
    """A folder for PATH that holds llama.cpp's two programs and nothing else."""
    if not any(STACK.glob("converter-*")):
        pytest.skip("llama.cpp's converter is not installed: make tools")
    folder = tmp_path_factory.mktemp("llama-cpp")
    for name in ("llama-server", "llama-quantize"):
        (folder / name).symlink_to(program(name))
    return folder


def link_stack(root, programs, monkeypatch):
    """Install the stack in a data root. Removing it there leaves the shared converter alone."""
    (root / "stacks/llama-cpp").mkdir(parents=True)
    for converter in STACK.glob("converter-*"):
        (root / "stacks/llama-cpp" / converter.name).symlink_to(converter)
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
    for name, value in ONE_THREAD.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def llama_cpp(monte, llama_cpp_tools, monkeypatch):
    """The CLI with the stack installed."""
    link_stack(monte.root, llama_cpp_tools, monkeypatch)
    return monte


class Server:
    def __init__(self):
        self.port = free_port()

    def post(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", data)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=300) as response:
            return json.load(response)

    @contextlib.contextmanager
    def running(self, argv, env, folder, ready):
        def answers():
            assert process.poll() is None, log.read_text(errors="replace")[-2000:]
            with contextlib.suppress(OSError):
                return self.post(ready)

        group, log = ProcessGroup(uuid.uuid4().hex), Path(folder, "log.txt")
        process = group.start(list(map(str, argv)), env=env | ONE_THREAD, log=log)
        try:
            wait_for(answers)
            yield self
        finally:
            group.end(leader=process.pid if process.returncode is None else None)
            process.wait()


def _messages(prompt):
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


class LlamaServer(Server):
    def ask(self, prompt, **fields):
        """The reply to a text or a list of messages. What `fields` leave out is the server's default."""
        reply = self.post("/v1/chat/completions", {"messages": _messages(prompt), **fields})
        return reply["choices"][0]["message"]["content"]


@contextlib.contextmanager
def llama_server(gguf, *flags):
    """A plain llama-server on a file, as a user starts one."""
    server = LlamaServer()
    argv = [program("llama-server"), "-m", gguf, "--host", "127.0.0.1", "--port", server.port, "--offline", *flags]
    with tempfile.TemporaryDirectory() as home, server.running(argv, {"HOME": home}, home, "/health"):
        yield server


class Ollama(Server):
    def __init__(self, home):
        super().__init__()
        # Without its cloud, `ollama serve` fetches nothing by itself. Only the desktop app looks for updates.
        self.env = {"HOME": home, "OLLAMA_HOST": f"127.0.0.1:{self.port}", "OLLAMA_NO_CLOUD": "1"}
        self.env["OLLAMA_MODELS"] = f"{home}/models"

    def create(self, folder):
        """Make the one model from a folder's Modelfile, in place of any before it."""
        # Ollama would take a FROM that is no file for a name, and pull it.
        lines = Path(folder, "Modelfile").read_text().splitlines()
        assert Path(folder, next(line for line in lines if line.startswith("FROM "))[5:]).is_file()
        argv = [program("ollama"), "create", "model", "-f", "Modelfile"]
        done = subprocess.run(argv, env=self.env, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]

    def chat(self, prompt, **fields):
        return self.post("/api/chat", {"model": "model", "messages": _messages(prompt), "stream": False, **fields})

    def ask(self, prompt, **fields):
        """The reply to a text or a list of messages, with the Modelfile's system prompt and sampling."""
        return self.chat(prompt, **fields)["message"]["content"]

    def rendered(self, prompt):
        """The text that Ollama would tokenise, before it adds any BOS."""
        return self.chat(prompt, _debug_render_only=True)["_debug_info"]["rendered_template"]


@contextlib.contextmanager
def ollama(folder):
    """An Ollama of its own, which holds the model of a folder's Modelfile."""
    with tempfile.TemporaryDirectory() as home:
        server = Ollama(home)
        with server.running([program("ollama"), "serve"], server.env, home, "/api/version"):
            server.create(folder)
            yield server
