"""The ticket is written after everything has started, and before any sealed task is asked."""

import contextlib

from monte_plugin_basics.mock import MockStack


def test_the_ticket_comes_between_the_servers_start_and_the_first_sealed_task(lab, monte, monkeypatch):
    lab.init("--rival", "other:model=a/b").loop()
    seen = []

    def tickets():
        return len(list(monte.root.glob("vault/claims/*/ticket-*.json")))

    @contextlib.asynccontextmanager
    async def serve(self, model, host, real=MockStack.serve):
        async with real(self, model, host) as chat:
            seen.append(("served", tickets()))
            yield lambda request: seen.append(("asked", tickets())) or chat(request)

    monkeypatch.setattr(MockStack, "serve", serve)
    lab.eval("--claim")
    assert seen == [("served", 0)] + [("asked", 1)] * 40
