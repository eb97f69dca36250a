"""Settings come from flags, then `MONTE_*` variables, then `<root>/config.toml`."""

import os
from pathlib import Path

import attrs
from attrs.validators import gt, optional

from monte_core import api
from monte_core.api import Json, Refusal, user_path


@attrs.frozen(kw_only=True)
class Settings:
    vault: str | None = None
    serving: str | None = None
    trainer: str | None = None
    track: tuple[str, ...] = ()
    request_timeout: float | None = attrs.field(default=None, validator=optional(gt(0)))
    grade_timeout: float | None = attrs.field(default=None, validator=optional(gt(0)))
    save_seconds: float = attrs.field(default=60, validator=gt(0))
    min_free_gb: float = 0.25
    disable_plugins: tuple[str, ...] = ()


def data_root(given: str | os.PathLike[str] | None = None) -> Path:
    return user_path(given or os.environ.get("MONTE_LOCAL") or "~/monte-data").resolve()


def stored_settings(root: Path) -> Json:
    path = root / "config.toml"
    if not path.exists():
        return {}
    import tomllib

    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise Refusal("E_REFUSAL", f"{path} is not valid TOML: {error}", "correct or delete the file") from error


def environment_settings() -> dict[str, str]:
    return {name: value for name in attrs.fields_dict(Settings) if (value := os.environ.get(f"MONTE_{name.upper()}"))}


def load_settings(root: Path) -> Settings:
    values = {**stored_settings(root), **environment_settings()}
    return check_settings(values) if values else Settings()


def check_settings(values: Json) -> Settings:
    refuse_credentials(values)
    return api.structure_options(Settings, values, "monte's configuration")


def secret_values() -> dict[str, str]:
    """Return the environment's secrets by name, apart from short values and paths, which match innocent text."""
    public = api.public_environment()
    return {
        name: value for name, value in os.environ.items() if name not in public and len(value) >= 12 and value[0] != "/"
    }


def refuse_credentials(value: object) -> None:
    """Refuse a value that holds a secret, since whatever a user types may be recorded."""
    from monte_core.api._processes import URL_WITH_PASSWORD

    text = str(value)
    if URL_WITH_PASSWORD.search(text):
        cause = "a URL holds a password, which would be recorded"
        raise Refusal("E_REFUSAL", cause, "put it in an environment variable")
    for name, secret in secret_values().items():
        if secret in text:
            cause = f"an option holds the value of {name}, which would be recorded"
            raise Refusal("E_REFUSAL", cause, "let the program read it from the environment")
