"""Reading a user's YAML in one pass, within limits that keep it quick."""

from collections import Counter
from typing import Any

import yaml

from monte_core.tables.cells import MAX_DEPTH

_LONGEST_NUMBER = 200


class Unwanted(yaml.YAMLError):
    """Valid YAML that monte does not take. `fault` follows the file's name in a refusal."""

    def __init__(self, fault: str, fix: str) -> None:
        super().__init__(fault)
        self.fault, self.fix = fault, fix


def load_yaml(text: str, *, most_values: int, plain: bool) -> Any:
    """Return the value of a document, or raise a `YAMLError`. A `plain` one is JSON: no alias, repeated key or set."""
    loader = _Loader(text, most_values, plain)
    try:
        return loader.get_single_data()
    except (ValueError, OverflowError, LookupError, AttributeError, TypeError) as error:
        # PyYAML lets these through for a value that does not fit its type, such as `!!bool maybe`.
        raise yaml.YAMLError(f"a value does not fit its type: {error!s:.200}") from error


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str, most_values: int, plain: bool) -> None:
        super().__init__(text)
        self._most_values, self._plain = most_values, plain
        self._depth = self._values = 0
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias, before = self.check_event(yaml.AliasEvent), self._values
        if is_alias and self._plain:
            raise Unwanted("uses a YAML alias", "write the value out")
        if self._depth > MAX_DEPTH:
            raise Unwanted(f"nests deeper than the limit of {MAX_DEPTH} levels", "flatten it")
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        # An alias counts as all that it stands for. One inside its own anchor has no end.
        self._values += self._sizes.get(node, self._most_values) if is_alias else 1
        self._sizes.setdefault(node, self._values - before)
        if self._values > self._most_values:
            raise Unwanted(f"has more than the limit of {self._most_values:,} keys and values", "shorten it")
        if self._plain and node.id == "mapping":
            _check_distinct([key.value for key, _ in node.value if key.id == "scalar"])
        return node

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        # YAML reads 1:2:3 in base 60, in a time that grows with the square of its length.
        if node.tag.endswith((":int", ":float")) and len(self.construct_scalar(node)) > _LONGEST_NUMBER:
            raise Unwanted(f"has a number longer than the limit of {_LONGEST_NUMBER} characters", "put it in quotes")
        if self._plain and node.tag.endswith((":binary", ":set")):
            raise Unwanted(f"uses the YAML tag !!{node.tag.rpartition(':')[2]}", "write text or a list")
        if self._plain and node.tag.endswith(":timestamp"):
            return self.construct_scalar(node)
        return super().construct_object(node, deep)


def _check_distinct(keys: list[str]) -> None:
    """Refuse a key that is set twice, of which PyYAML would keep the last without a word."""
    for key, times in Counter(keys).items():
        if times > 1:
            raise Unwanted(f"sets {key} twice", "keep one")
