"""Renting a box, finding it again and ending it. A machine is ours only if it carries a tag that is on record."""

import contextlib
import json
import shutil
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import cast

import attrs

from monte_core import views
from monte_core.api import Address, BoxProvider, CloudProvider, Json, Machine, Offer, Order, Refusal, nearest
from monte_core.boxes.boot import boot_script
from monte_core.boxes.records import Box, BoxRecord, Seen, State, known_boxes, open_boxes, read_box
from monte_core.context import Context
from monte_core.ledger.encoding import now, write_record
from monte_core.ledger.locks import hold, is_held, try_hold

POLL = 3.0
SETTLE = 90.0
"""Seconds that a launch with an unknown result may take to show in the provider's listing."""
BOOT = 1800.0
END = 600.0


def provider_of(context: Context, record: BoxRecord) -> BoxProvider:
    return context.registry.box_provider(record.provider, record.options)


def cloud_named(context: Context, name: str, options: Json) -> CloudProvider:
    if not hasattr(context.registry.load("box", name), "launch"):
        raise Refusal("E_BOX", f"the provider {name} rents no machines", "monte box add HOST")
    return cast(CloudProvider, context.registry.box_provider(name, options))


def choose_offer(offers: list[Offer], name: str | None, region: str | None) -> tuple[Offer, str]:
    """Without a name, the cheapest machine with one GPU."""
    if name and name not in (names := [offer.name for offer in offers]):
        raise Refusal("E_BOX", f"no box type is named {name!r}", f"{nearest(name, names)}; monte box types")
    for offer in sorted(offers, key=lambda offer: offer.price):
        regions = [free for free in offer.regions if region in (None, free)]
        if regions and (offer.name == name if name else offer.gpus == 1):
            return offer, regions[0]
    raise _no_capacity(offers, f"{name or 'a box with one GPU'}{f' in {region}' if region else ''}")


def _no_capacity(offers: list[Offer], wanted: str) -> Refusal:
    free = sorted((offer for offer in offers if offer.regions), key=lambda offer: offer.price)
    listing = "; ".join(f"{offer.name} at ${offer.price:.2f}/h in {', '.join(offer.regions)}" for offer in free)
    fix = (
        f"monte box up --type {free[0].name} --region {free[0].regions[0]}"
        if free
        else "try again later: monte box types"
    )
    return Refusal("E_BOX", f"there is no capacity for {wanted}. Available now: {listing or 'nothing'}", fix)


@contextlib.contextmanager
def recorded(context: Context, record: BoxRecord) -> Iterator[Box]:
    """Put a new box on record. Until the block ends, nobody concludes that its launch came to nothing."""
    home = context.root / "boxes" / record.tag
    with contextlib.ExitStack() as launching:
        with try_hold(context.root / "boxes" / "lock", 60):
            if record.name in (box.name for box in open_boxes(context)):
                raise Refusal("E_BOX", f"there is already a box named {record.name}", f"monte box up {record.name}")
            launching.enter_context(hold(home / "lock"))
            write_record(home / "box.json", record)
        yield read_box(home)


def launch(context: Context, provider: CloudProvider, box: Box) -> Box:
    from monte_core.boxes.connection import own_key

    record, rental = box.record, box.record.rental
    assert rental
    try:
        with try_hold(context.root / "boxes" / "lock", 60):
            public_key = own_key(context.root / "boxes" / "key")
        script = boot_script(
            tag=record.tag,
            terminator=provider.terminator(record.tag),
            folder=record.folder,
            port=provider.port,
            idle=rental.idle_minutes * 60,
            lifetime=rental.max_hours * 3600,
        )
        instance = provider.launch(
            Order(
                tag=record.tag,
                name=record.name,
                offer=rental.type,
                region=rental.region,
                public_key=public_key,
                boot_script=script,
            )
        )
    except Refusal as refusal:
        shutil.rmtree(box.home)
        if refusal.fix != "monte box types":
            raise
        # The listing may still show the capacity that has just proved to be gone.
        offers = [
            attrs.evolve(one, regions=tuple(at for at in one.regions if (one.name, at) != (rental.type, rental.region)))
            for one in provider.offers()
        ]
        raise _no_capacity(offers, f"{rental.type} in {rental.region}") from refusal
    if not instance:
        context.console.warn("the launch got no clear answer, so monte looks for its tag and does not ask again")
    return box.note(Seen(state="requested", since=now(), instance=instance))


