"""The claim: an experiment's one eval of a checkpoint on its sealed exams, and the ticket that pays for it."""

from collections.abc import Iterator

import attrs

from monte_core.api import EvalRequest, Host, Json, LaunchRequest, Refusal
from monte_core.evaluation.collector import Collector
from monte_core.evaluation.rivals import Lineup
from monte_core.evaluation.setup import EvalSetup
from monte_core.evidence import gates, naming
from monte_core.evidence.conclusions import MERGED_FOR_THE_CLAIM, score_again
from monte_core.evidence.history import Checkpoint, History
from monte_core.evidence.records import BASE, RIVAL, TARGET, EvalPlan, PlannedClaim, PlannedExam, Ticket
from monte_core.hosting.converted import push_converted
from monte_core.ledger.encoding import now
from monte_core.results.open_experiment import OpenExperiment
from monte_core.vault.claims import write_ticket


def is_claim(history: History, request: LaunchRequest) -> bool:
    """Say whether a request is the claim: by `--claim`, or by naming both a checkpoint and a sealed exam."""
    if not isinstance(request, EvalRequest):
        return False
    return (names_sealed(history, request) and bool(request.checkpoint or request.step)) or request.claim


def names_sealed(history: History, request: EvalRequest) -> bool:
    return any(naming.find_exam(history.experiment, name).role == "sealed" for name in request.exams)


def plan_claim(
    opened: OpenExperiment, setup: EvalSetup, lineup: Lineup, named: Checkpoint | None, *, restart: bool
) -> tuple[Checkpoint, list[PlannedExam], PlannedClaim]:
    """Return the selected checkpoint, who answers each sealed exam, and which attempt this is."""
    history, experiment, name, ledger = opened.history, opened.experiment, opened.name, opened.context.ledger
    require_sole_claimant(opened, restart=restart)
    attempt = gates.claim_attempt(
        history, setup.cohort, here=_has_ticket(opened), restart=restart, serving=setup.serving
    )
    selected = gates.claimable(opened.scoreboard, setup.cohort)
    if named and named.name != selected.name:
        cause = f"dev selects {selected.name}, so {named.name} may not be scored on a sealed exam"
        raise Refusal("E_REFUSAL", cause, f"monte eval {name} --claim")

    rivals = [rival.subject for rival in lineup.rivals]
    planned = []
    for exam in experiment.with_role("sealed"):
        baseline = history.first(setup.cohort, None, exam.name)
        scored = {one: first for one in rivals if (first := history.first(setup.cohort, None, exam.name, one))}
        unscored = [subject.removeprefix(RIVAL) for subject in rivals if subject not in scored]
        if baseline and unscored and not history.tickets:
            cause = f"the rival {unscored[0]} has not been scored in this cohort"
            raise Refusal("E_NO_BASELINE", cause, f"monte eval {name}")
        if baseline and attempt == 1:
            for side in (baseline, *scored.values()):
                opened.reader.require(side)
        if baseline and opened.reader.find(baseline) and (attempt == 1 or not unscored):
            together = not exam.grader.info.deterministic and setup.environments[exam.name].regradable
            others = (BASE, *scored) if together else ()
            planned.append(PlannedExam.of(exam, TARGET, *others, baseline=baseline.run.id))
        elif attempt > 1:
            planned.append(PlannedExam.of(exam, TARGET, BASE, *rivals))
        else:
            cause = f"{name} has no baseline on {exam.name} in this cohort"
            raise Refusal("E_NO_BASELINE", cause, f"monte eval {name}")
    reuse = attrs.asdict(ledger.sealed_reuse(experiment.id))
    return selected, planned, PlannedClaim(attempt=attempt, needs_answers=bool(rivals), **reuse)


def claim_warnings(opened: OpenExperiment, cohort: Json, checkpoint: str) -> Iterator[str]:
    """Say what to weigh before the claim is spent."""
    scoreboard, history = opened.scoreboard, opened.history
    if (general := scoreboard.general(cohort, checkpoint)) and general.warning:
        yield general.warning
    if history.was_scored_unmerged(cohort, checkpoint):
        yield MERGED_FOR_THE_CLAIM
    yield from scoreboard.drift(cohort)
    if again := scoreboard.to_score_again(cohort):
        yield score_again(again)
    if not history.tickets:
        yield from scoreboard.unanswered_on_dev(cohort)


def _has_ticket(opened: OpenExperiment) -> bool:
    """Say whether the newest ticket was taken in this data root, which so has all the answers given under it."""
    history = opened.history
    run = history.by_id.get(history.tickets[-1].run) if history.tickets else None
    return run is not None and opened.context.ledger.owns(run)


def require_sole_claimant(opened: OpenExperiment, *, restart: bool) -> None:
    """Refuse a claim on records in conflict, or one that the original of a copied data root could make as well."""
    gates.require_no_conflict(opened.name, opened.history.conflicts)
    context, identity = opened.context, opened.context.ledger.identity
    if opened.experiment.id not in identity.inherited:
        return
    cause = f"this data root is a copy of {identity.originals[0].place}"
    fix = "claim there; if that one is gone for good, monte adopt"
    if context.vault.is_inside_the_root:
        raise Refusal("E_REFUSAL", f"{cause}, Vault and all, so that each could spend the one claim", fix)
    holders = {one for original in identity.originals for one in original.ids}
    if not restart and any(ticket.machine in holders for ticket in opened.history.tickets[-1:]):
        raise Refusal("E_REFUSAL", f"{cause}, which holds the claim's ticket for {opened.name}", fix)


async def collect_claim(collector: Collector, opened: OpenExperiment, plan: EvalPlan, run_id: str, host: Host) -> None:
    """Collect the claim's answers: the ticket before any sealed task.

    The server and the graders start first, so that a failure to start spends nothing. A claim that resumes holds its
    ticket already, as `gates.claim_attempt` has checked.
    """
    assert plan.claim and plan.checkpoint
    context, history = opened.context, opened.history
    async with collector.start_next() as started:
        if plan.claim.attempt > len(history.tickets):
            # A restart in a copy of the data root may find every answer there, and serve nothing.
            earlier = (ticket.converted for ticket in history.tickets if ticket.cohort == plan.cohort)
            if files := collector.converted or next(earlier, {}):
                # Another machine may not make the same bytes again, and this one may be a box that ends.
                push_converted(context, opened.experiment, plan.weights, files)
            ticket = Ticket(
                experiment_id=opened.experiment.id,
                attempt=plan.claim.attempt,
                time=now(),
                machine=context.ledger.machine,
                run=run_id,
                checkpoint=plan.checkpoint,
                weights=plan.weights,
                cohort=plan.cohort,
                serving=plan.serving,
                supporting_runs=tuple(run.id for run in history.runs if run.admissible),
                converted=files,
            )
            write_ticket(context.vault, ticket, plan.experiment)
            host.say(f"the one claim of {plan.experiment} is now spent, on step {plan.step}")
        await collector.ask(started)
    await collector.collect()
