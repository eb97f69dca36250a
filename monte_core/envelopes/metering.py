"""What an envelope needs to know of this data root's boxes, from their records alone."""

from monte_core.api import LaunchRequest
from monte_core.boxes.records import Box, choose_box, known_boxes, open_boxes
from monte_core.context import Context
from monte_core.envelopes.rules import Meter


def meters(context: Context) -> list[Meter]:
    return [
        Meter(price=box.price, start=box.launched, end=box.ended or box.latest_end)
        for box in known_boxes(context)
        if box.price is not None and box.latest_end
    ]


def busy_boxes(context: Context, experiment: str) -> set[str]:
    """Return the tags of the boxes with a job whose runs may not all be known here."""
    return {box.record.tag for box in open_boxes(context) if experiment in box.pending().values()}


def chosen_box(context: Context, request: LaunchRequest) -> Box | None:
    """Return the box that a launch would run on, if any."""
    wanted = (request.remote or request.box) and open_boxes(context)
    return choose_box(context, request.box, "E_REMOTE") if wanted else None
