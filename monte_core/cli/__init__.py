"""The command line: parse, call the workspace, render."""


def run(argv: list[str]) -> int:
    raise NotImplementedError


def main() -> None:
    raise NotImplementedError
