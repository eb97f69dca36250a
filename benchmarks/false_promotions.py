"""How often monte promotes a model that is no better, beside picking the best of ten checkpoints on test.

Each loop has ten checkpoints that equal the base model: every task has one pass probability, from Beta(1/3, 1/3),
which makes two rollouts disagree on a fifth of tasks. The records go through monte's own selection and claim gates.
In a second case the checkpoints do beat the base model, and equal one of the fair rivals, under `--must-beat fair`.
In a third, `--metric` decides, on twelve labels of which six have three tasks each.
In a fourth, a sweep of 27 such trials, halved by monte's own rule, takes the loop's place.
"""

import functools
import math
import random

import attrs

from measuring import verdict
from monte_core.api import GraderInfo, GraderPin, Refusal
from monte_core.catalog.rivals import FAIR, Built, new_rivals
from monte_core.evidence import gates, halving
from monte_core.evidence import records as r
from monte_core.evidence.history import History, Run
from monte_core.evidence.label_metrics import Labelled, Resampler
from monte_core.evidence.scoreboard import Scoreboard
from monte_core.evidence.statistics import TaskScore, paired

LOOPS, METRIC_LOOPS, CYCLES = 4000, 2000, 10
TRIALS, SWEEP_CYCLES = 27, 9
COHORT, SERVING = {"serving": "simulated"}, r.PluginSpec(name="simulated")
FILE = r.File(hash="", size=0)
SCORES = (TaskScore(0.0), TaskScore(1.0))
FIT = r.Fit(
    plugin="",
    title="",
    uses_model=False,
    needs_choices=False,
    source="",
    source_fingerprint="",
    rows=1,
    usable_rows=1,
    overlapping_rows=0,
    files={},
)
SKILL = {"base": 0.2, "commonest": 0.3, "classifier": 1}
"""In the second case, each one's pass probability as a share of the checkpoints'."""
SIZES = {f"rare {n}": 3 for n in range(6)} | {f"common {n}": 30 for n in range(6)}
TRUTH = [label for label, size in SIZES.items() for _ in range(size)]