def observe(box: Box, machines: list[Machine]) -> tuple[Box, Machine | None]:
    """Bring the record into line with a listing."""
    box = read_box(box.home)
    if not box.record.rental:
        return box, machines[0] if machines else None
    mine = [machine for machine in machines if machine.tag == box.record.tag]
    machine = min(mine, key=lambda machine: machine.state == "ended", default=None)
    waited = (datetime.now(UTC) - datetime.fromisoformat(box.seen.since)).total_seconds()
    state: State = "ended"
    if machine:
        state = machine.state
    elif any(other.id == box.seen.instance and other.state != "ended" for other in machines):
        state = "foreign"
    elif box.state == "requested" and (waited < SETTLE or is_held(box.home / "lock")):
        state = "requested"
    if state != box.state:
        box = box.note(Seen(state=state, since=now(), instance=machine.id if machine else box.seen.instance))
    return box, machine


def look(context: Context, box: Box) -> tuple[Box, Machine | None]:
    return observe(box, provider_of(context, box.record).machines())


def refresh(context: Context) -> dict[str, Machine | Refusal | None]:
    """Ask after every box that may be billing, by tag. One that seemed to end may turn up within its lifetime."""
    listings: dict[str, list[Machine] | Refusal] = {}
    found: dict[str, Machine | Refusal | None] = {}
    for box in known_boxes(context):
        if box.state == "ended" and not (box.latest_end and datetime.now(UTC) < box.latest_end):
            continue
        key = json.dumps([box.record.provider, box.record.options], sort_keys=True)
        if key not in listings:
            try:
                listings[key] = provider_of(context, box.record).machines()
            except Refusal as refusal:
                listings[key] = refusal
        listing = listings[key]
        found[box.record.tag] = listing if isinstance(listing, Refusal) else observe(box, listing)[1]
    return found


def address_of(context: Context, box: Box, machine: Machine | None) -> Address:
    refuse_foreign(box)
    if not (machine and machine.address) or box.state in ("ending", "ended"):
        raise Refusal("E_BOX", f"box {box.name} is {box.state}", f"monte box up {box.name}")
    own = (context.root / "boxes" / "key",) if box.record.rental else ()
    return attrs.evolve(machine.address, key_files=(*own, *machine.address.key_files))


def wait_until_active(context: Context, box: Box) -> Box:
    deadline, told = time.monotonic() + BOOT, None
    while True:
        box, machine = look(context, box)
        if box.state not in ("requested", "booting", "ending") and (
            box.state != "active" or (machine and machine.address)
        ):
            return box
        if time.monotonic() > deadline:
            cause = f"box {box.name} is still {box.state} after {BOOT / 60:g} minutes, and may be billing"
            raise Refusal("E_BOX", cause, f"monte box up {box.name} to wait longer, or monte box down {box.name}")
        if told != box.state:
            context.console.say(f"box {box.name} is {(told := box.state)}")
        time.sleep(POLL)


def terminate(context: Context, box: Box) -> Box:
    """Return only when the provider lists it as ended, or no longer lists it."""
    provider, deadline = provider_of(context, box.record), time.monotonic() + END
    assert isinstance(provider, CloudProvider)
    while True:
        box, machine = observe(box, provider.machines())
        refuse_foreign(box)
        if box.state == "ended":
            return box
        if time.monotonic() > deadline:
            cause = f"{box.record.provider} has not confirmed the end of box {box.name}, so it may still be billing"
            raise Refusal("E_BOX", cause, f"monte box down {box.name}")
        if machine and box.state != "ending":
            provider.terminate(machine.id)
        time.sleep(POLL)


def refuse_foreign(box: Box) -> None:
    if box.state == "foreign":
        cause = f"instance {box.seen.instance} does not carry the tag of box {box.name}, so it is foreign to monte"
        raise Refusal("E_BOX", cause, f"it is still billing: end it in {box.record.provider}'s console")


def list_types(context: Context, provider: str | None) -> list[views.BoxType]:
    offers = cloud_named(context, provider or context.registry.default("box"), {}).offers()
    offers.sort(key=lambda offer: (not offer.regions, offer.price))
    return [cast(views.BoxType, {**attrs.asdict(offer), "regions": list(offer.regions)}) for offer in offers]
