"""What both trackers are told about a run."""

from monte_core.api import Json

_FIELDS = ("step", "model", "checkpoint", "parent", "algorithm", "trainer", "source", "label", "smoke", "mock")


def title(run: Json) -> str:
    return f"{run['kind']}@{run['step']}{' [mock]' if run['mock'] else ''}{' [not evidence]' if run['smoke'] else ''}"


def parameters(run: Json) -> Json:
    plan = run["plan"]
    own = {"monte_run": f"{run['experiment']}/{run['id']}", "config_hash": run["config_hash"]}
    own |= {key: plan[key] for key in _FIELDS if plan.get(key) is not None}
    return own | {
        f"{part}/{key}": value for part in ("settings", "cohort") for key, value in plan.get(part, {}).items()
    }