class Simulation:
    def __init__(self, tasks: int, chance: random.Random, *, fair: bool = False) -> None:
        self.chance, self.skill = chance, SKILL if fair else {}
        self.passing = {exam: [chance.betavariate(1 / 3, 1 / 3) for _ in range(tasks)] for exam in ("dev", "test")}
        self.runs: list[Run] = []
        self.place: r.InLoop | None = None
        self.scores: dict[tuple[str, str, str], dict[str, TaskScore]] = {}
        grader = GraderPin(name="exact", info=GraderInfo())
        exams = tuple(
            r.Exam(name=name, role=role, fingerprint="", tasks=tasks, clusters=tasks, grader=grader, sampling={})
            for name, role in (("dev", "visible"), ("test", "sealed"))
        )
        model = r.ModelPin(source="base")
        self.experiment = r.Experiment(
            id="", name="x", generation=1, created="", model=model, exams=exams, sampling={}, repeats=1, seed=0
        )
        if fair:
            built = Built([(r.Rival(name=name, fit=FIT), None) for name in SKILL if name != "base"])
            self.experiment = self.experiment.joined_by([new_rivals((), built, [FAIR])])
        self.paired = functools.cache(
            lambda *sides: paired(
                *(self.scores[side] for side in sides), metric=self.experiment.exam(sides[0][1]).metric
            )
        )

    def rollouts(self, exam: str, skill: float = 1) -> dict[str, TaskScore]:
        return {str(task): SCORES[self.chance.random() < skill * p] for task, p in enumerate(self.passing[exam])}

    def record(self, kind: type, results: tuple[r.Result, ...] = (), **fields: object) -> str:
        run = f"{len(self.runs):026}"
        plan = kind(experiment="x", experiment_hash="", model="base", seed=0, **fields)
        started = r.Started(id=run, config_hash="", time="", machine="here", pid=0, loop=self.place)
        outcome = r.Outcome(id=run, config_hash="", status="succeeded", time="", results=results)
        self.runs.append(Run(plan=plan, started=started, outcome=outcome, status="succeeded"))
        return run

    def evaluate(self, checkpoint: str | None, *exams: str, claim: r.PlannedClaim | None = None) -> str:
        unread = {"path": "", "file": FILE, "tasks": 0, "truncated": 0, "failed": 0, "score": 0, "low": 0, "high": 0}
        skills = {r.TARGET: 1 if checkpoint else self.skill.get("base", 1)}
        skills |= {} if checkpoint else {rival.subject: self.skill[rival.name] for rival in self.experiment.rivals}
        results = tuple(r.Result(exam=exam, subject=one, answers="", **unread) for exam in exams for one in skills)
        planned = tuple(
            r.PlannedExam(name=exam, role=self.experiment.exam(exam).role, tasks=0, sampling={}) for exam in exams
        )
        setup = {"weights": "", "repeats": 1, "serving": SERVING, "cohort": COHORT, "concurrency": 1}
        run = self.record(r.EvalPlan, results, step=0, checkpoint=checkpoint, exams=planned, claim=claim, **setup)
        self.scores |= {(run, exam, one): self.rollouts(exam, skills[one]) for exam in exams for one in skills}
        return run

    def scoreboard(self) -> Scoreboard:
        def compare(*sides):
            return self.paired(*((side.run.id, side.result.exam, side.result.subject) for side in sides))

        return Scoreboard(History(experiment=self.experiment, experiment_hash="", runs=tuple(self.runs)), compare)

    def cycle(self, step: int, parent: str | None) -> str:
        recipe = {"algorithm": "sft", "trainer": "", "settings": {}, "source": "", "source_fingerprint": "", "rows": 1}
        run = self.record(r.TrainPlan, step=step, start_step=step - 1, parent=parent, launcher=SERVING, **recipe)
        self.evaluate(f"{run}/{step}", "dev")
        return f"{run}/{step}"

    def train(self) -> None:
        parent = None
        for step in range(1, CYCLES + 1):
            parent = self.cycle(step, parent)

    def run(self) -> tuple[bool, bool]:
        """Whether monte promotes, and whether a careless method would."""
        baseline = self.evaluate(None, "dev", "test")
        self.train()
        scoreboard = self.scoreboard()
        attempt = gates.claim_attempt(scoreboard.history, COHORT, here=True, restart=False)
        claim = r.PlannedClaim(attempt=attempt, other_claims=0, visible_uses=0)
        self.evaluate(gates.claimable(scoreboard, COHORT).name, "test", claim=claim)
        fished = self.careless(self.scores[baseline, "test", r.TARGET])
        try:
            gates.promotable(self.scoreboard())
        except Refusal:
            return False, fished
        return True, fished

    def careless(self, baseline: dict[str, TaskScore]) -> bool:
        """Whether the best of the checkpoints on test looks better than the base model."""
        return max((paired(baseline, self.rollouts("test")) for _ in range(CYCLES)), key=lambda one: one.value).improved


class RareLabels(Simulation):
    """With `trading`, the checkpoints gain on the rare labels just the recall that they lose on the common ones."""

    def __init__(self, metric: str, chance: random.Random, *, trading: bool) -> None:
        super().__init__(len(TRUTH), chance)
        # Resampling is slow, and how dev picks among equal checkpoints cannot move the claim.
        exams = (self.experiment.dev, attrs.evolve(self.experiment.test, metric=metric))
        self.experiment, self.trading = attrs.evolve(self.experiment, exams=exams), trading
        self.skill = {"base": 0}

    def rollouts(self, exam: str, skill: float = 1) -> dict[str, TaskScore]:
        scores = {}
        for task, (label, passing) in enumerate(zip(TRUTH, self.passing[exam], strict=True)):
            if self.trading:
                passing = 0.8 if label.startswith("rare") == bool(skill) else 0.4
            right = self.chance.random() < passing
            named = label if right else self.chance.choice([other for other in (*SIZES, None) if other != label])
            scores[str(task)] = TaskScore(float(right), labelled=Labelled(label, (named,)))
        return scores

    def careless(self, baseline: dict[str, TaskScore]) -> bool:
        """Whether the bootstrap alone calls a checkpoint better."""
        sides = ([score.labelled for score in side.values()] for side in (baseline, self.rollouts("test")))
        return Resampler(self.experiment.test.metric, range(len(TRUTH)), *sides).interval()[0] > 0


