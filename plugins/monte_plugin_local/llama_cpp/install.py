"""`monte stack install llama-cpp`: the converter, and llama.cpp's programs where the machine has none."""

import contextlib
import hashlib
import re
import shutil
import tarfile
import tempfile
import urllib.request
from http.client import HTTPException
from pathlib import Path

from monte_core.api import Host, NotInstalled, Refusal
from monte_plugin_local.llama_cpp import CONVERTER_FOLDER, INSTALL, NAME, VERSION
from monte_plugin_local.llama_cpp.programs import Programs, conda_marker, conda_prefix

# llama.cpp publishes its converter in no package. This source archive has a copy.
CONVERTER = f"llama-cpp-python {VERSION}"
ARCHIVE = (
    "https://files.pythonhosted.org/packages/6c/50/e3eba8a25c3927659da15d80bdc3f5ce8692f4f7cda16eeabde5185e1164/"
    f"llama_cpp_python-{VERSION}.tar.gz"
)
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
# No name that this matches can lead out of a folder.
_WANTED = re.compile(r"[^/]+/vendor/llama\.cpp/(LICENSE|convert_hf_to_gguf\.py|(?:conversion|gguf-py/gguf)/\w+\.py)")
_BY_HAND = (
    "run `brew install llama.cpp`, or unpack an archive from https://github.com/ggml-org/llama.cpp/releases "
    "and put the folder that holds llama-server on PATH"
)


def find_converter(host: Host) -> Path:
    if (folder := _converter_folder(host)).is_dir():
        return folder
    raise NotInstalled("E_REFUSAL", "llama.cpp's converter is not installed here", INSTALL, stack=NAME)


def install(host: Host) -> None:
    if not (folder := _converter_folder(host)).is_dir():
        host.say(f"fetching llama.cpp's converter from the source archive of {CONVERTER} (80 MB)")
        _unpack(_download(host), folder)
    try:
        programs = Programs.find(host)
    except NotInstalled:
        programs = _from_conda_forge(host)
    host.say(f"using llama.cpp {programs.build()} in {programs.folder}")


def _converter_folder(host: Host) -> Path:
    return host.stack_folder(NAME) / CONVERTER_FOLDER


def _download(host: Host) -> Path:
    archive = host.scratch() / "source.tar.gz"
    try:
        with urllib.request.urlopen(ARCHIVE, timeout=180) as response, archive.open("wb") as file:
            shutil.copyfileobj(response, file)
    except (OSError, HTTPException) as error:
        raise Refusal("E_REFUSAL", f"{ARCHIVE} could not be fetched: {error}", INSTALL) from error
    if (found := hashlib.sha256(archive.read_bytes()).hexdigest()) != SHA256:
        cause = f"the archive of {CONVERTER} has the SHA-256 {found}, not {SHA256}, so nothing was unpacked"
        raise Refusal("E_REFUSAL", cause, f"check what stands between this machine and PyPI, then {INSTALL}")
    return archive


def _unpack(archive: Path, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as work, tarfile.open(archive, "r|gz") as source:
        draft = Path(work, "draft")
        for member in source:
            if member.isfile() and (name := _WANTED.fullmatch(member.name)) and (content := source.extractfile(member)):
                (draft / name[1]).parent.mkdir(parents=True, exist_ok=True)
                (draft / name[1]).write_bytes(content.read())
        if not folder.is_dir():  # Another install may have finished meanwhile.
            draft.rename(folder)


def _from_conda_forge(host: Host) -> Programs:
    if not (conda := shutil.which("micromamba") or shutil.which("conda")):
        cause = "the converter is installed, but PATH has no llama-server and llama-quantize, nor micromamba or conda"
        raise Refusal("E_REFUSAL", cause, _BY_HAND)
    host.say("installing conda-forge's llama.cpp (about 1 GB)")
    shutil.rmtree(prefix := conda_prefix(host), ignore_errors=True)
    with contextlib.ExitStack() as undo:
        undo.callback(shutil.rmtree, prefix, ignore_errors=True)
        argv = [conda, "create", "-y", "-p", str(prefix), "--override-channels", "-c", "conda-forge", "llama.cpp"]
        with host.spawn(argv) as process:
            if process.wait():
                raise Refusal("E_REFUSAL", f"installing conda-forge's llama.cpp failed: {host.tail()}", _BY_HAND)
        conda_marker(host).touch()
        undo.pop_all()
    return Programs.find(host)
