"""`monte box`: starting, adding, inspecting and ending boxes."""

import math
import re
import shlex
import shutil
import time
from collections.abc import Sequence

import attrs

from monte_core.api import Json, Refusal
from monte_core.catalog.site import Site
from monte_core.ledger.records import new_id, now
from monte_core.ledger.store import EXPERIMENT_NAME
from monte_core.registry.settings import refuse_credentials
from monte_core.remote import cloud
from monte_core.remote.boxes import Box, BoxRecord, Rental, Seen, Setup, choose_box, known_boxes, open_boxes, read_box
from monte_core.remote.collection import catch_up, collect
from monte_core.remote.connection import Connection, Unreachable, openssh
from monte_core.remote.link import connected, linked, provider_keys, search_path
from monte_core.remote.preparation import check_stacks, prepare, unarmed_because

SSH_PATIENCE = 600.0
_IDLE_MINUTES = 30.0
_LIFETIME_HOURS = 12.0


@attrs.frozen(kw_only=True)
class Wish:
    """The flags of `box up` and `box add`."""

    name: str | None = None
    provider: str | None = None
    options: Json = attrs.field(factory=dict)
    type: str | None = None
    region: str | None = None
    idle_minutes: float | None = None
    max_hours: float | None = None
    folder: str | None = None
    python: str | None = None
    stacks: Sequence[str] = ()
    pass_env: Sequence[str] = ()


def up(site: Site, wish: Wish, *, yes: bool) -> Json:
    """Rent a box, or finish preparing the one that is already there. Without a name, added machines do not count."""
    _check(site, wish)
    cloud.refresh(site)
    boxes = open_boxes(site)
    found = [box for box in boxes if (wish.name in (box.name, box.record.tag) if wish.name else box.record.rental)]
    try:
        if found:
            box = choose_box(site, found[0].record.tag if len(found) == 1 else wish.name, "E_BOX")
            _require_same(box, wish)
            _note_setup(site, box, wish)
            box = cloud.wait_until_active(site, box)
            if box.state != "ended":
                return _make_ready(site, box)
        taken = {box.name for box in boxes if not box.record.rental}
        free = next(name for name in ("gpu", *(f"gpu-{n + 2}" for n in range(len(taken)))) if name not in taken)
        box = cloud.wait_until_active(site, _rent(site, wish, wish.name or free, yes=yes))
        if box.state == "ended":
            what = "ended before it was ready" if box.seen.instance else "never appeared, so nothing is billing"
            raise Refusal("E_BOX", f"box {box.name} {what}", "run the same command again")
        return _make_ready(site, box)
    except KeyboardInterrupt:
        for box in (box for box in open_boxes(site) if box.record.rental):
            site.console.warn(f"box {box.name} may be billing (monte box up {box.name}, or monte box down {box.name})")
        raise


def _rent(site: Site, wish: Wish, name: str, *, yes: bool) -> Box:
    provider_name = wish.provider or site.registry.default("box")
    provider = cloud.cloud_named(site, provider_name, wish.options)
    _refuse_keys(provider.key_variables, wish)
    offer, region = cloud.choose_offer(provider.offers(), wish.type, wish.region)
    idle, lifetime = wish.idle_minutes or _IDLE_MINUTES, wish.max_hours or _LIFETIME_HOURS
    site.console.say(f"{offer.name} ({offer.description}) in {region} costs ${offer.price:.2f} an hour")
    site.console.say(
        f"it ends itself after {idle:g} idle minutes, and after {lifetime:g} hours (${offer.price * lifetime:.2f}) "
        f"whatever it is doing; for that it keeps your {provider_name} key in a file that only root can read"
    )
    if not yes:
        site.console.confirm("launch?")
    rental = Rental(type=offer.name, region=region, price=offer.price, idle_minutes=idle, max_hours=lifetime)
    record = _record(wish, name, provider_name, f"~{provider.user}", rental)
    with cloud.recorded(site, record) as box:
        _note_setup(site, box, wish)
        return cloud.launch(site, provider, box)


def add(site: Site, wish: Wish) -> Json:
    """Adopt a machine that the user has. monte never ends it."""
    _check(site, wish)
    host = re.sub(r"[^A-Za-z0-9._-]+", "-", wish.options.get("host", "").rpartition("@")[2]).strip("-._")
    record = _record(wish, wish.name or host[:64] or "box", wish.provider or "ssh", "~", None)
    provider = cloud.provider_of(site, record)
    if hasattr(provider, "launch"):
        raise Refusal("E_BOX", f"monte never adopts a foreign {record.provider} instance", "add it by its SSH address")
    provider.machines()
    same = [box for box in open_boxes(site) if (box.name, box.record.options) == (record.name, record.options)]
    if same:
        _require_same(box := same[0], wish)
    else:
        with cloud.recorded(site, record) as box:
            pass
    _note_setup(site, box, wish)
    try:
        return _make_ready(site, box)
    except Refusal:
        # Never reached, so a mistyped host leaves nothing behind.
        if not (box.home / "host_key").exists():
            shutil.rmtree(box.home)
        raise


