"""The process's edge: every way a command can end becomes one line and an exit code."""

import errno
import json
import os
import sys

import typer
from typer._click.exceptions import NoArgsIsHelpError

from monte_core.api import GateNotMet, Json, Refusal
from monte_core.cli._app import app
from monte_core.cli._failed import FailedResult
from monte_core.cli._streams import prepare_streams
from monte_core.cli._text import echo, with_short_ids
from monte_core.launch.signals import repeating_lost_interrupts


def run_and_exit() -> None:
    prepare_streams()
    try:
        with repeating_lost_interrupts():
            code = run_command(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 1
    sys.exit(code)


def run_command(argv: list[str]) -> int:
    try:
        code = typer.main.get_command(app).main(argv, prog_name="monte", standalone_mode=False, obj=tuple(argv))
    except GateNotMet as gate:
        return _fail(argv, gate.as_json(), gate.comparison)
    except FailedResult as failed:
        return _fail(argv, failed.refusal.as_json(), failed.result)
    except Refusal as refusal:
        return _fail(argv, refusal.as_json())
    except NoArgsIsHelpError as error:
        echo(error.message, sys.stderr)
        return 2
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        fix = f"{context.command_path if context else 'monte'} --help"
        return _fail(argv, {"code": "usage", "exit": 2, "cause": " ".join(error.format_message().split()), "fix": fix})
    except (typer.Abort, KeyboardInterrupt):
        code = 130
    except BrokenPipeError:
        raise
    except OSError as error:
        return _fail(argv, _from_os(error).as_json())
    except Exception as error:
        if os.environ.get("MONTE_DEBUG") == "1":
            raise
        cause = f"unexpected {type(error).__name__}: {error}"
        return _fail(argv, Refusal("E_REFUSAL", cause, "run it again with MONTE_DEBUG=1, and report that").as_json())
    if code == 130:
        return _fail(argv, {"code": "aborted", "exit": 1, "cause": "interrupted", "fix": "run it again to go on"})
    return code if isinstance(code, int) else 0


def _from_os(error: OSError) -> Refusal:
    cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Refusal("E_PREFLIGHT", cause, "free some space and run it again")
    fix = "check the path and its permissions"
    return Refusal("E_NOT_FOUND" if error.errno == errno.ENOENT else "E_REFUSAL", cause, fix)


def _fail(argv: list[str], error: Json, result: Json | None = None) -> int:
    echo(f"{error['code']}: {error['cause']} ({with_short_ids(error['fix'])})", sys.stderr)
    if "--json" in argv:
        print(json.dumps({**(result or {}), "error": error}))
    return int(error["exit"])
