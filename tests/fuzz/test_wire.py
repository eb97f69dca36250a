"""Messages between the laptop and a box, as each end takes them."""

import contextlib
import io
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from monte_core.api import Console, Refusal
from monte_core.boxes.connection import Connection
from monte_core.context import Context
from monte_core.remote import wire
from monte_core.remote.link import Link
from monte_core.remote.protocol import Requests
from support.fuzzing import edited, fuzz, reshaped

EVENTS = [{"say": "a"}, {"warn": "b"}, {"bar": 0, "open": ["eval", 4, "tasks"]}, {"bar": 0, "done": 2}, {"bar": 0}]
OUTCOMES = [{"result": "m"}, {"stopped": True}, {"error": {"code": "E_BOX", "exit": 15, "cause": "c", "fix": "f"}}]
KEYS = ["version", "event", "outcome", "result", "error", "stopped", "say", "bar", "open", "done"]


def frame(content):
    return b"\0monte " + json.dumps(content).encode() + b"\n"


def stream(chance):
    """A login's greeting, some events, and a reply with a file."""
    frames = [[{"version": 1, "event": event}, []] for event in chance.sample(EVENTS, 2)]
    frames.append([{"version": 1, "outcome": chance.choice([OUTCOMES[0], *OUTCOMES])}, [3]])
    if chance.random() < 0.6:
        frames = reshaped(chance, frames, KEYS)
    sent = b"Welcome\n" + b"".join(map(frame, frames)) + b"abc"
    return edited(chance, sent, ["\0monte ", "\n", "-"]) if chance.random() < 0.4 else sent


class Strict(Console):
    def say(self, text):
        assert isinstance(text, str)

    warn = say

    def progress(self, what, total, unit):
        return contextlib.nullcontext(lambda done: total - done)


class Pipe(io.RawIOBase):
    channel = SimpleNamespace(status_event=SimpleNamespace(wait=lambda _: True), exit_status=0)

    def __init__(self, sent):
        self.readinto = io.BytesIO(sent).readinto

    def readable(self):
        return True

    def write(self, data):
        return len(data)


@pytest.fixture
def answer_in(monte, tmp_path):
    """Make a request of a box that sends these bytes."""
    context = Context(monte.root, Strict())
    box = SimpleNamespace(name="gpu", home=tmp_path, setup=SimpleNamespace(pass_env=()))

    def ask(sent):
        with Link(context, box) as link:
            link.connection = SimpleNamespace(name="gpu", code="E_REMOTE")
            link.connection.network = lambda: Connection.network(link.connection)
            link.start_agent = lambda: io.BufferedReader(Pipe(sent))
            return link.call(Requests.machine)

    return ask


def test_a_stream_gives_messages_until_it_ends_or_is_garbled(tmp_path):
    def takes(sent):
        source, count = io.BytesIO(sent), 0
        with wire.spool_in(tmp_path) as spool, contextlib.suppress(EOFError, wire.BadMessage):
            while True:
                assert isinstance(wire.receive(source, spool)[0], dict)
                count += 1
        return count == 3

    fuzz(stream, takes, inputs=500, share=0.3)


def test_the_laptop_gets_an_answer_or_refuses(answer_in):
    def takes(sent):
        try:
            answer_in(sent)
        except KeyboardInterrupt:
            assert b'"stopped"' in sent
        except Refusal as refusal:
            assert refusal.as_json()["exit"] >= 3
            return False
        return True

    fuzz(stream, takes, inputs=500, share=0.1)


@pytest.mark.parametrize(
    "sent",
    [
        b'\0monte [{"outcome": {"resWelcome\n',
        b"\0monte " + b"[" * 5000 + b"\n",
        b"\0monte \xff\n",
        frame(7),
        frame([[], []]),
        frame([{}, [-1]]) + b"abc",
        frame([{}, [1.5]]) + b"abc",
        frame([{"outcome": {}}, []]),
        frame([{"outcome": {"error": {"code": "E_OTHER", "cause": "c", "fix": "f"}}}, []]),
        frame([{"event": {"bar": [], "done": 1}}, []]),
        frame([{"event": {"bar": 0, "open": ["eval"]}}, []]),
    ],
    ids=lambda sent: ascii(sent[7:40]),
)
def test_a_garbled_message_is_refused_as_one(answer_in, sent):
    with pytest.raises(Refusal, match="E_REMOTE: box gpu sent what monte cannot read"):
        answer_in(sent + frame([{"outcome": {"result": "m"}}, []]))


def test_the_agent_ends_on_a_garbled_request_with_one_line(monte, tmp_path):
    handshake = {"version": 1, "name": "gpu", "env": {}, "files": {}, "path": [], "carried": True}
    sent = frame([handshake, []]) + frame([{"request": "machine"}, []])
    agent = subprocess.run([sys.executable, "-m", "monte_core.remote.agent", tmp_path], input=sent, capture_output=True)
    assert agent.returncode == 1
    assert agent.stderr == b"the laptop sent what monte cannot read: a request has the wrong shape\n"
