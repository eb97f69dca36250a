"""A machine that the user already has. OpenSSH itself reads their config, since only it follows every directive."""

import os
import re
import subprocess
from pathlib import Path

import attrs

from monte_core.api import Address, Machine, Refusal, user_path


@attrs.frozen(kw_only=True)
class SshMachine:
    host: str
    """What `ssh` takes: an alias, `USER@HOST` or `ssh://USER@HOST:PORT`."""
    config: str | None = None
    """A file to read in place of `~/.ssh/config`."""

    def machines(self) -> list[Machine]:
        found = self._settings()
        first = {key: values[0] for key, values in found.items()}
        host, port, user = first["hostname"], int(first["port"]), first["user"]
        tokens = {"%": "%", "d": str(Path.home()), "h": host, "n": first["host"], "p": str(port), "r": user}

        def expand(text: str) -> str:
            return re.sub(r"%(.)", lambda match: tokens.get(match[1], match[0]), text)

        proxy: tuple[str, ...] = ()
        if jumps := first.get("proxyjump"):
            earlier, _, last = jumps.rpartition(",")
            through = ("-J", earlier) if earlier else ()
            proxy = (*self._ssh, *through, "-W", f"[{host}]:{port}", "--", f"ssh://{last}")
        elif command := first.get("proxycommand"):
            proxy = ("sh", "-c", f"exec {expand(command)}")
        known_as = first.get("hostkeyalias") or (host if port == 22 else f"[{host}]:{port}")
        address = Address(
            host=host,
            user=user,
            port=port,
            key_files=tuple(user_path(expand(name)) for name in found.get("identityfile", ())),
            agent=_agent(expand(first.get("identityagent", "SSH_AUTH_SOCK"))),
            proxy=proxy,
            host_keys=_known_keys(known_as, first["userknownhostsfile"], first["globalknownhostsfile"]),
        )
        return [Machine(id=self.host, state="active", address=address)]

    @property
    def _ssh(self) -> tuple[str, ...]:
        return ("ssh", "-F", self.config) if self.config else ("ssh",)

    def _settings(self) -> dict[str, list[str]]:
        # A ProxyCommand puts the name into a shell line.
        if not re.fullmatch(r"\w[\w.@:/\[\]%+-]*", self.host):
            raise Refusal("E_BOX", f"{self.host!r} is not an SSH host", "give an alias or USER@HOST, as for ssh")
        done = _run(*self._ssh, "-G", "--", self.host)
        if done.returncode:
            raise Refusal("E_BOX", f"ssh cannot resolve {self.host}: {done.stderr}", "correct your SSH config")
        settings: dict[str, list[str]] = {"host": [self.host]}
        for line in done.stdout.splitlines():
            key, _, value = line.partition(" ")
            settings.setdefault(key, []).append(value)
        return settings


def _agent(setting: str) -> str | None:
    if setting == "SSH_AUTH_SOCK" or setting.startswith("$"):
        return os.environ.get(setting.removeprefix("$"))
    return None if setting == "none" else str(user_path(setting))


def _known_keys(name: str, *settings: str) -> tuple[str, ...]:
    # `ssh -G` joins the files with spaces and quotes none.
    paths = [user_path(file) for files in settings for file in re.split(r" (?=[/~])", files)]
    found = [_run("ssh-keygen", "-F", name, "-f", str(path)).stdout for path in paths if path.is_file()]
    lines = [line for text in found for line in text.splitlines() if not line.startswith(("#", "@"))]
    return tuple(" ".join(line.split()[1:3]) for line in lines)


def _run(*argv: str) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    except FileNotFoundError:
        raise Refusal("E_BOX", f"{argv[0]} is not installed", "install the OpenSSH client") from None
