"""From a configuration to its runs. Every name and file is checked before anything runs."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import cast

import jax

from iidlp.base.types import Key, Weights
from iidlp.base.version import VERSION
from iidlp.design.method import Method
from iidlp.design.search.candidates import Search
from iidlp.design.selection.rank import Rank
from iidlp.design.stopping import Stopping
from iidlp.host import plugins
from iidlp.inference.base import Feature
from iidlp.models.behaviour import Behaviour
from iidlp.paper import recipes
from iidlp.paper.alternation import Alternation
from iidlp.paper.settings import SETTINGS, simulate_setting
from iidlp.population.model import Model
from iidlp.simulation import evaluation
from iidlp.simulation.world import World
from iidlp.sweep import loading, parts
from iidlp.sweep.config import GRID, SCORING, Axes, Config, Fields
from iidlp.sweep.recipe import build_recipe

WEIGHTS_FILE = "initial_weights.npz"


@dataclasses.dataclass(frozen=True)
class Label:
    """Which run this is, and everything that its result depends on."""

    setting: str
    method: str
    seed: int
    point: Fields  # the values of the swept fields
    fields: Fields  # the other fields that affect results
    inputs: dict[str, str]  # digests of data and plug-in code, and the library's version

    def __str__(self) -> str:
        point = "".join(f", {field}={value}" for field, value in self.point.items())
        return f"{self.method} in {self.setting} with seed {self.seed}{point}"


@dataclasses.dataclass(frozen=True)
class Run:
    """One method in one setting with one seed."""

    label: Label
    model: Model
    method: Method
    world: Callable[[Key], World]
    questions: int
    evaluator: evaluation.Evaluator
    first_scored: int
    contrastive: int

    @property
    def collection(self) -> Hashable:
        """What determines the history. Runs that differ only in their scoring share one."""
        point = [item for item in self.label.point.items() if item[0] not in SCORING]
        return self.label.setting, self.label.method, self.label.seed, *point


class Plan:
    """The runs of settings, methods, seeds and every combination of the swept values.

    Args:
        fields: The value of every field of the configuration.
        axes: The values of each swept field, which take the place of its value in `fields`.

    Attributes:
        runs: Every run, in order of seed.
        labels: Their labels.
        methods: The methods' names, as the results spell them.
        baseline: The method to compare the others with, if one is configured.
    """

    def __init__(self, fields: Fields, axes: Axes) -> None:
        for name in axes:
            if name in GRID:
                raise ValueError(f"{name} cannot be swept: set it with --config.{name}")
        for name in ("methods", "settings"):
            if not fields[name]:
                raise ValueError(f"{name} is empty")
        fixed = {k: v for k, v in fields.items() if k not in (*GRID, "data", *axes)}
        runs: list[Run] = []
        build = functools.cache(parts.ModelFields.build)  # Runs of one model share its programs.
        for values in itertools.product(*(dict.fromkeys(values) for values in axes.values())):
            point = dict(zip(axes, values, strict=True))
            _check_ranges(config := Config.of(fields | point))
            models = build(parts.ModelFields.of(config))
            runs += _runs(config, models, Label("", "", 0, point, fixed, {}))
        self.runs = sorted(runs, key=lambda run: run.label.seed)
        self.labels = [run.label for run in self.runs]
        config = Config.of(fields)
        self.methods, self.baseline = _method_names(config.methods), config.baseline
        self._configuration = json.dumps([fields, axes])

    def __reduce__(self) -> tuple[Callable[[str], "Plan"], tuple[str]]:
        """Another process plans again, since a user's functions may not pickle."""
        return _planned, (self._configuration,)


@functools.lru_cache(1)
def _planned(configuration: str) -> Plan:
    return Plan(*json.loads(configuration))


def _method_names(names: Sequence[str]) -> list[str]:
    """The names as results spell them, without repeats."""
    return list(dict.fromkeys(n if plugins.is_plugin(n) else recipes.method_name(n) for n in names))


def _check_ranges(config: Config) -> None:
    values = vars(config)
    for name in ("seeds", "periods", "questions", "width"):
        if values[name] < 1:
            raise ValueError(f"{name} must be positive, not {values[name]}")
    for name in ("first_seed", "depth", "contrastive", "min_gain", "budget"):
        if not 0 <= values[name] < 2**31:
            raise ValueError(f"{name} must be between 0 and 2**31, not {values[name]}")
    if not 1 <= config.first_scored <= config.periods:
        raise ValueError(f"first_scored must be a period from 1 to {config.periods}")
    if config.start not in ("random", "published"):
        raise ValueError(f"unknown start {config.start!r}: choose from random, published")


