"""Names on disk that code elsewhere, or an earlier release, depends on."""

from monte_core.api import Console
from monte_core.boxes import watchdog
from monte_core.boxes.records import BoxRecord, Installed, Seen, Setup, read_box
from monte_core.context import Context
from monte_core.evidence.records import Started
from monte_core.ledger.encoding import now, write_record
from monte_core.ledger.files import names_in, write_once
from monte_core.ledger.locks import hold
from monte_core.ledger.run_folder import RunFolder


def test_the_watchdog_reads_a_run_folder_as_the_ledger_writes_it(tmp_path):
    ledger = Context(tmp_path / "data", Console()).ledger

    def start(run, machine):
        folder = ledger.run_folder_at("x", run)
        write_record(folder.started, Started(id=run, config_hash="", time=now(), machine=machine, pid=1))
        return folder

    write_once(start("ANSWERS", ledger.machine).path / RunFolder.RESULTS / "dev", b"")
    write_once(start("WEIGHTS", ledger.machine).checkpoint(5) / "weights", b"")
    write_once(start("SYNCED", "another machine").checkpoint(5) / "weights", b"")
    empty = start("EMPTY", ledger.machine)
    assert watchdog.only_here(tmp_path) == ["x/ANSWERS", "x/WEIGHTS"]
    assert not watchdog.working(tmp_path)
    with hold(empty.lock):
        assert watchdog.working(tmp_path)


def test_a_boxs_records_keep_their_file_names(tmp_path):
    record = BoxRecord(tag="T", name="gpu", provider="ssh", options={}, launched=now(), folder="~")
    write_record(tmp_path / "box" / "box.json", record)
    box = read_box(tmp_path / "box")
    box.note(Seen(state="ended", since=now()))
    box.note(Setup())
    box.note(Installed(fingerprint="", release="", folder="", scripts="", machine=""))
    assert names_in(box.home) == ["box.json", "installed.json", "seen.json", "setup.json"]
