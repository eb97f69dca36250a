"""How a `Workspace` talks to its user."""

import contextlib
import logging
from collections.abc import Callable

from monte_core.api._errors import Json, Refusal

_log = logging.getLogger("monte")


class Console:
    """Logs, and approves nothing. Subclass it to show progress or to ask."""

    def say(self, text: str) -> None:
        _log.info("%s", text)

    def warn(self, text: str) -> None:
        _log.warning("%s", text)

    def show_plan(self, preview: Json) -> None:
        """`preview` holds `plan` and `config_hash`, as `--dry-run` prints them."""

    def started(self, run: Json) -> None:
        """A run is on record; `run` is the JSON of `monte show`."""

    def finished(self, run: Json) -> None:
        """A run has succeeded."""

    def confirm(self, question: str) -> None:
        """Return to go ahead, or raise `E_CONFIRM`."""
        raise Refusal("E_CONFIRM", f"nobody is here to answer {question!r}", "pass yes=True")

    def progress(self, what: str, total: int, unit: str) -> contextlib.AbstractContextManager[Callable[[int], None]]:
        """Yield a function that takes how much is done so far. Any thread may call it."""
        return contextlib.nullcontext(lambda done: None)