class Sweep(Simulation):
    def train(self) -> None:
        asked = r.InSweep(
            trial=0, grid={"lr": list(range(TRIALS))}, draws=None, seed=0, settings={}, epochs=None, parallel=1
        )
        settings = halving.trial_settings(asked.grid, None, 0)
        while due := halving.standings(self.scoreboard(), self.runs, settings, SWEEP_CYCLES).due:
            for trial in due:
                step, mark = len(trial.checkpoints) + 1, attrs.evolve(asked, trial=trial.number)
                self.place = r.InLoop(key="", cycles=SWEEP_CYCLES, cycle=step, source="", sweep=mark)
                self.cycle(step, trial.checkpoints[-1].name if trial.checkpoints else None)
        self.place = None

    def careless(self, baseline: dict[str, TaskScore]) -> bool:
        """Whether the selected checkpoint's dev delta, taken as the result, looks like a gain."""
        scoreboard = self.scoreboard()
        selected = scoreboard.selection(COHORT)
        return next(one.delta.improved for one in scoreboard.candidates(COHORT) if one.checkpoint == selected)


def rates(loops) -> list[float]:
    return [sum(column) / len(column) for column in zip(*(loop.run() for loop in loops), strict=True)]


def highest_rate(loops: int) -> float:
    return 0.025 + 1.96 * math.sqrt(0.025 * 0.975 / loops)


def by_mean_reward() -> None:
    limit = highest_rate(LOOPS)
    for tasks in (50, 200):
        chance = random.Random(tasks)
        promoted, fished = rates(Simulation(tasks, chance) for _ in range(LOOPS))
        print(
            f"{LOOPS} loops, {tasks} tasks an exam: monte promotes {promoted:.1%} "
            f"(at most {limit:.1%}: {verdict(promoted <= limit)}); the best of ten on test, {fished:.1%}"
        )
        loops = [Simulation(tasks, chance, fair=True) for _ in range(LOOPS)]
        promoted = sum(loop.run()[0] for loop in loops) / LOOPS
        improved = sum(loop.scoreboard().claim_delta.improved for loop in loops) / LOOPS
        print(
            f"  as good as a fair rival: {improved:.1%} beat the base model, and monte promotes {promoted:.1%} "
            f"(at most {limit:.1%}: {verdict(promoted <= limit)})"
        )


def by_metric() -> None:
    limit = highest_rate(METRIC_LOOPS)
    for metric, trading in (("macro_f1", False), ("balanced_accuracy", False), ("balanced_accuracy", True)):
        chance = random.Random(3)
        promoted, alone = rates(RareLabels(metric, chance, trading=trading) for _ in range(METRIC_LOOPS))
        print(
            f"{metric}, labels of three tasks{', equal by a trade between labels' * trading}: monte promotes "
            f"{promoted:.1%} (at most {limit:.1%}: {verdict(promoted <= limit)}); the bootstrap alone, {alone:.1%}"
        )


def by_sweep() -> None:
    limit = highest_rate(LOOPS)
    for tasks in (50, 200):
        chance = random.Random(tasks)
        promoted, on_dev = rates(Sweep(tasks, chance) for _ in range(LOOPS))
        print(
            f"{LOOPS} sweeps of {TRIALS} trials, {tasks} tasks an exam: monte promotes {promoted:.1%} "
            f"(at most {limit:.1%}: {verdict(promoted <= limit)}); the winner looks better on dev, {on_dev:.1%}"
        )


if __name__ == "__main__":
    by_mean_reward()
    by_metric()
    by_sweep()
