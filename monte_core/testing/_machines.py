"""The conformance suites for `monte_launchers` and `monte_box_providers`.

They leave the fixture `monte` alone: it clears `MONTE_*` variables, one of which may aim a provider at its stand-in.
"""

import json
import secrets
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from monte_core.api import BoxProvider, CloudProvider, Command, Json, Launcher, Machine, Order
from monte_core.registry.plugins import Registry
from monte_core.testing._suite import PluginSuite, wait_for

# A well-formed key whose private half does not exist.
_PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIG1vbnRlIGNvbmZvcm1hbmNlIHN1aXRlLCBubyBrZXkh monte"

Prepare = Callable[..., tuple[Launcher, Command, Json]]


class LauncherSuite(PluginSuite):
    """Checks a launcher. Give it `name`. Its jobs run `sh`, and share a temporary folder with the test."""

    patience: float = 120
    """Seconds for a job to start or end."""

    @pytest.fixture
    def _prepare(self, options: Json, tmp_path: Path) -> Iterator[Prepare]:
        launcher: Launcher = Registry().launcher(self.name, options)
        handles = []

        def prepare(script: str, *words: str) -> tuple[Launcher, Command, Json]:
            argv = ("sh", "-c", script, "sh", *words)
            command = Command(argv=argv, env={"GREETING": "hello there"}, cwd=tmp_path, paths=(tmp_path,))
            (tmp_path / "job").mkdir()
            handles.append(json.loads(json.dumps(launcher.prepare(command, tmp_path / "job"))))
            return launcher, command, handles[-1]

        yield prepare
        for handle in handles:
            launcher.stop(handle)

    @pytest.mark.parametrize("code", [0, 7])
    def test_a_job_gets_its_command_and_gives_its_exit_code(self, _prepare: Prepare, tmp_path: Path, code: int) -> None:
        word = "a b 'c' \"d\" $HOME; *"
        launcher, command, handle = _prepare(f'printf "%s|%s" "$GREETING" "$1" >seen; echo said >&2; exit {code}', word)
        launcher.start(command, handle)
        assert wait_for(lambda: launcher.poll(handle), self.patience, 0.02) == code
        assert (tmp_path / "seen").read_text() == f"hello there|{word}"
        launcher.stop(handle)
        assert "said" in (tmp_path / "job/log.txt").read_text()

    def test_the_handle_alone_can_stop_a_job(self, _prepare: Prepare, options: Json, tmp_path: Path) -> None:
        launcher, command, handle = _prepare("touch began; sleep 600")
        launcher.start(command, handle)
        wait_for(lambda: (tmp_path / "began").exists() or None, self.patience, 0.02)
        other: Launcher = Registry().launcher(self.name, options)
        assert other.poll(handle) is None
        other.stop(handle)
        assert wait_for(lambda: launcher.poll(handle), self.patience, 0.02) != 0

    def test_a_job_that_never_started_has_failed(self, _prepare: Prepare, tmp_path: Path) -> None:
        launcher, _, handle = _prepare("touch began")
        assert launcher.poll(handle) not in (None, 0)
        launcher.stop(handle)
        assert not (tmp_path / "began").exists()


class BoxProviderSuite(PluginSuite):
    """Checks a box provider that rents nothing. Give it `name`."""

    def test_it_gives_one_machine_that_can_be_reached(self, options: Json) -> None:
        provider: BoxProvider = Registry().box_provider(self.name, options)
        [machine] = provider.machines()
        assert machine.state == "active"
        assert machine.address
        assert provider.machines() == [machine]


class CloudProviderSuite(PluginSuite):
    """Checks a cloud provider. Give it `name`. Each test rents a machine, so use a stand-in or expect a bill."""

    patience: float = 900
    """Seconds for a machine to start or end."""
    pause: float = 5
    """Seconds between two looks."""

    @pytest.fixture
    def _provider(self, options: Json) -> CloudProvider:
        provider = Registry().box_provider(self.name, options)
        assert isinstance(provider, CloudProvider)
        return provider

    @pytest.fixture
    def _tag(self, _provider: CloudProvider) -> Iterator[str]:
        offer = min((offer for offer in _provider.offers() if offer.regions), key=lambda offer: offer.price)
        assert offer.price > 0
        tag = secrets.token_hex(12)
        order = Order(
            tag=tag,
            name="monte-conformance",
            offer=offer.name,
            region=offer.regions[0],
            public_key=_PUBLIC_KEY,
            boot_script="#!/bin/sh\n",
        )
        try:
            _provider.launch(order)
            self._wait(lambda: any(machine.state == "active" for machine in _billing(_provider, tag)))
            yield tag
        finally:
            for machine in _billing(_provider, tag):
                _provider.terminate(machine.id)

    def test_a_machine_is_found_by_its_tag_and_ends(self, _provider: CloudProvider, _tag: str) -> None:
        [machine] = _billing(_provider, _tag)
        assert machine.address
        _provider.terminate(machine.id)
        self._wait(lambda: not _billing(_provider, _tag))

    def test_a_terminator_ends_only_its_own_machine(self, _provider: CloudProvider, _tag: str, tmp_path: Path) -> None:
        def terminate(tag: str, *arguments: str) -> int:
            program = tmp_path / "terminator"
            program.touch(0o700)
            program.write_text(_provider.terminator(tag))
            code = subprocess.run([program, *arguments], check=False).returncode
            program.unlink()
            return code

        assert terminate(_tag, "check") == 0
        assert terminate("someone-else", "check") != 0
        terminate("someone-else")
        assert [machine.state for machine in _billing(_provider, _tag)] == ["active"]
        assert terminate(_tag) == 0
        self._wait(lambda: not _billing(_provider, _tag))

    def _wait(self, condition: Callable[[], bool]) -> None:
        wait_for(lambda: condition() or None, self.patience, self.pause)


def _billing(provider: BoxProvider, tag: str) -> list[Machine]:
    return [machine for machine in provider.machines() if machine.tag == tag and machine.state != "ended"]