def _record(wish: Wish, name: str, provider: str, home: str, rental: Rental | None) -> BoxRecord:
    tag, parent = new_id(), (wish.folder or "monte-box").removeprefix("~/").rstrip("/")
    folder = f"{parent}/{tag}" if (wish.folder or "").startswith("/") else f"{home}/{parent}/{tag}"
    return BoxRecord(
        tag=tag, name=name, provider=provider, options=dict(wish.options), launched=now(), folder=folder, rental=rental
    )


def _check(site: Site, wish: Wish) -> None:
    refuse_credentials(wish)
    if wish.name is not None and not EXPERIMENT_NAME.fullmatch(wish.name):
        raise Refusal("E_REFUSAL", f"{wish.name!r} cannot name a box", "use up to 64 letters, digits, '.', '_' and '-'")
    for flag, value, most in (("--idle-minutes", wish.idle_minutes, 10**6), ("--max-hours", wish.max_hours, 8760)):
        if value is not None and not (math.isfinite(value) and 0 < value <= most):
            raise Refusal("E_REFUSAL", f"{flag} cannot be {value:g}", f"give a number above 0, up to {most}")
    # The value is not repeated, because NAME=SECRET ends here.
    if not all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) for name in wish.pass_env):
        raise Refusal("E_REFUSAL", "--pass-env takes a variable's name", "export the value, and give only the name")
    check_stacks(site, wish.stacks)


def _refuse_keys(keys: Sequence[str], wish: Wish) -> None:
    if named := set(keys) & set(wish.pass_env):
        raise Refusal("E_REFUSAL", f"no run may have the provider's key {named.pop()}", "drop it from --pass-env")


def _require_same(box: Box, wish: Wish) -> None:
    """What was fixed at the launch cannot change, and a rerun must never start a second machine."""
    fixed = {"provider": box.record.provider, "options": box.record.options}
    fixed |= attrs.asdict(box.record.rental) if box.record.rental else {}
    asked = {
        field: getattr(wish, field) for field in ("provider", "options", *attrs.fields_dict(Rental)) if field != "price"
    }
    differing = [field for field, value in asked.items() if value and value != fixed.get(field)]
    if wish.folder and not box.record.folder.endswith(f"{wish.folder.removeprefix('~').rstrip('/')}/{box.record.tag}"):
        differing.append("folder")
    if differing:
        what = differing[0].replace("_", " ")
        fix = f"monte box down {box.name}, or give the new box another name"
        raise Refusal("E_BOX", f"box {box.name} exists, and its {what} cannot change", fix)


def _note_setup(site: Site, box: Box, wish: Wish) -> None:
    _refuse_keys(provider_keys(site, box), wish)
    before = box.setup
    stacks, pass_env = dict.fromkeys([*before.stacks, *wish.stacks]), dict.fromkeys([*before.pass_env, *wish.pass_env])
    python = before.python if wish.python is None else wish.python or None
    box.note(Setup(python=python, stacks=tuple(stacks), pass_env=tuple(pass_env)))
    if wish.stacks and (installed := box.installed):
        # Naming a stack again installs it again, as a newer plugin may need.
        box.note(attrs.evolve(installed, stacks=tuple(one for one in installed.stacks if one not in wish.stacks)))


def _make_ready(site: Site, box: Box) -> Json:
    deadline = time.monotonic() + SSH_PATIENCE
    while True:
        try:
            with connected(site, box, "E_BOX") as connection:
                _require_watchdog(site, box, connection)
                prepare(site, box, connection, verify=True)
            return _described(site, read_box(box.home))
        except Refusal as refusal:
            box, installed = read_box(box.home), box.installed
            if not isinstance(refusal, Unreachable):
                # A stack that cannot be installed must not block every later command.
                box.note(attrs.evolve(box.setup, stacks=installed.stacks if installed else ()))
            if not box.record.rental or box.state == "ended":
                raise
            # A new machine's SSH server comes up, and learns the key, some time after the provider calls it active.
            if not isinstance(refusal, Unreachable) or time.monotonic() > deadline:
                fix = f"{refusal.fix}; it is billing until monte box down {box.name}"
                raise Refusal(refusal.code, refusal.cause, fix) from refusal
            time.sleep(cloud.POLL)


