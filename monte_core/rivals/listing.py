"""`rival list` and `rival export`."""

import shutil

from monte_core import views
from monte_core.api import Refusal, nearest, user_path
from monte_core.catalog.sources import frozen_tasks
from monte_core.ledger.files import files_under, place_folder, require_free, scratch_folder
from monte_core.results.open_experiment import OpenExperiment
from monte_core.results.summaries import rival_view
from monte_core.tables.prompts import SYSTEM_FILE, shared_system
from monte_core.vault.rivals import ensure_fitted


def list_rivals(opened: OpenExperiment) -> list[views.ListedRival]:
    """Describe each rival, with its dev score in the cohort that `status` shows."""
    history, experiment = opened.history, opened.experiment
    cohort = history.shown.cohort if history.shown else None
    scores = {rival.name: score for rival, score in opened.scoreboard.dev_scores(cohort)} if cohort else {}
    left_out = {name: why for _, plan in history.evals if plan.cohort == cohort for name, why in plan.left_out.items()}
    return [
        {
            **rival_view(rival),
            "must_beat": rival.name in experiment.must_beat,
            "dev_score": scores.get(rival.name),
            "left_out": None if rival.name in scores else left_out.get(rival.name),
        }
        for rival in experiment.rivals
    ]


def export_rival(opened: OpenExperiment, name: str, dest: str) -> views.ExportedRival:
    """Copy a fair rival's frozen files, which are the ones that were scored, into a new folder."""
    context, experiment = opened.context, opened.experiment
    rivals = {rival.name: rival for rival in experiment.rivals}
    if name not in rivals:
        why = f": {experiment.left_out[name]}" if name in experiment.left_out else ""
        fix = nearest(name, rivals) if rivals else f"monte rival add {opened.name} --fair DATASET"
        raise Refusal("E_NOT_FOUND", f"{opened.name} has no rival {name!r}{why}", fix)
    if not (fit := rivals[name].fit):
        cause = f"{name} is a rival of your own, so monte holds nothing of it to save"
        raise Refusal("E_REFUSAL", cause, f"monte rival list {opened.name}")
    if "://" in dest:
        raise Refusal("E_REFUSAL", "a rival is saved to a folder, not to a URL", f"give --dest {opened.name}-{name}")
    require_free(target := user_path(dest).resolve(), instead=f"{opened.name}-{name}")
    source = ensure_fitted(context.vault, experiment, rivals[name])
    with scratch_folder(target) as folder:
        shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        system = shared_system(frozen_tasks(context, opened.exams[experiment.dev.name])) if fit.uses_model else None
        if system and SYSTEM_FILE not in fit.files:
            (folder / SYSTEM_FILE).write_text(system, encoding="utf-8")
        files = sorted(files_under(folder))
        place_folder(folder, target)
    return {"experiment": opened.name, "name": name, "path": str(target), "files": files}
