"""What was made of a file's columns, noted while its rows go by, so that adding it can say so."""

from collections.abc import Iterator

import attrs

from monte_core.tables.layouts import ACCEPTED
from monte_core.tables.references import Listed, last_call
from monte_core.tables.rows import Row

_OWN = frozenset(("id", "messages", "answer", "cluster", "tools", "chosen", "rejected", ACCEPTED))
_MOST_COLUMNS = 200


@attrs.define
class Reading:
    layouts: dict[str, None] = attrs.field(factory=dict)
    unseen: dict[str, None] = attrs.field(factory=dict)
    """The columns that the model never sees."""
    lists: int = 0
    """Rows whose answer is a list."""
    calls: int = 0
    """Rows whose last user turn is answered with a call of a tool."""

    def watch(self, rows: Iterator[Row]) -> Iterator[Row]:
        for row in rows:
            values = row.values
            for layout in row.layouts:
                self.layouts[layout] = None
            if not _OWN.issuperset(values) and len(self.unseen) < _MOST_COLUMNS:
                self.unseen |= {name: None for name in values if name not in _OWN and name not in row.shown}
            self.lists += isinstance(values.get("answer"), Listed)
            self.calls += len(values["messages"]) > 1 and last_call(values["messages"]) is not None
            yield row

    @property
    def layout(self) -> str:
        return ", ".join(self.layouts)