def _require_watchdog(site: Site, box: Box, connection: Connection) -> None:
    if box.record.rental and (why := unarmed_because(box, connection)):
        cause = f"the watchdog of box {box.name} {why}"
        if box.installed:
            raise Refusal("E_BOX", cause, f"monte box ssh {box.name} -- sudo journalctl -u monte-watchdog")
        cloud.terminate(site, box)
        raise Refusal("E_BOX", f"{cause}, so the box was ended", "use an image that has cloud-init and systemd")


def status(site: Site, name: str | None, *, ended: bool) -> list[Json]:
    """A box that has ended is shown until its lifetime would be over, so that its cost is seen."""
    found = cloud.refresh(site)
    boxes = [box for box in known_boxes(site) if name in (None, box.name, box.record.tag)]
    if name and not boxes:
        choose_box(site, name, "E_BOX")
    rows = []
    for box in boxes:
        if box.state == "ended" and box.pending():
            catch_up(site, box, everything=False)
        if isinstance(refusal := found.get(box.record.tag), Refusal) and box.state != "ended":
            rows.append({**_described(site, box, ask=False), "problem": f"{refusal.cause} ({refusal.fix})"})
        elif ended or name or box.record.tag in found:
            rows.append(_described(site, box))
    return rows


def _described(site: Site, box: Box, *, ask: bool = True) -> Json:
    report: Json = dict.fromkeys(("jobs", "runs", "only_there", "idle_seconds", "watchdog"))
    problem = None
    if ask and box.state in ("active", "unhealthy", "foreign"):
        try:
            cloud.refuse_foreign(box)
            with linked(site, box, "E_BOX") as link:
                report = collect(link, everything=False)
        except Refusal as refusal:
            problem = f"{refusal.cause} ({refusal.fix})"
    return {**box.as_json(), **report, "stacks": list(box.setup.stacks), "problem": problem}


def down(site: Site, name: str | None, *, force: bool) -> Json:
    known = [box for box in known_boxes(site) if name in (None, box.name, box.record.tag)]
    if not any(box.state != "ended" for box in known):
        # One that seemed to have ended may have turned up since.
        cloud.refresh(site)
        if known and all(read_box(box.home).state == "ended" for box in known):
            return read_box(known[-1].home).as_json()
    box = choose_box(site, name, "E_BOX")
    if box.record.rental:
        box = cloud.look(site, box)[0]
        cloud.refuse_foreign(box)
    if box.state not in ("ending", "ended") and box.installed and not force:
        _require_nothing_only_there(site, box)
    if box.record.rental:
        site.console.say(f"ending box {box.name}, and waiting for {box.record.provider} to confirm")
        box = cloud.terminate(site, box)
    else:
        box = box.note(Seen(state="ended", since=now()))
        site.console.say(f"the machine is left running, with monte's files in {box.record.folder}")
    catch_up(site, box, everything=False)
    return box.as_json()


def _require_nothing_only_there(site: Site, box: Box) -> None:
    force = f"monte box down {box.name} --force"
    try:
        with linked(site, box, "E_BOX") as link:
            report = collect(link, everything=True)
    except Refusal as refusal:
        cause = f"cannot tell whether anything exists only on box {box.name}: {refusal.cause}"
        raise Refusal("E_BOX", cause, f"{refusal.fix}; or {force}") from refusal
    if report["runs"] or report["jobs"]:
        fix = f"monte stop {report['runs'][0]}" if report["runs"] else "wait a moment"
        raise Refusal(
            "E_BOX", f"box {box.name} is running {(report['runs'] or report['jobs'])[0]}", f"{fix}; or {force}"
        )
    if report["only_there"]:
        cause = f"the work of {', '.join(report['only_there'])} exists only on box {box.name}"
        raise Refusal("E_BOX", cause, f"launch it again there to finish it, or restore the Vault; or {force}")


def ssh_command(site: Site, name: str | None, words: Sequence[str]) -> list[str]:
    """An OpenSSH command line for a shell, or for `words`, with the box's monte on the path."""
    box = choose_box(site, name, "E_BOX")
    # This pins the key if nothing has yet, and refuses a changed one in monte's own words.
    with connected(site, box, "E_BOX") as connection:
        argv = openssh(connection.address, box.home / "host_key")
    settings = ""
    if installed := box.installed:
        path, root = ":".join(search_path(installed)), f"{installed.folder}/data"
        settings = f'export PATH={shlex.quote(path)}:"$PATH" MONTE_LOCAL={shlex.quote(root)} MONTE_BOX={box.name}; '
    script = settings + ('exec "$@"' if words else 'exec "$SHELL" -l')
    return [argv[0], *([] if words else ["-t"]), *argv[1:], shlex.join(["sh", "-c", script, "sh", *words])]
