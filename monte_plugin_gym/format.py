"""The `gym` environment format."""

import importlib.metadata
import re
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from monte_core.api import EnvInfo, Environment, Frozen, Host, Json, Policy, Session, Source
from monte_plugin_gym import freeze, runtime, scaffold, sources
from monte_plugin_gym.layout import REQUIREMENTS, Layout

# For the deadline of an agent that sets no `max_steps`.
_USUAL_TURNS = 20


class Gym:
    def freeze(self, source: Source, into: Path, host: Host) -> Frozen:
        return freeze.freeze(source, into, host)

    def describe(self, env: Environment, host: Host) -> EnvInfo:
        layout = Layout.read(env.folder)
        return EnvInfo(
            cohort={"gym": runtime.GYM_VERSION, **_requirements(env, runtime.Runtime.find(host))},
            needs_tools=layout.tools,
            regradable=layout.regradable,
            one_turn=layout.one_turn,
            turns=1 if layout.one_turn else layout.servers[layout.agent].settings.get("max_steps") or _USUAL_TURNS,
        )

    def open(self, env: Environment, policy: Policy | None, host: Host) -> AbstractAsyncContextManager[Session]:
        from monte_plugin_gym.session import open_session

        return open_session(env, policy, host)

    def create(self, name: str, host: Host) -> Json:
        return scaffold.create(name)

    def available(self, host: Host) -> list[Json]:
        gym = runtime.Runtime(host.stack_folder("gym"))
        if not gym.complete:
            host.say("Gym's own environments are listed after `monte stack install gym`")
        own = sources.user_roots()
        found = sources.configs([*own, gym.builtins] if gym.complete else own).values()
        return [
            {"name": config.name, "kind": config.kind, "origin": str(config.root) if config.root in own else "gym"}
            for config in sorted(found, key=lambda config: (config.root not in own, config.name, config.kind))
            if config.declares_tasks
        ]

    def install(self, options: Json, host: Host) -> None:
        runtime.install(options.get("python") and str(options["python"]), host)


def _requirements(env: Environment, gym: runtime.Runtime) -> Json:
    """The installed versions of the packages that the frozen servers ask for, which can move a score."""
    names = {re.split(r"[^\w.-]", line)[0].lower() for line in runtime.requirements(env.folder.glob(REQUIREMENTS))}
    return {
        f"gym {name}": package.version
        for name in sorted(names)
        for package in importlib.metadata.distributions(name=name, path=[str(gym.builtins)])
    }
