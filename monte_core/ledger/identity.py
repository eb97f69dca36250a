"""Which data root this is. `machine.json` gives it an id, and `place.json` ties that id to a folder on a host.

A copy finds that it is somewhere else and takes an id of its own, so it never acts on its original's runs or ticket.
"""

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import attrs

from monte_core.evidence.records import hash_bytes, hash_json
from monte_core.ledger.encoding import as_json, encode, new_id, read_record, write_record
from monte_core.ledger.files import staged_file

MACHINE, PLACE = "machine.json", "place.json"
_SYSTEM_ID = Path("/etc/machine-id")


@attrs.frozen(kw_only=True)
class _Machine:
    id: str


@attrs.frozen(kw_only=True)
class Place:
    host: str
    system: str
    """A hash of the system's own id, where it has one, since many hosts share a name."""
    path: str
    device: str
    inode: str

    def __str__(self) -> str:
        return f"{self.path} on {self.host}"

    def is_still(self, now: "Place") -> bool:
        """Say whether this is the same data root. Any one trait can change alone, as a container's host name does."""
        if self.inode == now.inode:
            return self.shares_host(now) or self.path == now.path or self.device == now.device
        return self.shares_host(now) and self.path == now.path

    def shares_host(self, other: "Place") -> bool:
        return (self.host, self.system) == (other.host, other.system)


@attrs.frozen(kw_only=True)
class Root:
    ids: tuple[str, ...]
    """Its own, then those of the originals that it has replaced."""
    place: Place


@attrs.frozen(kw_only=True)
class Identity(Root):
    seed: str
    """The id in `machine.json`."""
    originals: tuple[Root, ...] = ()
    """The data roots of which it is a copy, the nearest first."""
    inherited: tuple[str, ...] = ()
    """The ids of the experiments that came from them."""


def first_identity(root: Path) -> Identity:
    """Return the identity of a data root that is taken to be no copy."""
    if not (root / MACHINE).exists():
        write_record(root / MACHINE, _Machine(id=new_id()))
    seed = read_record(root / MACHINE, _Machine).id
    # Not the root's own inode, which is the same at the top of every disk.
    (root / "experiments").mkdir(exist_ok=True)
    status = (root / "experiments").stat()
    system = hash_bytes(_SYSTEM_ID.read_bytes())[-16:] if os.access(_SYSTEM_ID, os.R_OK) else ""
    place = Place(
        host=os.uname().nodename, system=system, path=str(root), device=str(status.st_dev), inode=str(status.st_ino)
    )
    return Identity(ids=(seed,), seed=seed, place=place)


def identify(root: Path, experiments: Callable[[], Iterable[str]], warn: Callable[[str], None]) -> Identity:
    """Return a data root's identity, and store it if the root has been moved or copied."""
    identity = first = first_identity(root)
    stored = read_record(root / PLACE, Identity) if (root / PLACE).exists() else None
    if stored and stored.seed == first.seed:
        identity = attrs.evolve(stored, place=first.place)
        if not stored.place.is_still(first.place):
            # Derived, so that commands which notice at the same moment agree.
            own = hash_json([stored.ids[0], as_json(first.place)])[-26:].upper()
            originals = (Root(ids=stored.ids, place=stored.place), *stored.originals)
            identity = attrs.evolve(identity, ids=(own,), originals=originals, inherited=tuple(experiments()))
            warn(f"this data root is a copy of {stored.place}, and acts as another machine; to replace it, monte adopt")
    if identity != stored:
        # A root that cannot be written works it out again each time.
        with contextlib.suppress(OSError):
            store(root, identity)
    return identity


def store(root: Path, identity: Identity) -> None:
    with staged_file(root / PLACE) as temporary:
        temporary.write_bytes(encode(identity))


def is_still_there(original: Root, here: Place) -> bool:
    """Say whether an original can be seen from its copy."""
    folder = Path(original.place.path)
    if not original.place.shares_host(here) or original.place.path == here.path or not (folder / PLACE).exists():
        return False
    return original.ids[0] in read_record(folder / PLACE, Identity).ids
