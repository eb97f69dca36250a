"""One SSH connection to a box, whose host key is pinned on first contact."""

import contextlib
import io
import logging
import os
import shlex
import socket
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import paramiko
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from monte_core.api import Address, Code, Refusal
from monte_core.boxes.cloud import Unreachable
from monte_core.boxes.keys import Keys
from monte_core.ledger.files import staged_file

# Without a handler, paramiko's thread prints tracebacks for failures that are also raised.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

_ALIAS = "monte-box"
"""Keys are pinned to a box, not to its address, which a cloud gives to someone else tomorrow."""
_TIMEOUT = 20
_SILENCE = 60
"""Seconds without a byte after which a channel counts as dead. Whatever runs on one sends a sign of life."""


class Connection(contextlib.ExitStack):
    def __init__(self, name: str, address: Address, pin: Path, code: Code) -> None:
        super().__init__()
        self.name, self.address, self.code = name, address, code
        self._client = self.enter_context(paramiko.SSHClient())
        try:
            self._connect(address, pin)
        except BaseException:
            self.close()
            raise

    def _connect(self, address: Address, pin: Path) -> None:
        pinned = pin.exists()
        for line in pin.read_text().splitlines() if pinned else [f"{_ALIAS} {key}" for key in address.host_keys]:
            if entry := paramiko.hostkeys.HostKeyEntry.from_line(line):
                self._client.get_host_keys().add(_ALIAS, entry.key.get_name(), entry.key)
        if not pinned:
            self._client.set_missing_host_key_policy(paramiko.AutoAddPolicy())
        where = f"box {self.name} ({address.user}@{address.host} port {address.port})"
        keys = Keys(address.user, address.key_files, self._agent_keys(address.agent))
        try:
            self._client.connect(
                _ALIAS,
                sock=self._socket(address),
                auth_strategy=keys,  # type: ignore[arg-type]
                timeout=_TIMEOUT,
                banner_timeout=_TIMEOUT,
                auth_timeout=_TIMEOUT,
                channel_timeout=_TIMEOUT,
            )
        except (paramiko.BadHostKeyException, paramiko.ssh_exception.IncompatiblePeer) as error:
            changed = isinstance(error, paramiko.BadHostKeyException)
            if not changed and not pinned:
                raise Refusal(self.code, f"{where}: {error}", "update its SSH server") from None
            cause = f"the host key of {where} has changed, so nothing was sent to it"
            fix = f"if you replaced the key yourself, delete {pin}" if pinned else "check it with ssh, then try again"
            raise Refusal(self.code, cause, fix) from None
        except (OSError, EOFError, paramiko.SSHException) as error:
            transport = self._client.get_transport()
            if keys.refused or (transport and transport.is_active() and transport.initial_kex_done):
                fix = "check IdentityFile in your SSH config; a key with a passphrase needs ssh-add"
                raise Unreachable(self.code, f"{where} accepts none of your keys", fix) from None
            raise Unreachable(self.code, f"cannot reach {where}: {error}", "monte box status") from None
        if not pinned:
            key = self._transport.get_remote_server_key()
            with staged_file(pin) as file:
                file.write_text(f"{_ALIAS} {key.get_name()} {key.get_base64()}\n")
        self._transport.set_keepalive(30)

    def _agent_keys(self, path: str | None) -> Sequence[paramiko.AgentKey]:
        if path is None:
            return ()
        # An agent that is broken leaves the key files to be tried.
        with _agent_socket(path), contextlib.suppress(OSError, paramiko.SSHException):
            return self.enter_context(contextlib.closing(paramiko.Agent())).get_keys()
        return ()

    def _socket(self, address: Address) -> socket.socket:
        if not address.proxy:
            ours = self.enter_context(socket.create_connection((address.host, address.port), _TIMEOUT))
            ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return ours
        # paramiko's own ProxyCommand spins until its timeout when the command has died.
        ours, theirs = socket.socketpair()
        with theirs:
            end = theirs.fileno()
            proxy = self.enter_context(subprocess.Popen(address.proxy, stdin=end, stdout=end))
        self.callback(proxy.terminate)
        return self.enter_context(ours)

    @property
    def _transport(self) -> paramiko.Transport:
        transport = self._client.get_transport()
        assert transport
        return transport

    @contextlib.contextmanager
    def network(self) -> Iterator[None]:
        try:
            yield
        except (ConnectionError, TimeoutError, EOFError, paramiko.SSHException) as error:
            cause = f"lost the connection to box {self.name}: {str(error) or 'it went silent'}"
            raise Unreachable(self.code, cause, "monte box status") from None

    def start(self, argv: Sequence[str]) -> "Pipe":
        """Start a program, which gets every word of `argv` as it is."""
        channel = self._transport.open_session(window_size=16 << 20)
        channel.settimeout(_SILENCE)
        channel.exec_command(f"exec {shlex.join(argv)}")
        return Pipe(channel)

    def run(self, what: str, argv: Sequence[str], stdin: IO[bytes] | None = None, *, timeout: float = 60) -> str:
        """Run a program, and return its stdout. It must read all of `stdin` before it writes much."""
        with self.network(), self.start(argv) as pipe:
            pipe.channel.settimeout(timeout)
            with contextlib.suppress(ConnectionError):
                while stdin and (block := stdin.read(1 << 20)):
                    pipe.write(block)
            pipe.channel.shutdown_write()
            output = pipe.readall().decode(errors="replace")
            if status := pipe.channel.recv_exit_status():
                if not self._transport.is_active():
                    raise EOFError("it closed")
                cause = f"could not {what} on box {self.name}: {pipe.errors() or f'exit {status}'}"
                raise Refusal(self.code, cause, f"correct that, then: monte box up {self.name}")
            return output