def _runs(config: Config, models: parts.Models, label: Label) -> Iterator[Run]:
    """The runs at one combination of the swept values, which `label` gives."""
    origin = f" in {config.data}" if "data" in label.point else ""
    seeds = range(config.first_seed, config.first_seed + config.seeds)
    published = "published" in (config.start, config.evaluator)
    weights = Path(config.data, WEIGHTS_FILE).expanduser() if config.data and published else None

    for setting, world, source in _worlds(config, models.stated.behaviour):
        example = world(jax.random.key(0))
        if config.contrastive and example.prior is None:
            raise ValueError(f"contrastive needs a prior over the truth, which {setting} lacks")
        start = _start(weights, models.trained, example) if published else None
        recipe = build_recipe(config)
        if config.start == "published":
            recipe = dataclasses.replace(recipe, mle=recipe.mle.replace(start=start))
        evaluator = parts.evaluator(config.evaluator, models, start, recipe)
        for name in _method_names(config.methods):
            method = _with_options(parts.method(name, recipe), config, example)
            own = models.for_learner(method.inference)
            used = name, setting, config.model, config.behaviour, config.network, config.evaluator
            inputs: dict[str, str] = {}
            for plugin in filter(plugins.is_plugin, used):
                inputs |= plugins.source_digests(plugin)
            inputs |= {"the library": VERSION, f"setting {setting}{origin}": source}
            if weights:
                inputs[WEIGHTS_FILE + origin] = plugins.file_digest(weights)
            for seed in seeds:
                named = dataclasses.replace(
                    label, setting=setting, method=name, seed=seed, inputs=inputs
                )
                scoring = evaluator, config.first_scored, config.contrastive
                yield Run(named, own, method, world, config.questions, *scoring)


def _with_options(method: Method, config: Config, world: World) -> Method:
    """Adds the budget, the least gain if there is a posterior, and the search if scores too."""
    uncertain = method.inference is not None and Feature.UNCERTAINTY in method.inference.provides
    if config.optimise and world.space is None:
        raise ValueError("optimise needs a simulated world that has a space of designs")
    if config.optimise and uncertain and world.space is not None and method.policy is None:
        per_person = not isinstance(method.selection, Rank | Alternation)
        method = method.replace(search=Search(world.space, per_person))
    min_gain = config.min_gain if uncertain else 0
    if min_gain or config.budget:
        method = method.replace(stopping=Stopping(min_gain or None, config.budget or None))
    return method


def _worlds(
    config: Config, behaviour: Behaviour
) -> Iterator[tuple[str, Callable[[Key], World], str]]:
    """Each setting's name, its world as a function of a key, and where that comes from."""
    periods, simulated = config.periods, not config.data
    names = (n.upper() if simulated and n.upper() in SETTINGS else n for n in config.settings)
    for name in dict.fromkeys(names):
        world: Callable[[Key], World]
        if plugins.is_plugin(name):
            make = cast(Callable[..., World], plugins.load(name))
            world, source = functools.partial(_with_periods, make, periods), "simulated"
            if not isinstance(parts.call(name, world, jax.random.key(0)), World):
                raise ValueError(f"{name} must be a function (key, periods) that returns a World")
        elif simulated:
            options = dataclasses.asdict(config.world)
            world = functools.partial(simulate_setting, name=name, periods=periods, **options)
            source = "simulated"
        else:
            path = Path(config.data, f"{name}.npz").expanduser()
            stream = loading.load_stream(path, behaviour, periods=periods)
            world, source = functools.partial(_constant, stream), plugins.file_digest(path)
        yield name, world, source


def _start(path: Path | None, model: Model, world: World) -> Weights:
    """The weights that every published fit starts from: the file's, or one fixed draw."""
    drawn = model.init(jax.random.key(0), world.contexts[0])
    if path is None:
        return drawn
    weights = loading.load_weights(path)
    given, needed = jax.tree.map(lambda leaf: leaf.shape, (weights, drawn))
    if given != needed:
        raise ValueError(f"{path} does not fit the network, which has weights {needed}")
    return weights


def _with_periods(make: Callable[..., World], periods: int, key: Key) -> World:
    return make(key, periods=periods)


def _constant(world: World, key: Key) -> World:
    return world
