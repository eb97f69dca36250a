"""2,000 Gym tasks through `monte eval` and through `gym eval run`, start-up included, on an instant scripted model.

`mcqa` takes monte's one-turn route. The counter example makes one tool call a task, through Gym's agent.
It needs `make tools`. An argument sets the number of tasks.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from monte_core.testing import Monte
from support.gym import gym_eval_run, init, link_stack, row, stored, write_benchmark

CONCURRENCY = 64
TOOLS = [{"type": "function", "name": "increment_counter", "parameters": {"type": "object"}, "strict": False}]


def question(number):
    return row(f"t{number}", ["\\boxed{A}"], options=[{"A": "1"}, {"B": "2"}], expected_answer="AAAB"[number % 4])


def counting(number):
    script = [{"call": "increment_counter", "with": {"count": number % 2}}, "done"]
    return row(f"t{number}", script, tools=TOOLS, initial_count=0, expected_count=1)


def compare(server, rows):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        root, monte = Path(folder, "monte-gym"), Monte(Path(folder, "root"))
        link_stack(monte.root)
        write_benchmark(root, "exam", server, rows)
        started = time.perf_counter()
        monte.ok("env", "add", "--eval", "exam", "--as", "exam")
        adding = time.perf_counter() - started
        init(monte, "--visible", "exam")

        started = time.perf_counter()
        process = monte.start("eval", "e", "--yes", "--concurrency", CONCURRENCY)
        _, stderr = process.communicate()
        assert process.returncode == 0, stderr
        ours = time.perf_counter() - started

        started = time.perf_counter()
        rollouts = gym_eval_run(root, ["exam"], concurrency=CONCURRENCY)
        theirs = time.perf_counter() - started

        rewards = {record["id"]: record["reward"] for record in stored(monte, "exam")}
        assert rewards == {name: rollout["reward"] for name, rollout in rollouts.items()}
    print(
        f"{server}, {len(rewards)} equal rewards: monte {ours:.1f} s, gym eval run {theirs:.1f} s, "
        f"ratio {ours / theirs:.2f} ({(ours + adding) / theirs:.2f} with the one `env add`, {adding:.1f} s)"
    )


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 2000
    compare("mcqa", list(map(question, range(count))))
    compare("example_session_state_mgmt", list(map(counting, range(count))))
