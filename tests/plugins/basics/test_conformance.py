"""The basic plugins pass the suites that a stranger's must."""

import shlex
import sys

import pytest

from monte_core import testing
from support.lab import questions, write_rows
from support.tools import CHECKOUT, program

GRADED = {
    "exact": ("Paris", " paris ", "Paris, France"),
    "contains": ("Paris", "Paris, France", "Lyon"),
    "label": ("refund", "This is a refund.", "refunded"),
    "labels": ("refund, delivery", "Delivery and refund.", "refund"),
    "tool": ('{"name": "f", "arguments": {"a": 1}}', '<tool_call>{"name":"f","arguments":{"a":1.0}}</tool_call>', "f"),
    "choice": ("B", "The answer is B.", "C"),
    "number": ("1/2", "It is 0.5", "2"),
    "json": ('{"a": 1}', '{"a":1.0}', '{"a": 2}'),
}


class TestGraders(testing.GraderSuite):
    @pytest.fixture(params=GRADED)
    def cases(self, request):
        self.name = request.param
        answer, right, wrong = GRADED[self.name]
        row = {"prompt": "Which?", "answer": answer}
        return [(row, right, 1), (row, wrong, 0)]

    @pytest.fixture
    def options(self):
        return {"labels": ["refund", "delivery"]} if self.name.startswith("label") else {}


class TestPlain(testing.FormatSuite):
    name = "plain"

    @pytest.fixture
    def source(self, tmp_path):
        return write_rows(tmp_path / "dev.jsonl", questions("dev", 3))


class TestProcess(testing.LauncherSuite):
    name = "process"


class SmallModel:
    @pytest.fixture
    def model(self, tmp_path):
        (tmp_path / "model").mkdir()
        (tmp_path / "model/skill.txt").write_text("2")
        return tmp_path / "model"


class TestMockServing(SmallModel, testing.ServingSuite):
    name = "mock"


class TestMockTrainer(SmallModel, testing.TrainerSuite):
    name = "mock"


def own_stack(folder, role, arguments):
    (folder / "orders.json").write_text("{}")
    words = [sys.executable, "-S", str(CHECKOUT / "tests/support/own_stack.py"), role, str(folder / "orders.json")]
    return {"command": f"{shlex.join(words)} {arguments}"}


class TestCommandServing(SmallModel, testing.ServingSuite):
    name = "command"

    @pytest.fixture
    def options(self, tmp_path):
        return own_stack(tmp_path, "serve", "{model} {port}")


class TestCommandTrainer(SmallModel, testing.TrainerSuite):
    name = "command"

    @pytest.fixture
    def options(self, tmp_path):
        return own_stack(tmp_path, "train", "{job}")


class TestSsh(testing.BoxProviderSuite):
    name = "ssh"

    @pytest.fixture
    def options(self, tmp_path):
        program("ssh")
        (tmp_path / "config").write_text(f"Host gpu\nHostName 127.0.0.1\nUserKnownHostsFile {tmp_path}/known\n")
        return {"host": "gpu", "config": str(tmp_path / "config")}
