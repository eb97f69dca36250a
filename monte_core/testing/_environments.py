"""The conformance suites for `monte_graders` and `monte_environment_formats`."""

import contextlib
from pathlib import Path

import pytest

from monte_core.api import Answer, Chat, Environment, Host, Json, Rollout, Task
from monte_core.api._options import as_flags
from monte_core.catalog.sources import frozen_tasks, intact, resolve
from monte_core.context import Context
from monte_core.evaluation.policy import FrozenPolicy
from monte_core.evidence.chat_rules import ChatRules
from monte_core.hosting.concurrency import run_async
from monte_core.hosting.grading import describe, grade_all, open_environment
from monte_core.testing._cli import Monte
from monte_core.testing._suite import PluginSuite, write_rows

Cases = list[tuple[Json, str, float]]
Added = tuple[Environment, list[Task]]

_AWKWARD_REPLIES = ["", " \n", "\0", "no idea " * 2000, "{[(\"'\\", "答案 🙂 İ", "%s {0} ${x} nan"]


class _EnvironmentSuite(PluginSuite):
    @pytest.fixture
    def _added(self, monte: Monte, _context: Context, _arguments: list[object]) -> Added:
        monte.ok("env", "add", *_arguments, "--as", "exam")
        manifest = intact(_context, resolve(_context, "exam"), "E_PREFLIGHT")
        return manifest.environment(_context.root), list(frozen_tasks(_context, manifest))

    def test_the_fingerprint_is_the_same_anywhere(self, monte: Monte, _arguments: list[object], tmp_path: Path) -> None:
        here = monte.json("env", "add", *_arguments, "--as", "one")
        there = Monte(tmp_path / "elsewhere").json("env", "add", *_arguments, "--as", "another")
        assert here["fingerprint"] == there["fingerprint"]


class GraderSuite(_EnvironmentSuite):
    """Checks a grader. Give it `name` and a fixture `cases`: a list of (row, reply, reward)."""

    @pytest.fixture
    def _arguments(self, cases: Cases, options: Json, tmp_path: Path) -> list[object]:
        rows = ({**row, "id": str(number)} for number, (row, _, _) in enumerate(cases))
        settings = as_flags("--grader-set", options)
        return ["--eval", write_rows(tmp_path / "cases.jsonl", rows), "--grader", self.name, *settings]

    def test_each_case_gets_its_reward_in_any_order(
        self, cases: Cases, _added: Added, _context: Context, _host: Host
    ) -> None:
        env, tasks = _added
        rewards = [reward for _, _, reward in cases]
        assert len(set(rewards)) > 1, "give cases with different rewards"
        answers = [(task, Answer(text=cases[int(task.id)][1])) for task in tasks]
        assert grade_all(_context, env, _host, answers + answers[::-1]) == pytest.approx(rewards + rewards[::-1])

    def test_any_reply_gets_a_reward(self, _added: Added, _context: Context, _host: Host) -> None:
        env, tasks = _added
        rewards = grade_all(_context, env, _host, [(tasks[0], Answer(text=text)) for text in _AWKWARD_REPLIES])
        assert [reward for reward in rewards if isinstance(reward, Exception)] == []


class FormatSuite(_EnvironmentSuite):
    """Checks an environment format. Give it `name` and a fixture `source`: what follows `env add --eval`."""

    @pytest.fixture
    def _arguments(self, source: object) -> list[object]:
        return ["--eval", source, "--format", self.name]

    def test_a_rollout_is_graded_and_changes_nothing(self, _added: Added, _context: Context, _host: Host) -> None:
        env, tasks = _added

        async def chat(request: Json) -> Json:
            return {"choices": [{"message": {"role": "assistant", "content": "Hello."}, "finish_reason": "stop"}]}

        rollout = run_async(_roll_out(_context, env, _host, tasks[0], chat))
        assert rollout.answer.text == "Hello."
        if describe(_context, env, _host).regradable:
            [again] = grade_all(_context, env, _host, [(tasks[0], rollout.answer)])
            assert isinstance(again, float)
            if rollout.grade and env.grader.info.deterministic:
                assert again == rollout.grade.reward
        intact(_context, resolve(_context, env.name), "E_PREFLIGHT")

    def test_a_failed_completion_is_not_a_wrong_answer(self, _added: Added, _context: Context, _host: Host) -> None:
        env, tasks = _added
        asked = []

        async def chat(request: Json) -> Json:
            asked.append(request)
            raise ConnectionError("the model is gone")

        with pytest.raises(Exception):  # noqa: B017 - any exception fails the task
            run_async(_roll_out(_context, env, _host, tasks[0], chat))
        assert asked


async def _roll_out(context: Context, env: Environment, host: Host, task: Task, chat: Chat) -> Rollout:
    async with contextlib.AsyncExitStack() as exits:
        policy = FrozenPolicy(chat, {}, exits, rules=ChatRules(), system=None, mock=False)
        async with open_environment(context, env, host, policy) as environment:
            return await environment.session.rollout(task, 0)
