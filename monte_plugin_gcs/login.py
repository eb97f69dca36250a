"""The Google login that a box is given: the file of application default credentials."""

import json
import os
from pathlib import Path

from monte_core.api import Login

_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_FIX = f"export {_VARIABLE}=KEY.json, with a service account's key"
_PERSONAL = "a person's login stops with their session, whose length the organisation sets and the file does not say"
_PROBLEMS = {
    "authorized_user": _PERSONAL,
    "external_account_authorized_user": _PERSONAL,
    "external_account": "its login depends on something outside its file, which the box may lack",
}


def is_emulated() -> bool:
    return os.environ.get("STORAGE_EMULATOR_HOST", "") not in ("", "default")


def find_login() -> Login:
    if is_emulated():
        return Login()
    gcloud = Path(os.environ.get("CLOUDSDK_CONFIG") or Path.home() / ".config/gcloud")
    file = Path(os.environ.get(_VARIABLE) or gcloud / "application_default_credentials.json")
    if not file.is_file():
        return Login(problem="this machine's login is in no file, so the box needs one of its own", fix=_FIX)
    found = json.loads(file.read_bytes())
    # An impersonated account lasts as long as the login behind it.
    kind = found.get("source_credentials", found)["type"]
    return Login(variables={_VARIABLE: str(file)}, problem=_PROBLEMS.get(kind), fix=_FIX)
