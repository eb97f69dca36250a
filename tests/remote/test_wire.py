import ast
import hashlib
import inspect
import io
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monte_core.api import Refusal
from monte_core.boxes import watchdog
from monte_core.boxes.connection import Connection
from monte_core.remote import installer, wire
from monte_core.remote.carrying import check_output, in_order
from monte_plugin_lambda import client


@given(text=st.text(), data=st.binary(), noise=st.text().filter(lambda noise: "\0" not in noise), cut=st.integers(1))
def test_a_message_arrives_whole_or_not_at_all(tmp_path_factory, text, data, noise, cut):
    spool = tmp_path_factory.getbasetemp() / "spool"
    spool.mkdir(exist_ok=True)
    (spool / "sent").write_bytes(data)
    wire.send(stream := io.BytesIO(), {"text": text}, [spool / "sent"])
    message, [file] = wire.receive(io.BytesIO(noise.encode() + stream.getvalue()), spool)
    assert (message, file.read_bytes()) == ({"text": text}, data)
    with pytest.raises(EOFError):
        wire.receive(io.BytesIO(stream.getvalue()[:-cut]), spool)


def test_a_run_travels_files_first_and_outcome_last():
    run = "records/E/runs/R"
    order = [
        f"records/E/files/{'f' * 64}",
        f"{run}/log.txt",
        *(f"{run}/{n}.json" for n in ("plan", "started", "outcome")),
    ]
    assert in_order(reversed(order)) == in_order(sorted(order)) == order


@pytest.mark.parametrize(
    "key",
    [f"records/E/files/{'0' * 64}", "records/E/runs/R/outcome.json", "records/E/../../x", "claims/E/ticket-1.json"],
)
def test_a_damaged_or_strange_object_never_enters_the_vault(tmp_path, key):
    (file := tmp_path / "object").write_bytes(b'{"format": 1}')
    experiment = SimpleNamespace(id="E")
    check_output(experiment, f"records/E/files/{hashlib.sha256(file.read_bytes()).hexdigest()}", file, "it")
    with pytest.raises(Refusal) as raised:
        check_output(experiment, key, file, "it")
    assert raised.value.exit == 11


@pytest.mark.parametrize("module", [watchdog, installer, client])
def test_what_runs_before_monte_is_installed_needs_only_an_old_python(module):
    tree = ast.parse(inspect.getsource(module), feature_version=(3, 8))
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names


def test_a_connection_that_is_lost_without_words_still_gets_a_reason():
    connection = SimpleNamespace(name="gpu", code="E_BOX")
    with pytest.raises(Refusal, match="box gpu: it went silent"), Connection.network(connection):
        raise TimeoutError
