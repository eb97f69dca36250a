"""`logs` and `stop` for a run on a box."""

import time
from collections.abc import Iterator

from monte_core.boxes.records import Box
from monte_core.context import Context
from monte_core.evidence.history import Run
from monte_core.remote.collection import collect, settle_tickets
from monte_core.remote.link import attempts, linked

_POLL = 0.5


def log(context: Context, box: Box, run: Run, *, follow: bool) -> Iterator[str]:
    offset = 0
    for attempt in attempts(context, box):
        with attempt as link:
            while True:
                part = link.call("log", experiment=run.plan.experiment, run=run.id, offset=offset)
                offset = part["offset"]
                if part["text"]:
                    yield part["text"]
                elif part["status"] != "running":
                    collect(link, everything=follow)
                    return
                elif not follow:
                    return
                else:
                    settle_tickets(link, link.call("tickets"))
                    time.sleep(_POLL)


def stop(context: Context, box: Box, run: Run) -> None:
    with linked(context, box, "E_REMOTE") as link:
        link.call("stop", experiment=run.plan.experiment, run=run.id)
        collect(link, everything=False)
