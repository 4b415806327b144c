"""The settings that a configuration names: simulated, recorded or the user's own."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from iidlp.base.types import Key
from iidlp.host import plugins
from iidlp.models.behaviour import Behaviour
from iidlp.paper.settings import SETTINGS, simulate_setting
from iidlp.population.model import Model
from iidlp.simulation.tasks import STANDARD, Task, standard_task
from iidlp.simulation.world import World
from iidlp.sweep import arguments, loading
from iidlp.sweep.config import USUAL_PERIODS, Config, Fields


class Setting(NamedTuple):
    """Where runs take place."""

    world: Callable[[Key], World]
    model: Model | None = None  # its own, if it has one
    source: str = "simulated"  # or the digest of its file


def names(config: Config) -> list[str]:
    """The settings' names as results spell them, without repeats."""
    simulated = not config.data
    spelt = (n.upper() if simulated and n.upper() in SETTINGS else n for n in config.settings)
    return list(dict.fromkeys(spelt))


def build(name: str, config: Config, fields: Fields, behaviour: Behaviour) -> Setting:
    """The setting `name`. `fields` hold a plug-in's parameters, and `behaviour` checks a stream."""
    periods = config.periods or USUAL_PERIODS
    if plugins.is_plugin(name):
        found = arguments.load("setting", name, fields)
        if callable(found) and not isinstance(found, Task):
            if arguments.takes_input(found):
                return Setting(functools.partial(found, periods=periods))
            found = arguments.call(name, found)
        if not isinstance(found, Task):
            raise ValueError(f"{name} is neither a function (key, periods) nor a Task")
        return _of_task(found, config)
    if name in STANDARD:
        return _of_task(standard_task(name), config)
    if config.data:
        path = Path(config.data, f"{name}.npz").expanduser()
        stream = loading.load_stream(path, behaviour, periods=periods)
        return Setting(functools.partial(_constant, stream), source=plugins.file_digest(path))
    if name not in SETTINGS:
        known = ", ".join([*SETTINGS, *STANDARD])
        raise ValueError(f"unknown setting {name!r}: choose from {known} or module:name")
    options = dataclasses.asdict(config.world)
    return Setting(functools.partial(simulate_setting, name=name, periods=periods, **options))


def _of_task(task: Task, config: Config) -> Setting:
    world = functools.partial(task.world, periods=config.periods or task.periods)
    return Setting(world, task.model)


def _constant(world: World, key: Key) -> World:
    return world