class Pipe(io.RawIOBase):
    """A remote program's stdin and stdout. Its stderr is drained meanwhile, or a flood there would stall both."""

    def __init__(self, channel: paramiko.Channel) -> None:
        self.channel = channel
        self._errors = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        timeout = self.channel.gettimeout() or _SILENCE
        self.channel.settimeout(0.5)
        try:
            silent = 0.0
            while silent < timeout:
                try:
                    data = self.channel.recv(len(buffer))
                except TimeoutError:
                    silent = 0 if self.channel.recv_stderr_ready() else silent + 0.5
                    self.errors()
                else:
                    buffer[: len(data)] = data
                    return len(data)
            raise TimeoutError("it went silent")
        finally:
            self.channel.settimeout(timeout)

    def write(self, data: Any) -> int:
        try:
            # sendall copies what is left after each packet, so it is given little at a time.
            for start in range(0, len(data), 32704):
                self.channel.sendall(data[start : start + 32704])
        except OSError as error:
            raise ConnectionError(str(error)) from None
        return len(data)

    def errors(self) -> str:
        """Return the end of its stderr so far."""
        while self.channel.recv_stderr_ready():
            self._errors = (self._errors + self.channel.recv_stderr(1 << 20))[-600:]
        return self._errors.decode(errors="replace").strip()

    def close(self) -> None:
        with contextlib.suppress(OSError, EOFError):
            self.channel.close()
        super().close()


def openssh(address: Address, pin: Path) -> list[str]:
    """Return the start of an OpenSSH command line that trusts the pinned key alone."""
    options = {
        "HostKeyAlias": _ALIAS,
        "UserKnownHostsFile": _quoted(pin),
        "GlobalKnownHostsFile": "none",
        "StrictHostKeyChecking": "yes",
        "IdentityAgent": _quoted(address.agent) if address.agent else "none",
        "ProxyCommand": shlex.join(address.proxy).replace("%", "%%") or "none",
        "ServerAliveInterval": "30",
    }
    settings = [*options.items(), *(("IdentityFile", _quoted(file)) for file in address.key_files if file.exists())]
    flags = [word for key, value in settings for word in ("-o", f"{key}={value}")]
    return ["ssh", "-F", "none", *flags, "-p", str(address.port), "-l", address.user, "--", address.host]


def own_key(file: Path) -> str:
    """Return the public half of monte's key for the machines that it launches, which is made on first use."""
    if not file.exists():
        private = Ed25519PrivateKey.generate().private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
        )
        with staged_file(file) as draft:
            draft.touch(mode=0o600)
            draft.write_bytes(private)
    key = paramiko.PKey.from_path(file)
    return f"{key.get_name()} {key.get_base64()}"


def _quoted(path: Path | str) -> str:
    escaped = str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'


@contextlib.contextmanager
def _agent_socket(path: str) -> Iterator[None]:
    """Name the SSH agent in the environment, which is the only place where paramiko looks."""
    before = os.environ.get("SSH_AUTH_SOCK", "")
    if not path or path == before:
        yield
        return
    os.environ["SSH_AUTH_SOCK"] = path
    try:
        yield
    finally:
        os.environ["SSH_AUTH_SOCK"] = before
