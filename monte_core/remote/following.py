"""Reading a run's log wherever it runs, and following a loop from run to run."""

import time
from collections.abc import Iterator

from monte_core.boxes.records import box_running
from monte_core.evidence.history import Run
from monte_core.evidence.loops import has_more
from monte_core.results.logs import read_log
from monte_core.results.open_experiment import OpenExperiment


def one_log(opened: OpenExperiment, run: Run, *, follow: bool, until_next: bool = False) -> Iterator[str]:
    if box := box_running(opened.context, run):
        from monte_core.remote.fetching import log_on_box

        yield from log_on_box(opened.context, box, run, follow=follow)
    else:
        yield from read_log(opened, run, follow=follow, until_next=until_next)


def follow_launch(opened: OpenExperiment, first: Run) -> Iterator[str]:
    run: Run | None = first
    while run:
        yield from one_log(opened, run, follow=True, until_next=has_more(run))
        run = _next_in_loop(opened, run)


def _next_in_loop(opened: OpenExperiment, run: Run) -> Run | None:
    """Return the loop's next run. On a box that may mean waiting, for as long as its job is going."""
    while (place := run.started.loop) and has_more(run):
        opened.refresh()
        for later in opened.history.runs:
            if later.id > run.id and later.started.loop and later.started.loop.key == place.key:
                return later
        if not (box := box_running(opened.context, run := opened.history.by_id[run.id])) or not run.admissible:
            break
        from monte_core.remote.fetching import fetch_or_warn

        time.sleep(1)
        fetch_or_warn(opened.context, box, weights=True)
    return None
